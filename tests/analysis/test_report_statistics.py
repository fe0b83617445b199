"""The tables' numbers, against the papers and against sums done by hand."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.read.envs import describe, read_data
from analysis.read.record import MEASURES
from analysis.scoring import aggregate, compare, published, stats

PAIRS = [("ES-C51", "QL-C51")]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def scores(cells, measure="score"):
    """From {(algorithm, env_id): a value for each seed}, where None is a seed that wasn't run."""
    rows = [
        {"algorithm": name, "env_id": env_id, "seed": seed, "score": value, measure: value}
        for (name, env_id), values in cells.items()
        for seed, value in enumerate(values)
        if value is not None
    ]
    return pd.DataFrame(rows, columns=["algorithm", "env_id", "seed", *MEASURES])


def duel(es, ql, env_ids=("e",), measure="score"):
    return scores(
        {(name, env): values for env in env_ids for name, values in zip(PAIRS[0], (es, ql), strict=True)}, measure
    )


def from_paper(name, suffix, measure):
    paper = read_data(name).set_index("env_id")
    return paper, scores(
        {(a, env): [paper[f"{a[:2].lower()}_{suffix}"][env]] for env in paper.index for a in PAIRS[0]}, measure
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
    table = aggregate.aggregate(beside.rename(columns={"mean": "score"}), 0).set_index("algorithm").drop("mine")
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
    assert "6 (ES-C51) and 7 (QL-C51)" in next(compare.pairing_notes(runs, PAIRS))


@pytest.mark.parametrize(
    ("es", "ql", "expected"),
    [
        ([500] * 10, [500] * 10, ["tie", 0, 1]),
        ([-50], [-100], ["ES-C51", 50, 1]),
        ([1, 2], [0, 0], ["ES-C51", np.nan, 0.5]),
        ([1, None], [None, 2], ["QL-C51", -50, np.nan]),
    ],
)
def test_ties_negative_and_zero_baselines_and_no_shared_seed(es, ql, expected):
    row = compare.compare_scores(duel(es, ql), PAIRS).iloc[0]
    assert row[["winner", "improvement_pct", "p_value"]].tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(("seeds", "env_ids", "note"), [(5, "a", "6 paired seeds"), (6, "a", ""), (6, "ab", "Holm")])
def test_too_few_seeds_are_noted_exactly_when_a_clean_sweep_fails(seeds, env_ids, note):
    table = compare.compare_scores(duel(range(1, seeds + 1), [0] * seeds, env_ids), PAIRS)
    notes = "".join(compare.power_notes(table))
    assert note in notes and bool(notes) == (table["p_holm"].min() >= 0.05)


def test_churn_is_compared_as_a_number():
    table = compare.compare_diagnostics(duel([0.1, 0.2], [0.25, 0.35], measure="churn"), PAIRS)
    assert table[["measure", "change_pct", "p_value"]].to_numpy().tolist() == [["churn", pytest.approx(-50), 0.5]]


@seeded
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values):
    passes = [p * (len(p_values) - i) < 0.05 for i, p in enumerate(sorted(p_values))]
    adjusted = stats.holm([np.nan, *p_values])
    assert np.isnan(adjusted[0]) and (adjusted < 0.05).sum() == [*passes, False].index(False)


@seeded
@given(st.lists(st.tuples(*[st.lists(st.integers(0, 5), min_size=1, max_size=5).map(np.array)] * 2), min_size=1))
def test_the_probability_of_improvement_is_mann_whitney_s(games):
    expected = np.mean([sum((a > b) + (a == b) / 2 for a in x for b in y) / (len(x) * len(y)) for x, y in games])
    assert stats.probability_of_improvement(*zip(*games, strict=True)) == pytest.approx(expected)


def test_aggregates_by_hand():
    reference = read_data("atari_human_random").set_index("game")
    levels = {"Alien": [0, 0.2], "UpNDown": [0.4, 0.6], "MsPacman": [2, 8]}
    cells = {("ES-C51", "ALE/Pooyan-v5"): [1, 1], ("QL-C51", "ALE/Pooyan-v5"): [2, 2], ("ES-C51", "Alien-v0"): [0]}
    for game, level in levels.items():
        random, human = reference.loc[game.lower()]
        cells["ES-C51", f"ALE/{game}-v5"] = random + np.array(level) * (human - random)
        cells["QL-C51", f"ALE/{game}-v5"] = [random - 1] * 2
    runs = scores(cells | {("ES-C51", "CartPole-v1"): [500]})
    table = aggregate.with_improvement(aggregate.aggregate(runs, 0), aggregate.improvement(runs, PAIRS, 0))
    row = table.iloc[0]
    expected = {"games": 3, "mean": 5.6 / 3, "median": 0.5, "iqm": 0.8, "best_count": 3, "better_than_human_count": 1}
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert row[["median_low", "median_high", "probability_of_improvement"]].tolist() == pytest.approx([0.4, 0.6, 0.75])
    assert len(table) == 3 and np.isnan(table["mean_low"][2])
    assert "ALE/Pooyan-v5" in next(aggregate.coverage_notes(runs))


def test_intervals_follow_the_seed_and_the_standard_error():
    values = np.random.default_rng(0).normal(3000, 500, 100)
    runs = scores({("a", "Alien-v0"): values})
    first, again, other = (aggregate.aggregate(runs, seed).iloc[0] for seed in (0, 0, 1))
    assert first["mean_low"] == again["mean_low"] != other["mean_low"]
    random, human = read_data("atari_human_random").set_index("game").loc["alien"]
    assert first["mean_high"] - first["mean_low"] == pytest.approx(3.92 * values.std() / 10 / (human - random), rel=0.1)


def test_a_profile_weighs_environments_alike():
    assert stats.profile([np.array([1.0]), np.array([0, 0, 0, 3])], np.array([-1, 0, 2])).tolist() == [1, 0.625, 0.125]


def test_published_figures_need_the_same_protocol():
    env_ids = ["Amidar-v0", "Amidar-v4", "AmidarNoFrameskip-v0", "ALE/Amidar-v5", "Amidar-v5", "CartPole-v0"]
    runs = scores({("a", env_id): [1] for env_id in env_ids}).assign(steps=8e6)
    assert len({describe(env_id).group for env_id in env_ids}) == len(env_ids)
    assert set(published.beside_paper(runs, "score")["env_id"]) == {"Amidar-v0"}
    dopamine = published.beside_dopamine(runs)
    assert set(dopamine["env_id"]) == {"AmidarNoFrameskip-v0", "ALE/Amidar-v5"}
    assert set(dopamine["steps"]) == {8e6, 10e6}
