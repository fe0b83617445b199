"""The tables' numbers, against the papers and against sums done by hand."""

import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import analysis
from analysis.read.envs import describe, read_data
from analysis.read.record import MEASURES
from analysis.scoring import caveats, compare, published, stats
from analysis.scoring.suites import suites

PAIRS = [("ES-C51", "QL-C51")]


def scores(cells, measure="score"):
    """From {(algorithm, env_id): a value for each seed}, where None is a seed that wasn't run."""
    rows = [
        {"algorithm": name, "env_id": env_id, "seed": seed, "score": value, measure: value}
        for (name, env_id), values in cells.items()
        for seed, value in enumerate(values)
        if value is not None
    ]
    return pd.DataFrame(rows, columns=["algorithm", "env_id", "seed", *MEASURES]).assign(scored="", stray=False)


def duel(es, ql, env_ids=("e",), measure="score"):
    return scores(
        {(name, env): values for env in env_ids for name, values in zip(PAIRS[0], (es, ql), strict=True)}, measure
    )


def from_paper(name, suffix, measure):
    paper = read_data(name).set_index("env_id")
    return paper, scores(
        {(a, env): [paper[f"{a[:2].lower()}_{suffix}"][env]] * 2 for env in paper.index for a in PAIRS[0]}, measure
    )


def test_the_paper_s_means_give_its_table_3():
    paper, runs = from_paper("es_c51_table3", "mean", "score")
    table = compare.compare_scores(runs, PAIRS).set_index("env_id").loc[paper.index]
    # The paper rounds both of its means to 0.01.
    assert ((table["improvement_pct"] - paper["improvement_pct"]).abs() <= 0.006 + 1 / paper["ql_mean"].abs()).all()
    assert table["winner"].value_counts().to_dict() == {"ES-C51": 16, "QL-C51": 6}
    assert len(set(zip(table["group"], paper["group"], strict=True))) == table["group"].nunique() == 3
    assert ((paper["p_value"] < 0.05).sum(), (stats.holm(paper["p_value"]) < 0.05).sum()) == (11, 3)


def test_the_paper_s_times_give_its_table_2():
    paper, runs = from_paper("es_c51_table2", "seconds", "seconds")
    table = compare.compare_times(runs, PAIRS).set_index("env_id").loc[paper.index]
    assert table["winner"].tolist() == paper["winner"].tolist()
    np.testing.assert_allclose(table["improvement_pct"], paper["improvement_pct"], atol=0.051)


def test_dopamine_s_means_give_its_medians():
    ours = scores({("mine", f"ALE/{game.title()}-v5"): [0] for game in read_data("dopamine_means")["game"]})
    beside = published.beside_dopamine(ours)
    table = published.dopamine_aggregates(beside, 0).set_index("algorithm").drop("mine")
    table = table.rename(lambda name: name.removesuffix(" (Dopamine)"))
    assert table["median"].to_dict() == pytest.approx(
        {"DQN": 0.650, "C51": 1.086, "IQN": 1.249, "Rainbow": 1.464}, abs=1e-3
    )
    assert set(table["games"]) == {55}


def test_seeds_pair_by_number_and_unpaired_ones_are_named():
    es, ql = [3, 9, 4, 8, 1, 7, 500, None], [2, 5, 6, 1, 4, 2, None, 900]
    runs = duel(es, ql).sample(frac=1, random_state=0)
    row = compare.compare_scores(runs, PAIRS).iloc[0]
    assert row[["seeds", "mean", "baseline_std"]].tolist() == pytest.approx(
        [6, np.mean(es[:6]), np.std(ql[:6], ddof=1)]
    )
    assert row["p_value"] == scipy.stats.wilcoxon(es[:6], ql[:6]).pvalue
    assert "6 (ES-C51) and 7 (QL-C51)" in next(caveats.pairing_notes(runs, PAIRS))


