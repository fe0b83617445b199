"""Awkward studies: seeds without a score, stray runs, settings that vary, and unequal protocols."""

from itertools import product

import pytest
from synthetic_runs import write_run, write_seeds

from analysis.report.sensitivity import scale_for

ES, QL = "ES-C51", "QL-C51"
CLIFF = "CliffWalking-v1"


def assert_reads_back(report, made, *options):
    again = report(*options, source=made.out / "scores.csv")
    for name in ["comparison", "summary", "aggregate", "sensitivity"]:
        if (made.out / f"{name}.csv").exists():
            assert (again.out / f"{name}.csv").read_text() == (made.out / f"{name}.csv").read_text()
    assert again.table("scores").drop(columns="source").equals(made.table("scores").drop(columns="source"))


@pytest.mark.parametrize(
    ("lost", "options", "reason"),
    [
        ({"returns": [], "last": 2000}, [], "no finished episode"),
        ({"returns": [], "last": 2000, "format": 1}, ["--score", "auc"], "no finished episode"),
        ({"returns": [-13, -13], "last": 2000}, [], "stuck"),
        ({"returns": [-13], "steps": [1500], "last": 2000}, ["--last-of", "steps"], "scored window"),
        ({"state": "failed", "error": "the loss is nan"}, [], "the loss is nan"),
        ({"returns": [], "last": 2000, "state": "running"}, ["--unfinished"], "no finished episode"),
    ],
)
def test_nothing_rests_on_the_seeds_that_survived(tmp_path, report, lost, options, reason):
    write_seeds(tmp_path, "es_c51", [-13] * 6, env_id=CLIFF)
    write_run(tmp_path, "es_c51", CLIFF, 7, **lost)
    write_seeds(tmp_path, "ql_c51", range(-27, -20), env_id=CLIFF)
    made = report(*options)
    assert made.rows("comparison", "mean", "baseline_mean", "winner", "p_value") == [[None, -24, None, None]]
    assert made.rows("summary", "seeds", "mean") == [[7, None], [7, -24]]
    assert made.rows("aggregate", "best_count", "probability_of_improvement") == [[None, None], [1, None]]
    assert made.table("aggregate")["iqm"].isna().tolist() == [True, False]
    assert reason in made.said and "no score for seed 7" in made.said
    assert_reads_back(report, made)
    assert report(*options, "--survivors").rows("comparison", "winner", "p_value") == [[ES, 2 / 64]]


def test_a_seed_that_diverged_and_was_run_again_counts_once(tmp_path, load):
    write_run(tmp_path, time=1)
    write_run(tmp_path, time=2, state="failed", error="the weights are not finite")
    assert load().rows("score") == [[18.5]]


def test_a_run_that_has_only_just_started_holds_nothing_back(tmp_path, load):
    write_run(tmp_path)
    write_run(tmp_path, seed=2, returns=[], state="running")
    study = load(unfinished=True)
    assert study.rows("score", "steps") == [[18.5, 2000]] and "no finished episode" in study.left_out[0][1]


def test_one_seed_on_each_side_names_no_winner_of_anything(tmp_path, report):
    write_seeds(tmp_path, "es_c51", [5], seconds=1)
    write_seeds(tmp_path, "ql_c51", [1], seconds=2)
    made = report()
    assert made.rows("comparison", "winner") == made.rows("runtime", "winner") == [[None]]


@pytest.mark.parametrize("pairs", ["baseline", "variant"])
@pytest.mark.parametrize("name", ["es_c51-a", "ql_c51-a"])
@pytest.mark.parametrize("stray", [{"total_timesteps": 9000}, {"args": {"extra_timesteps": 7000}}, {"gamma": 0.5}])
def test_a_stray_run_is_named_and_changes_no_comparison(tmp_path, report, pairs, name, stray):
    for each, env_id in product(["es_c51-a", "ql_c51-a"], ["ALE/Pong-v5", "ALE/Alien-v5"]):
        write_seeds(tmp_path, each, [1, 2, len(each + env_id)], env_id=env_id, total_timesteps=2000)
    before = report("--pairs", pairs)
    folder = write_run(tmp_path, name, "ALE/Pong-v5", 1, range(90), time=2, **{"total_timesteps": 2000} | stray)
    after = report("--pairs", pairs)
    assert len(after.table("comparison")) == 2 and str(folder) in after.said
    assert all(after.table(table).equals(before.table(table)) for table in ["comparison", "aggregate"])
    assert_reads_back(report, after, "--pairs", pairs)


def sweep(root, names, grid, score):
    for name, (time, values) in product(names, enumerate(grid)):
        write_seeds(root, name, [score(**values) + seed for seed in (-1, 0, 1)], time=time, **values)


CROSSED = [{"learning_rate": rate, "n_step": n} for rate, n in product([1e-4, 1e-3, 1e-2], [1, 3])]


