"""Which run folders count, under which names, and with what score."""

import numpy as np
import pytest
from synthetic_runs import write_run

from analysis.errors import UsageError
from analysis.read.names import choose_pairs, display_name
from analysis.read.record import Series
from analysis.scoring.curves import binned


@pytest.mark.parametrize(
    ("episodes", "options", "score"),
    [(30, {}, 28), (31, {}, 28.5), (3, {}, 2), (25_000, {"last": 1}, 12_499.5), (20, {"last": 0.5}, 14.5)],
)
def test_the_score_is_the_mean_of_the_last_episodes(tmp_path, load, episodes, options, score):
    write_run(tmp_path / "any" / "depth", returns=range(episodes))
    assert load(**options)[0].scores["score"].tolist() == [score]


def test_the_window_can_be_measured_in_steps(tmp_path, load):
    write_run(tmp_path, returns=[1, 2, 4, 8], steps=[10, 900, 950, 1000])
    assert load(last_of="steps")[0].scores["score"].tolist() == [6]


def test_a_row_has_the_true_id_and_the_mean_diagnostics(tmp_path, load):
    write_run(tmp_path, "mwg_atari", "ALE/Pong-v5", 7, metrics=[0.1, np.nan, 0.5])
    row = load()[0].scores.iloc[0]
    assert row[["algorithm", "env_id", "seed", "steps", "seconds"]].tolist() == ["MWG", "ALE/Pong-v5", 7, 2000, 60]
    assert row[["churn", "action_gap", "entropy"]].tolist() == pytest.approx([0.3] * 3)


def test_a_run_that_never_learned_has_a_score_and_no_diagnostics(tmp_path, load):
    (write_run(tmp_path) / "metrics.csv").write_text("")
    row = load()[0].scores.iloc[0]
    assert row["score"] == 18.5 and np.isnan(row["churn"])


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"state": "running"}, "unfinished at step 2,000"),
        ({"state": "stopped"}, "unfinished"),
        ({"state": "failed", "error": "the loss is NaN"}, "the loss is NaN"),
        ({"format": 2}, "format 2 is newer"),
        ({"returns": []}, "empty"),
        ({"returns": [1, np.nan]}, "no finite return"),
        ({"returns": [1, 2], "steps": [150, 100]}, "go backwards"),
    ],
)
def test_an_unusable_run_is_named_and_the_rest_reported(tmp_path, load, overrides, reason):
    write_run(tmp_path)
    bad = write_run(tmp_path, seed=2, **overrides)
    study, _ = load()
    [(source, why)] = study.left_out
    assert study.scores["seed"].tolist() == [1]
    assert source == str(bad) and reason in why


@pytest.mark.parametrize("name", ["config.json", "status.json", "episodes.csv"])
@pytest.mark.parametrize(
    "content", [None, b"", b"[]\n", b"{}", b"\xff\x00\n", b"step,return\n1,x\n", b"step,return\n1,2\n3,4"]
)
def test_a_damaged_file_never_stops_the_report(tmp_path, load, name, content):
    write_run(tmp_path)
    path = write_run(tmp_path, seed=2) / name
    path.unlink() if content is None else path.write_bytes(content)
    study, _ = load()
    assert len(study.runs) == 1
    assert [source for source, _ in study.left_out] == [str(path.parent)]


def test_the_latest_finished_duplicate_is_kept(tmp_path, load):
    old = write_run(tmp_path / "b", returns=[1], time=1)
    new = write_run(tmp_path / "a", returns=[2], time=2)
    under_way = write_run(tmp_path, returns=[3], time=3, state="running")
    study, _ = load(unfinished=True)
    assert study.scores["score"].tolist() == [2]
    assert dict(study.left_out) == {str(old): f"duplicate of {new}", str(under_way): f"duplicate of {new}"}


def test_a_folder_reached_twice_counts_once(tmp_path, load):
    run = write_run(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path)
    study, _ = load(tmp_path, run)
    assert (len(study.runs), study.left_out) == (1, [])


