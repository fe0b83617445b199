"""Which run folders count, under which names, and with what score."""

import numpy as np
import pandas as pd
import pytest
from synthetic_runs import write_run, write_seeds

from analysis.errors import UsageError
from analysis.read.names import display_name
from analysis.read.record import Remarks, Series
from analysis.scoring.curves import binned
from analysis.scoring.pairs import choose_pairs


@pytest.mark.parametrize(
    ("episodes", "options", "score"),
    [(30, {}, 28), (31, {}, 28.5), (3, {}, 2), (25_000, {"last": 1}, 12_499.5), (20, {"last": 0.5}, 14.5)],
)
def test_the_score_is_the_mean_of_the_last_episodes(tmp_path, load, episodes, options, score):
    write_run(tmp_path / "any" / "depth", returns=range(episodes))
    assert load(**options).scores["score"].tolist() == [score]


def test_the_window_can_be_measured_in_steps(tmp_path, load):
    write_run(tmp_path, returns=[1, 2, 4, 8], steps=[10, 900, 950, 1000])
    assert load(last_of="steps").scores["score"].tolist() == [6]


def test_a_row_has_the_true_id_and_the_mean_diagnostics(tmp_path, load):
    write_run(tmp_path, "mwg_atari", "ALE/Pong-v5", 7, metrics=[0.1, np.nan, 0.5])
    row = load().scores.iloc[0]
    assert row[["algorithm", "env_id", "seed", "steps", "seconds"]].tolist() == ["MWG", "ALE/Pong-v5", 7, 2000, 60]
    assert row[["churn", "action_gap", "entropy"]].tolist() == pytest.approx([0.3] * 3)


def test_a_run_that_never_learned_has_a_score_and_no_diagnostics(tmp_path, load):
    (write_run(tmp_path) / "metrics.csv").write_text("")
    row = load().scores.iloc[0]
    assert row["score"] == 18.5 and np.isnan(row["churn"])


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"state": "running"}, "unfinished at step 2,000"),
        ({"state": "stopped"}, "unfinished"),
        ({"state": "failed", "error": "No space left"}, "No space left"),
        ({"format": 3}, "format 3 is newer"),
        ({"returns": [1, np.nan]}, "no finite return"),
        ({"returns": [1, 2], "steps": [150, 100]}, "go backwards"),
    ],
)
def test_an_unusable_run_is_named_and_the_rest_reported(tmp_path, load, overrides, reason):
    write_run(tmp_path)
    bad = write_run(tmp_path, seed=2, **overrides)
    study = load()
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
    study = load()
    assert len(study.scores) == 1
    assert [source for source, _ in study.left_out] == [str(path.parent)]


def test_the_latest_finished_duplicate_is_kept(tmp_path, load):
    old = write_run(tmp_path / "b", returns=[1], time=1)
    new = write_run(tmp_path / "a", returns=[2], time=2)
    under_way = write_run(tmp_path, returns=[3], time=3, state="running")
    study = load(unfinished=True)
    assert study.scores["score"].tolist() == [2]
    assert dict(study.left_out) == {str(old): f"duplicate of {new}", str(under_way): f"duplicate of {new}"}


def test_a_folder_reached_twice_counts_once(tmp_path, load):
    run = write_run(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path)
    study = load(tmp_path, run)
    assert (len(study.scores), study.left_out) == (1, [])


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
    study = load()
    assert (study.algorithms, len(study.scores)) == (names, 2)
    assert ("differ in gamma" in study.notes) == (len(names) == 2)


def test_an_edited_script_is_noted(tmp_path, load):
    write_run(tmp_path)
    write_run(tmp_path, seed=2, sha="b")
    assert "different versions of its script" in load().notes


def test_unfinished_runs_are_compared_at_a_common_step(tmp_path, load):
    write_run(tmp_path, returns=range(100))
    write_run(tmp_path, env_id="Acrobot-v1", returns=range(100))
    with (write_run(tmp_path, "ql_c51", returns=range(10), state="running") / "episodes.csv").open("a") as killed:
        killed.write("1100,5")
    study = load(unfinished=True)
    assert study.scores[["score", "steps"]].to_numpy().tolist() == [[94.5, 10_000], [9, 1000], [9, 1000]]
    assert study.scores["seconds"].isna().tolist() == [False, True, True]
    assert "compared at step 1,000" in study.notes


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
    scores = pd.DataFrame({"algorithm": names, "stray": False})
    assert choose_pairs(scores, baselines, mode, Remarks()) == pairs


def test_curves_cover_only_the_steps_that_every_seed_reached():
    runs = [Series(steps, 2 * steps) for steps in (np.arange(8000.0), np.arange(4000.0))]
    steps, curves = binned(runs)
    assert 3900 < steps[-1] < 4000
    np.testing.assert_allclose(curves, [2 * steps] * 2, atol=1.1)


def test_the_area_weighs_each_return_by_its_steps(tmp_path, load):
    write_run(tmp_path, returns=[1, 2, 10], steps=[100, 200, 500])
    assert load(score="auc").rows("score", "from_step", "to_step") == [[(100 + 200 + 3000) / 500, 0, 500]]


def test_the_steps_that_a_score_covers_are_stated(tmp_path, load):
    write_run(tmp_path, returns=range(10), steps=[*range(10, 100, 10), 500])
    assert load().rows("from_step", "to_step") == [[90, 500]]


@pytest.mark.parametrize(("form", "kept"), [(2, 19), (2, 10), (2, 0), (1, 10), (1, 0)])
def test_an_episodes_file_that_has_lost_rows_is_left_out(tmp_path, load, form, kept):
    write_run(tmp_path, seed=2)
    path = write_run(tmp_path, format=form) / "episodes.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[: kept + 1]))
    study = load()
    assert study.rows("seed") == [[2]] and "cut short" in study.left_out[0][1]