def test_a_crossed_study_compares_like_with_like_and_averages_over_the_other_setting(tmp_path, report):
    sweep(tmp_path, ["es_c51", "ql_c51"], CROSSED, lambda learning_rate, n_step: 1e4 * learning_rate + n_step)
    made = report()
    assert [(new[6:], old[6:]) for new, old in made.rows("comparison", "algorithm", "baseline")] == [
        (" (learning_rate={learning_rate}, n_step={n_step})".format(**values),) * 2 for values in CROSSED
    ]
    assert list(made.table("scores"))[-2:] == ["learning_rate", "n_step"] and "protocols" not in made.said
    line = made.table("sensitivity").query("algorithm == @ES")
    assert line["value"].tolist() == [1e-4, 1e-3, 1e-2, 1, 3]
    assert line["mean"].tolist() == pytest.approx([3, 12, 102, 38, 40])
    assert (line["mean_low"] < line["mean"]).all() and line["other_settings"].iloc[0] == "averaged over n_step"
    assert_reads_back(report, made)
    assert len(report("--baseline", f"{QL} (learning_rate=0.001, n_step=1)").table("comparison")) == 11
    assert len(report(made.out / "scores.csv").table("scores")) == 36  # each row is a duplicate of its folder


def test_a_lone_experiment_meets_itself_one_setting_apart(tmp_path, report):
    sweep(tmp_path, ["es_c51"], CROSSED, lambda **_: 0)
    assert len(report().table("comparison")) == 3 * 2 + 3
    assert len(report("--pairs", "all").table("comparison")) == 15


def test_settings_that_vary_one_at_a_time_are_not_mixed_up(tmp_path, report):
    grid = [{"a": 1, "b": "x"}, {"a": 2, "b": "x"}, {"a": 1, "b": "y"}]
    sweep(tmp_path, ["es_c51"], grid, lambda a, b: a + 100 * (b == "y"))
    assert report().rows("sensitivity", "setting", "value", "mean", "other_settings") == [
        ["a", "1", 1, "b=x"],
        ["a", "2", 2, "b=x"],
        ["b", "x", 1, "a=1"],
        ["b", "y", 101, "a=1"],
    ]


def test_settings_that_vary_together_are_said_to(tmp_path, report):
    sweep(tmp_path, ["es_c51"], [{"v_min": -v, "v_max": v, "score": 2 * v} for v in (1, 10)], lambda v_max, **_: v_max)
    made = report()
    assert made.rows("sensitivity", "setting", "value", "mean")[-2:] == [["v_min", -10, 10], ["v_min", -1, 1]]
    assert made.table("sensitivity")["other_settings"].iloc[-1] == "setting_score, v_max changing with it"
    assert_reads_back(report, made)


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([1e-4, 2.5e-4, 1e-3, 1e-2], "log"),
        ([32, 64, 128, 256], "log"),
        ([1, 3, 5, 10], "linear"),
        ([0.2, 0.5, 0.8], "linear"),
        ([-10, 0, 10], "linear"),
        ([0, 1e-5, 1e-2], "categories"),
        ([False, True], "categories"),
        ([3, "unset"], "categories"),
    ],
)
def test_the_axis_suits_the_values(values, scale):
    assert scale_for(values) == scale


def test_unequal_protocols_are_noted_once(tmp_path, report):
    for env_id in ["ALE/Pong-v5", "ALE/Alien-v5"]:
        write_seeds(tmp_path, "ql_c51_atari", [1, 2], env_id=env_id, format=1, batch_size=32)
        write_seeds(tmp_path, "mwg_atari", [1, 2], env_id=env_id, format=1, n_step=3, batch_size=64)
        matched = {"double_q": False, "priorities": False, "reward_transform": "sign", "protocol": "dqn", "n_step": 1}
        write_seeds(tmp_path, "mwg_atari-matched", [1, 2], env_id=env_id, batch_size=32, **matched)
    [note] = [line for line in report().said.splitlines() if "different protocols" in line]
    assert note.startswith(f"note: MWG against {QL} in ") and note.endswith(
        "n_step 3 against 1, double_q True against False, priorities True against False, reward_transform sqrt against"
        " sign, protocol dopamine against dqn, batch_size 64 against 32."
    )


def test_what_ten_seeds_said_is_noted_once_for_each_kind(tmp_path, report):
    for seed in range(10):
        write_run(tmp_path, seed=seed, notes=[f"the support doesn't fit: try --v-max {seed + 100}", "other: x"])
    made = report()
    [note] = [line for line in made.said.splitlines() if "support" in line]
    assert "10 runs of ES-C51" in note and "--v-max 100" in note and made.said.count("other: x") == 1
    assert "--v-max 100" in (made.out / "report.html").read_text()


def test_scores_of_another_kind_are_not_mixed_in(tmp_path, report):
    write_run(tmp_path)
    areas = report("--score", "auc").out / "scores.csv"
    assert "published_returns" not in (areas.parent / "report.html").read_text()
    assert "its score is from --score auc" in report(areas).said