@pytest.mark.parametrize(
    ("env_ids", "names"),
    [
        (["CartPole-v1", "CartPole-v1"], ["ES-C51 (gamma=0.9)", "ES-C51 (gamma=0.99)"]),
        (["ALE/Pong-v5", "ALE/Alien-v5"], ["ES-C51 (gamma=0.9)", "ES-C51 (gamma=0.99)"]),
        (["CartPole-v1", "ALE/Pong-v5"], ["ES-C51"]),
    ],
)
def test_settings_split_a_name_wherever_its_runs_would_be_averaged(tmp_path, load, env_ids, names):
    for time, (env_id, gamma) in enumerate(zip(env_ids, [0.9, 0.99], strict=True)):
        write_run(tmp_path, env_id=env_id, gamma=gamma, time=time)
    study, notes = load()
    assert (study.algorithms, len(study.runs)) == (names, 2)
    assert ("differ in gamma" in notes) == (len(names) == 2)


def test_an_edited_script_is_noted(tmp_path, load):
    write_run(tmp_path)
    write_run(tmp_path, seed=2, sha="b")
    assert "different versions of its script" in load()[1]


def test_unfinished_runs_are_compared_at_a_common_step(tmp_path, load):
    write_run(tmp_path, returns=range(100))
    write_run(tmp_path, env_id="Acrobot-v1", returns=range(100))
    with (write_run(tmp_path, "ql_c51", returns=range(10), state="running") / "episodes.csv").open("a") as killed:
        killed.write("1100,5")
    study, notes = load(unfinished=True)
    assert study.scores[["score", "steps"]].to_numpy().tolist() == [[94.5, 10_000], [9, 1000], [9, 1000]]
    assert study.scores["seconds"].isna().tolist() == [False, True, True]
    assert "compared at step 1,000" in notes


def test_with_nothing_usable_the_error_says_why(tmp_path, load):
    write_run(tmp_path, state="running")
    with pytest.raises(UsageError, match="--unfinished takes it in"):
        load()


@pytest.mark.parametrize(
    ("exp_name", "shown"),
    [
        ("es_c51", "ES-C51"),
        ("ql_c51_atari", "QL-C51"),
        ("mwg_atari-authors", "MWG authors"),
        ("es_c51_atari-low-tau", "ES-C51 low-tau"),
        ("es_c51_mine", "es_c51_mine"),
    ],
)
def test_names_show_the_same_when_read_back(exp_name, shown):
    assert display_name(exp_name) == display_name(shown) == shown


ES, QL, ES_A, QL_A = NAMES = ["ES-C51", "QL-C51", "ES-C51 adaptive", "QL-C51 adaptive"]


@pytest.mark.parametrize(
    ("names", "baselines", "mode", "pairs"),
    [
        (NAMES, [], "baseline", [(QL_A, QL), (ES, QL), (ES_A, QL)]),
        (NAMES, [], "variant", [(ES, QL), (ES_A, QL_A)]),
        (NAMES, ["es_c51"], "variant", [(QL, ES), (QL_A, ES_A)]),
        (NAMES[:3], [QL, ES_A], "baseline", [(ES_A, QL), (ES, QL), (ES, ES_A)]),
        (NAMES[:3], [], "all", [(ES, QL), (ES_A, QL), (ES_A, ES)]),
        ([ES, f"{QL} (gamma=0.9)"], [], "baseline", [(ES, f"{QL} (gamma=0.9)")]),
        ([ES_A, QL_A], [], "baseline", [(ES_A, QL_A)]),
        (["a", "b"], [], "baseline", [("b", "a")]),
        ([ES], [], "baseline", []),
    ],
)
def test_pairs(names, baselines, mode, pairs):
    assert choose_pairs(names, baselines, mode, []) == pairs


def test_curves_cover_only_the_steps_that_every_seed_reached():
    runs = [Series(steps, 2 * steps) for steps in (np.arange(8000.0), np.arange(4000.0))]
    steps, curves = binned(runs)
    assert 3900 < steps[-1] < 4000
    np.testing.assert_allclose(curves, [2 * steps] * 2, atol=1.1)