def test_a_metrics_file_that_has_lost_rows_gives_no_diagnostics(tmp_path, load):
    path = write_run(tmp_path, metrics=range(20)) / "metrics.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:10]))
    study = load()
    assert study.scores["churn"].isna().all() and "metrics.csv is cut short" in study.runs[0].notes[0]


def test_early_rows_of_metrics_may_lack_a_later_column(tmp_path, load):
    (write_run(tmp_path) / "metrics.csv").write_text('step,a,"b,c"\n500,1\n1000,,\n1500,3,4\n2000,5,6\n')
    curves = load().runs[0].curves
    assert (curves["a"].steps.tolist(), curves["b,c"].values.tolist()) == ([500, 1500, 2000], [4, 6])


@pytest.mark.parametrize("files", [["episodes.csv"], ["episodes.csv", "config.json"], ["episodes.csv", "status.json"]])
def test_another_tool_s_folder_is_foreign_and_not_damaged(tmp_path, load, files):
    write_run(tmp_path)
    (tmp_path / "theirs").mkdir()
    for name in files:
        (tmp_path / "theirs" / name).write_text("episode,reward\n1,2\n" if name.endswith("csv") else '{"lr": 1}')
    [(source, reason)] = load().left_out
    assert "theirs" in source and reason.startswith("foreign") and "episode, reward" in reason


EVALUATIONS = {1000: [1, 3], 1500: [10, 20], 2000: [100, 500]}


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"score": "eval"}, [300, 2000, 0.5]),
        ({"score": "eval", "last": 0.5}, [157.5, 1500, 0.25]),
        ({"score": "eval", "last": 0.3, "last_of": "steps"}, [157.5, 1500, 0.25]),
        ({"score": "eval-auc"}, [(2 * 2 + 15 + 300) / 4, 1000, 1 / 6]),
    ],
)
def test_evaluations_are_scored_whole(tmp_path, load, options, row):
    write_run(tmp_path, returns=[], last=2000, env_id="CliffWalking-v1", evaluations=EVALUATIONS)
    assert load(**options).rows("score", "from_step", "cut_off") == [pytest.approx(row)]


@pytest.mark.parametrize(
    ("evaluations", "reason"),
    [({}, "--eval-frequency"), ({1000: [1, 2]}, "cut short"), ({1000: [1, 2], 2000: [3]}, "cut short")],
)
def test_a_run_without_all_its_evaluations_has_no_evaluation_score(tmp_path, load, evaluations, reason):
    write_run(tmp_path, evaluations=EVALUATIONS)
    write_run(tmp_path, seed=2, evaluations=evaluations)
    assert reason in load(score="eval").left_out[0][1] and not load().left_out


def test_evaluations_of_different_policies_are_not_pooled(tmp_path, load):
    for seed, epsilon in enumerate([0, 0.05]):
        write_run(tmp_path, seed=seed, evaluations=EVALUATIONS, args={"eval_epsilon": epsilon})
    assert load().algorithms == [ES]
    assert load(score="eval").algorithms == [f"{ES} (eval_epsilon=0)", f"{ES} (eval_epsilon=0.05)"]


def test_a_flag_that_an_older_run_lacks_counts_as_its_default(tmp_path, load):
    write_run(tmp_path, format=1)
    new = {"n_step": 1, "env_kwargs": {}, "max_episode_steps": 0, "init_from": None, "novel": 5.0}
    write_run(tmp_path, seed=2, defaults=new, args={"extra_timesteps": 0}, **new)
    assert load().algorithms == [ES]
    write_run(tmp_path, seed=3, defaults=new, **new | {"novel": 6})
    assert load().rows("algorithm", "seed") == [[f"{ES} (novel=5)", 1], [f"{ES} (novel=5)", 2], [f"{ES} (novel=6)", 3]]


def test_format_1_s_mwg_had_every_extra_whatever_the_defaults_become(tmp_path, load):
    extras = {"double_q": True, "priorities": True, "reward_transform": "sqrt", "protocol": "dopamine"}
    write_run(tmp_path, "mwg_atari", "ALE/Pong-v5", format=1)
    write_run(tmp_path, "mwg_atari", "ALE/Pong-v5", 2, defaults=dict.fromkeys(extras), **extras)
    assert load().algorithms == ["MWG"]


def test_a_run_that_was_trained_longer_is_neither_pooled_nor_a_duplicate(tmp_path, load):
    write_run(tmp_path)
    write_run(tmp_path, time=2, returns=range(40), args={"extra_timesteps": 2000})
    study = load()
    assert study.algorithms == [f"{ES} (extra_timesteps=0)", f"{ES} (extra_timesteps=2000)"] and not study.left_out


@pytest.mark.parametrize(
    ("task", "shown"),
    [
        ({"env_kwargs": {"is_slippery": False}}, "is_slippery=false"),
        ({"max_episode_steps": 200}, "max_episode_steps=200"),
    ],
)
def test_another_task_is_another_environment(tmp_path, report, task, shown):
    write_seeds(tmp_path, "es_c51", [1, 2], env_id="FrozenLake-v1")
    write_seeds(tmp_path, "es_c51", [3, 4], env_id="FrozenLake-v1", time=2, **task)
    write_seeds(tmp_path, "ql_c51", [5, 6], env_id="FrozenLake-v1", **task)
    made = report()
    assert made.rows("comparison", "env_id", "algorithm", "mean") == [[f"FrozenLake-v1 ({shown})", ES, 3.5]]
    assert set(task) <= set(made.table("scores"))