@pytest.mark.parametrize(
    ("es", "ql", "expected"),
    [
        ([500] * 10, [500] * 10, ["tie", 0, 1]),
        ([-50, -50], [-100, -100], ["ES-C51", 50, 0.5]),
        ([-50], [-100], [np.nan, 50, 1]),
        ([1, 2, None], [None, 1, 2], [np.nan, 100, 1]),
        ([0.1 + 0.2] * 6, [0.3] * 6, ["tie", 0, 1]),
        ([1, 2], [0, 0], ["ES-C51", np.nan, 0.5]),
        ([1, 1, None, None], [None, None, 2, 2], ["QL-C51", -50, np.nan]),
    ],
)
def test_ties_negative_and_zero_baselines_and_no_shared_seed(es, ql, expected):
    row = compare.compare_scores(duel(es, ql), PAIRS).iloc[0]
    assert row[["winner", "improvement_pct", "p_value"]].tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(("seeds", "env_ids", "note"), [(5, "a", "6 paired seeds"), (6, "a", ""), (6, "ab", "Holm")])
def test_too_few_seeds_are_noted_exactly_when_a_clean_sweep_fails(seeds, env_ids, note):
    table = compare.compare_scores(duel(range(1, seeds + 1), [0] * seeds, env_ids), PAIRS)
    notes = "".join(caveats.power_notes(table))
    assert note in notes and bool(notes) == (table["p_holm"].min() >= 0.05)


def test_churn_is_compared_as_a_number():
    table = compare.compare_diagnostics(duel([0.1, 0.2], [0.25, 0.35], measure="churn"), PAIRS)
    assert table[["measure", "change_pct", "p_value"]].to_numpy().tolist() == [["churn", pytest.approx(-50), 0.5]]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values):
    passes = [p * (len(p_values) - i) < 0.05 for i, p in enumerate(sorted(p_values))]
    adjusted = stats.holm([np.nan, *p_values])
    assert np.isnan(adjusted[0]) and (adjusted < 0.05).sum() == [*passes, False].index(False)


@given(
    st.lists(
        st.tuples(*[st.lists(st.integers(0, 5), min_size=1, max_size=5).map(np.array)] * 2), min_size=1, max_size=4
    )
)
def test_the_probability_of_improvement_is_mann_whitney_s(games):
    expected = np.mean([sum((a > b) + (a == b) / 2 for a in x for b in y) / (len(x) * len(y)) for x, y in games])
    assert stats.estimate(stats.probability_of_improvement, [runs for game in games for runs in game], 0)[
        0
    ] == pytest.approx(expected)


def test_aggregates_by_hand():
    reference = read_data("atari_human_random").set_index("game")
    levels = {"Alien": [0, 0.2], "UpNDown": [0.4, 0.6], "MsPacman": [2, 8]}
    cells = {("ES-C51", "ALE/Pooyan-v5"): [1, 1], ("QL-C51", "ALE/Pooyan-v5"): [2, 2], ("ES-C51", "Alien-v0"): [0]}
    for game, level in levels.items():
        random, human = reference.loc[game.lower()]
        cells["ES-C51", f"ALE/{game}-v5"] = random + np.array(level) * (human - random)
        cells["QL-C51", f"ALE/{game}-v5"] = [random - 1] * 2
    runs = scores(cells | {("ES-C51", "CartPole-v1"): [500]})
    table = analysis.aggregate(runs)
    row = table.iloc[0]
    expected = {"games": 3, "mean": 5.6 / 3, "median": 0.5, "iqm": 0.8, "best_count": 3, "better_than_human_count": 1}
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert row[["median_low", "median_high", "probability_of_improvement"]].tolist() == pytest.approx([0.4, 0.6, 0.75])
    assert len(table) == 4 and np.isnan(table["mean_low"][2])
    assert "ALE/Pooyan-v5" in next(caveats.coverage_notes(list(suites(runs, {}))))


