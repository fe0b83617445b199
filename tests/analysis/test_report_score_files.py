"""Score files, as people save them."""

import pytest

from analysis.errors import UsageError

HEADER = "algorithm,env_id,seed,score\n"


@pytest.fixture
def read(tmp_path, load):
    def read(content):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / "in.csv")[0]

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
        ("algorithm,env_id,score\na,e,1\n", "no row names the columns"),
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
    study = read(HEADER + "a,e,1,5\na,e,2,\na,e,3,NaN\na,e,1,6\n")
    assert study.scores["score"].tolist() == [6]
    assert [(source[-1], reason[:5]) for source, reason in study.left_out] == [
        ("3", "empty"),
        ("4", "empty"),
        ("2", "dupli"),
    ]


def test_a_folder_s_score_files_are_read_and_its_other_files_named(tmp_path, load):
    (tmp_path / "scores.csv").write_text(HEADER + "a,e,1,5\n")
    (tmp_path / "other.csv").write_text("x,y\n1,2\n")
    study, _ = load()
    assert study.scores["score"].tolist() == [5]
    assert [source for source, _ in study.left_out] == [str(tmp_path / "other.csv")]
