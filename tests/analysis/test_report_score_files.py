"""Score files, as people save them."""

import pytest
from synthetic_runs import write_run

from analysis.errors import UsageError

HEADER = "algorithm,env_id,seed,score\n"


@pytest.fixture
def read(tmp_path, load):
    def read(content, **options):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / "in.csv", **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "ES-C51,Pong-v0,1,1234.5\nNA,Pong-v0,2,-3\n",
        "\ufeffAlgorithm;Env ID;SEED;Score\r\nes_c51;Pong-v0;1;1.234,5\r\n;;;\r\nNA;Pong-v0;2;-3",
        "A, B\n\nscore\tseed\tenv_id\talgorithm\tnote\n1234,5\t1\tPong-v0\tes-c51\tok\n\u22123\t2\tPong-v0\tNA\n",
        ',algorithm, env_id, seed, score,\n0,"ES-C51", Pong-v0 , 1.0, "1,234.5",\n1,NA,Pong-v0,02,-3e0,\n',
        HEADER + "ES-C51,Pong-v0,1,1234.5\n" + HEADER + "NA,Pong-v0,2,-3\n",
    ],
)
def test_every_form_reads_the_same(read, content):
    rows = read(content).scores[["algorithm", "env_id", "seed", "score"]].to_numpy().tolist()
    assert rows == [["ES-C51", "Pong-v0", 1, 1234.5], ["NA", "Pong-v0", 2, -3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row names the columns"),
        ("algorithm,env_id,score\na,e,1\n", "no column gives its seed; give --run-seed"),
        (HEADER, "no rows under the header"),
        (HEADER.encode("utf-16"), "save it as CSV UTF-8"),
        ("algorithm,env_id,seed,score,Score\na,e,1,2,3\n", "two columns are named score"),
        (HEADER + "a,e,1,2,5\n", "line 2: more cells"),
        (HEADER + "a,e,1,2\n\na,e,2,high\n", "line 4: score 'high' isn't a number"),
        (HEADER + "a,e,1.5,2\n", "seed '1.5'"),
        (HEADER + ",e,1,2\n", "algorithm is empty"),
        (HEADER + 'a,e,1,"1,234"\n', "could be 1234 or 1.234"),
        ("algorithm;env_id;seed;score\na;e;1;1.234\n", "could be 1.234 or 1234"),
        ("algorithm;env_id;seed;score\na;e;1;1.5\na;e;2;1,5\n", "line 3: score '1,5'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_missing_and_repeated_scores_are_named(read):
    study = read(HEADER + "a,e,1,5\na,e,2,\na,e,3,NaN\na,e,1,6\n", survivors=True)
    assert study.scores["score"].tolist() == [6]
    assert [(source[-1], reason[:5]) for source, reason in study.left_out] == [
        ("2", "dupli"),
        ("3", "empty"),
        ("4", "empty"),
    ]


def test_a_folder_s_score_files_are_read_and_its_other_files_named(tmp_path, load):
    (tmp_path / "scores.csv").write_text(HEADER + "a,e,1,5\n")
    (tmp_path / "other.csv").write_text("x,y\n1,2\n")
    study = load()
    assert study.scores["score"].tolist() == [5]
    assert [source for source, _ in study.left_out] == [str(tmp_path / "other.csv")]


def episodes(heading, seeds=(1, 2), count=100):
    rows = [f"a,e,{seed},{10 * number},{number}\n" for seed in seeds for number in range(1, count + 1)]
    return f"algorithm,env_id,seed,{heading}\n" + "".join(rows)


@pytest.mark.parametrize("heading", ["step,score", "Step,Return", "global_step,episodic_return", "steps,score"])
def test_rows_with_a_step_are_episodes(read, heading):
    assert read(episodes(heading)).rows("seed", "score", "from_step") == [[1, 95.5, 900], [2, 95.5, 900]]


def test_episodes_may_run_backwards_and_take_their_labels_from_options(read):
    labels = {"algorithm": "es_c51", "env_id": "e", "run_seed": 7}
    assert read("step;return\n20;2,5\n10;1\n", **labels).rows("algorithm", "seed", "score") == [["ES-C51", 7, 2.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (episodes("step,score") + "A,e,2,2000,1\n", "line 202: A and a may be one algorithm"),
        (episodes("episode,score"), "add a column named step"),
        (episodes("note,score", count=2), "a on e with seed 1 has several scores"),
        (HEADER.replace("score", "steps,score") + "a,e,1,9,1\na,e,1,9,2\na,e,1,9,3\n", "several scores"),
        (episodes("step,score", seeds=(1, 1)), "line 102: the steps of a on e with seed 1 go back"),
        (episodes("step,score") + "a,e,2,2000,\n", "line 202: an episode needs a finite return"),
        (
            HEADER.replace("score", "step,score,lr") + "a,e,1,1,5,.1\na,e,1,1,6,.2\na,e,1,2,5,.1\na,e,1,2,7,.2\n",
            "of lr",
        ),
    ],
)
def test_many_rows_for_a_run_are_refused_unless_they_are_plainly_its_episodes(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_a_seed_that_stops_far_short_of_its_fellows_is_unfinished(read):
    study = read(episodes("step,score") + episodes("step,score", seeds=[3], count=50))
    assert study.rows("seed") == [[1], [2]] and "unfinished at step 500" in study.left_out[0][1]


def test_a_seed_that_goes_far_past_its_fellows_is_a_stray(read):
    study = read(episodes("step,score") + episodes("step,score", seeds=[3], count=300))
    assert study.rows("algorithm", "stray") == [["a", False], ["a", False], ["a (total_timesteps=3000)", True]]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("x.json.gz", "unpack it"),
        ("x.xlsx", "a spreadsheet"),
        ("x.pkl", "never loaded"),
        ("x.json", "not Dopamine's"),
        ("model.pt", "a saved model"),
        ("x.npz", "damaged: File is not a zip"),
    ],
)
def test_a_file_that_can_t_be_read_is_named_for_what_it_is(tmp_path, load, name, advice):
    (tmp_path / name).write_bytes(b"\x80\x04\xff")
    with pytest.raises(UsageError, match=advice):
        load(tmp_path / name, algorithm="a", env_id="e", run_seed=1)


def test_a_folder_of_unreadable_files_says_what_they_are(tmp_path, load):
    (tmp_path / "x.xlsx").touch()
    with pytest.raises(UsageError, match=r"adds no runs\. x\.xlsx is a spreadsheet"):
        load()


def test_a_huge_file_is_refused_unread(tmp_path, load):
    with (tmp_path / "in.csv").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(UsageError, match="the limit is 1,024 MB"):
        load(tmp_path / "in.csv")


def test_a_setting_that_a_name_shows_is_read_from_its_column_in_any_form(read):
    study = read(
        "Algorithm;Env ID;Seed;Score;Learning Rate;Note\n"
        "a (learning_rate=0.5);e;1;1;0,5;x\na (learning_rate=2);e;1;1;2;y\n"
    )
    assert study.rows("algorithm", "learning_rate") == [["a (learning_rate=0.5)", 0.5], ["a (learning_rate=2)", 2]]


def test_a_row_keeps_its_name_unless_folders_share_its_experiment(read, tmp_path, load):
    assert read(HEADER.replace("\n", ",gamma\n") + "ES-C51 (gamma=0.99),CartPole-v1,2,5,0.99\n").algorithms == [
        "ES-C51 (gamma=0.99)"
    ]
    write_run(tmp_path)
    assert load().rows("algorithm", "seed") == [["ES-C51", 1], ["ES-C51", 2]]