def test_intervals_follow_the_seed_and_the_standard_error():
    values = np.random.default_rng(0).normal(3000, 500, 100)
    runs = scores({("a", "Alien-v0"): values})
    first, again, other = (analysis.aggregate(runs, seed=seed).iloc[0] for seed in (0, 0, 1))
    assert first["mean_low"] == again["mean_low"] != other["mean_low"]
    random, human = read_data("atari_human_random").set_index("game").loc["alien"]
    assert first["mean_high"] - first["mean_low"] == pytest.approx(3.92 * values.std() / 10 / (human - random), rel=0.1)


def test_a_profile_weighs_environments_alike():
    profile = partial(stats.profile, thresholds=np.array([-1, 0, 2]))
    assert stats.estimate(profile, [np.array([1.0]), np.array([0, 0, 0, 3])], 0)[0].tolist() == [1, 0.625, 0.125]


def test_published_figures_need_the_same_protocol():
    env_ids = ["Amidar-v0", "Amidar-v4", "AmidarNoFrameskip-v0", "ALE/Amidar-v5", "Amidar-v5", "CartPole-v0"]
    runs = scores({("a", env_id): [1] for env_id in env_ids}).assign(steps=8e6)
    assert len({describe(env_id).group for env_id in env_ids}) == len(env_ids)
    assert set(published.beside_paper(runs, "score")["env_id"]) == {"Amidar-v0"}
    dopamine = published.beside_dopamine(runs)
    assert set(dopamine["env_id"]) == {"AmidarNoFrameskip-v0", "ALE/Amidar-v5"}
    assert set(dopamine["steps"]) == {8e6, 10e6}


def test_tied_seeds_give_no_false_significance():
    row = compare.compare_scores(duel([510] * 4 + [500] * 10, [500] * 14), PAIRS).iloc[0]
    assert row["p_value"] == 0.125


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=9))
def test_p_is_the_share_of_sign_flips_that_are_as_lopsided(gaps):
    moved = np.array([gap for gap in gaps if gap])
    ranks = scipy.stats.rankdata(np.abs(moved))
    flips = np.array(list(product([-1, 1], repeat=len(moved))))
    expected = np.mean(np.abs(flips @ ranks) >= abs(np.sign(moved) @ ranks))
    assert stats.wilcoxon_p(np.array([*gaps, *[0] * 20], float)) == pytest.approx(expected)


@pytest.mark.parametrize(("wins", "losses"), [(40, 24), (330, 280)])
def test_with_equal_margins_p_is_the_sign_test_s(wins, losses):
    p_value = stats.wilcoxon_p(np.array([1.0] * wins + [-1.0] * losses))
    assert p_value == pytest.approx(scipy.stats.binomtest(wins, wins + losses).pvalue, abs=0.004)


@pytest.mark.parametrize("paired", [True, False])
def test_the_difference_has_scipy_s_t_interval(paired):
    es, ql = [3, 9, 4, 8, 1], [2, 5, 6, 1, 40]
    row = compare.compare_scores(duel(es, ql if paired else [None] * 5 + ql), PAIRS).iloc[0]
    test = scipy.stats.ttest_rel(es, ql) if paired else scipy.stats.ttest_ind(es, ql, equal_var=False)
    assert row[compare.DIFFERENCE].tolist() == pytest.approx([-5.8, *test.confidence_interval()])


@given(st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=7).map(np.array), min_size=1, max_size=4))
def test_weighted_statistics_equal_the_plain_ones_on_the_resample(strata):
    rng = np.random.default_rng(0)
    weights = [rng.multinomial(len(runs), np.full(len(runs), 1 / len(runs)), 1) for runs in strata]
    drawn = [runs.repeat(counts[0]) for runs, counts in zip(strata, weights, strict=True)]
    assert stats.iqm(strata, weights)[0] == pytest.approx(scipy.stats.trim_mean(np.concatenate(drawn), 0.25))
    assert stats.median(strata, weights)[0] == pytest.approx(np.median([runs.mean() for runs in drawn]))
    assert stats.optimality_gap(strata, weights)[0] == pytest.approx(1 - np.mean([r.clip(max=1).mean() for r in drawn]))


def test_many_seeds_take_little_memory_and_give_mann_whitney_s_statistic():
    new, old = np.random.default_rng(0).integers(50, size=(2, 3000)).astype(float)
    tracemalloc.start()
    value, low, high = stats.estimate(stats.probability_of_improvement, [new, old], 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert low < value == pytest.approx(scipy.stats.mannwhitneyu(new, old).statistic / 3000**2) and value < high
    assert peak < 60e6


SUITE = {("a", "CartPole-v1"): [100, 300], ("b", "CartPole-v1"): [500, 500], ("a", "Acrobot-v1"): [-100, -100]}
SUITE |= {("b", "Acrobot-v1"): [-500, -300], ("a", "MountainCar-v0"): [-200] * 2, ("b", "MountainCar-v0"): [-200] * 2}


def test_a_suite_is_scaled_by_each_environment_s_range():
    row = analysis.aggregate(scores(SUITE)).iloc[0]
    assert row[["protocol", "normalised_by", "games"]].tolist() == ["Classic control", "range", 2]
    assert row[["mean", "median", "iqm", "optimality_gap"]].tolist() == [0.625, 0.625, 0.75, 0.375]


def test_a_reference_file_scales_the_suites_that_it_names(tmp_path, caplog):
    path = tmp_path / "reference.csv"
    path.write_text("My scores\n\nEnv ID;Random;High\nCartPole-v1;0;200,0\nup_n_down;0;10\n")
    others = {("a", "ALE/UpNDown-v5"): [5], ("a", "MinAtar/Breakout-v1"): [1, 3]}
    table = analysis.aggregate(scores(SUITE | others), reference=path).query("algorithm == 'a'")
    assert table[["protocol", "normalised_by", "mean", "optimality_gap"]].to_numpy().tolist() == [
        ["Classic control", "reference", 1, 0.25],
        ["Atari sticky (ALE v5)", "reference", 0.5, 0.5],
        ["MinAtar", "range", 0.5, 0.5],
    ]
    assert "no scores for Acrobot-v1, MountainCar-v0" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [("Other-v0,0,1", "has none of"), ("CartPole-v1,5,5", "line 2"), ("CartPole-v1,0,1\nCartPole-v1,0,2", "line 3")],
)
def test_a_bad_reference_is_refused(tmp_path, rows, message):
    (tmp_path / "reference.csv").write_text(f"env_id,low,high\n{rows}\n")
    with pytest.raises(analysis.UsageError, match=message):
        analysis.aggregate(scores(SUITE), reference=tmp_path / "reference.csv")


@pytest.mark.parametrize(
    "env_id", ["Pong-v5", "ale_py:ALE/Pong-v5", "ALE-Pong-v5", "Pong-ram-v4", "PongDeterministic-v4", "pong"]
)
def test_every_spelling_of_a_game_has_its_human_score(env_id):
    assert analysis.aggregate(scores({("a", env_id): [14.6]}))[["normalised_by", "mean"]].to_numpy().tolist() == [
        ["human", 1]
    ]


@pytest.mark.parametrize(
    "env_id", ["MinAtar/Breakout-v0", "Breakout-MinAtar", "Breakout-v1", "ALE/Breakout-v5 (mode=4)"]
)
def test_a_game_s_namesake_has_no_human_score(env_id):
    assert analysis.aggregate(scores({("a", env_id): [1, 2]}))["normalised_by"].tolist() == ["range"]


def test_an_environment_that_only_some_algorithms_ran_moves_no_range_aggregate():
    alone = analysis.aggregate(scores(SUITE | {("a", "Pendulum-v1"): [0, 1]}))
    assert alone.equals(analysis.aggregate(scores(SUITE)))
