"""The report's figures."""

from collections.abc import Iterator

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..scoring import stats
from ..scoring.aggregate import by_group, strata
from ..scoring.compare import PAIR
from ..scoring.curves import binned
from ..scoring.selection import Study, grouped
from .markup import short_count
from .panels import env_sheets
from .style import PAGE_HEIGHT, STYLE, WIDTH, Picture, Styles, legend, pages, save, sheet, styles, wrap

# measure: (file name, axis label)
CURVES = {
    "score": ("learning_curves", "Episode return"),
    "churn": ("churn", "Policy churn"),
    "action_gap": ("action_gap", "Action gap"),
    "entropy": ("entropy", "Policy entropy (nats)"),
}
GREY = "#999999"


def _band(axes: Axes, x: np.ndarray, y: np.ndarray, bounds: np.ndarray, look: dict) -> None:
    axes.plot(x, y, **(look if len(x) == 1 else look | {"marker": ""}))
    axes.fill_between(x, bounds[0], bounds[1], color=look["color"], alpha=0.18, linewidth=0)


def _curves(study: Study, measure: str, looks: Styles, seed: int) -> Iterator[Picture]:
    runs = [run for run in study.runs if measure in run.series and measure in run.measures]
    if not runs:
        return
    by_env = {group[0].env_id: group for group in grouped(runs, lambda run: run.env_id)}

    def draw(axes: Axes, env_id: str) -> None:
        for seeds in grouped(by_env[env_id], lambda run: run.algorithm):
            steps, curves = binned([run.series[measure] for run in seeds])
            [resampled] = stats.resample([curves], np.random.default_rng(seed))
            _band(axes, steps, curves.mean(0), stats.interval(resampled.mean(1), [curves]), looks[seeds[0].algorithm])
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(lambda step, _: short_count(step))

    stem, label = CURVES[measure]
    drawn = {run.algorithm for run in runs}
    for name, figure in env_sheets(stem, list(by_env), draw):
        figure.supxlabel("Agent steps")
        figure.supylabel(label)
        legend(figure, {name: look for name, look in looks.items() if name in drawn}, marker="")
        yield save(name, f"{label} over training: the mean over seeds, with its 95% bootstrap band.", figure)


def _returns(scores: pd.DataFrame, looks: Styles, window: str) -> Iterator[Picture]:
    def draw(axes: Axes, env_id: str) -> None:
        cells = scores[scores["env_id"] == env_id].groupby("algorithm", sort=False)["score"]
        for x, (algorithm, values) in enumerate(cells):
            offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
            colour, marker = looks[algorithm]["color"], looks[algorithm]["marker"]
            axes.plot(x + offsets, values, marker, color=colour, markersize=4, mew=0, alpha=0.85)
            axes.plot([x - 0.35, x + 0.35], [values.mean()] * 2, color="black", linewidth=0.9)
        axes.set(xticks=[], xlim=(-0.7, len(cells) - 0.3))

    for name, figure in env_sheets("returns", list(scores["env_id"].unique()), draw):
        figure.supylabel(wrap(f"Return, {window}", int(14 * figure.get_figheight())))
        legend(figure, looks, linestyle="")
        yield save(name, f"Mean return over the {window}: a dot for each seed, and a line at their mean.", figure)


def _wins(axes: Axes, rows: pd.DataFrame, looks: Styles) -> None:
    name, baseline = rows[PAIR].iloc[0]
    lead = np.sign(rows["mean"] - rows["baseline_mean"])
    sides = [(name, 1, looks[name]["color"]), ("Tie", 0, GREY), (baseline, -1, looks[baseline]["color"])]
    sides = [(label, (lead == sign).sum(), colour) for label, sign, colour in sides if sign or (lead == 0).any()]
    labels, counts, colours = zip(*sides, strict=True)
    bars = axes.barh(range(len(sides)), 100 * np.array(counts) / len(rows), 0.55, color=colours)
    axes.bar_label(bars, [f"{count / len(rows):.1%} ({count})" for count in counts], padding=2, size=7)
    axes.set_yticks(range(len(sides)), [wrap(label, 22) for label in labels])
    axes.set(xlim=(0, 145), xticks=[0, 50, 100], ylim=(len(sides) - 0.3, -0.7), xlabel="Environments won (%)")
    axes.grid(False)


def _gain_axis(axes: Axes, gains: pd.Series, label: str) -> None:
    """A baseline near zero gives a gain of thousands of percent, which would flatten the rest on a linear axis."""
    if gains.abs().max() > 500:
        axes.set_xscale("symlog", linthresh=100)
        axes.locator_params(axis="x", numticks=5)
        axes.xaxis.set_major_formatter(lambda gain, _: "-" * int(gain < 0) + short_count(abs(gain)))
        label += ", log scale past 100"
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_xlabel(wrap(label, 48))


def _boxes(axes: Axes, rows: pd.DataFrame, looks: Styles) -> None:
    name, baseline = rows[PAIR].iloc[0]
    groups = {group: gains.dropna() for group, gains in rows.groupby("group", sort=False)["improvement_pct"]}
    axes.boxplot(list(groups.values()), orientation="horizontal", widths=0.55, showfliers=False, medianprops={"c": "k"})
    for y, gains in enumerate(groups.values(), 1):
        offsets = np.linspace(-0.2, 0.2, len(gains) + 2)[1:-1]
        axes.plot(gains, y + offsets, "o", markersize=3, mew=0, color=looks[name]["color"])
    axes.set_yticks(range(1, len(groups) + 1), [group.replace(" (", "\n(") for group in groups])
    axes.set_ylim(len(groups) + 0.6, 0.4)
    _gain_axis(axes, rows["improvement_pct"], f"{name} against {baseline} (%)")


def _summary(pairs: list[pd.DataFrame], looks: Styles) -> Iterator[Picture]:
    height = 1.2 + 0.28 * max(rows["group"].nunique() for rows in pairs)
    for name, page in pages("wins", pairs, int(PAGE_HEIGHT / height)):
        figure = sheet(WIDTH, height * len(page))
        for (left, right), rows in zip(
            figure.subplots(len(page), 2, squeeze=False, width_ratios=[2, 3]), page, strict=True
        ):
            _wins(left, rows, looks)
            _boxes(right, rows, looks)
        yield save(name, "The share of environments won, and the improvement by type of environment.", figure)


def _improvements(pairs: list[pd.DataFrame], looks: Styles) -> Iterator[Picture]:
    height, columns = 1.1 + 0.13 * max(map(len, pairs)), min(len(pairs), 2)
    for name, page in pages("improvement", pairs, columns * max(1, int(PAGE_HEIGHT / height))):
        lines = -(-len(page) // columns)
        figure = sheet(WIDTH if columns > 1 else 5.5, height * lines)
        for index, pair in enumerate(page, 1):
            axes, rows = figure.add_subplot(lines, columns, index), pair.sort_values("improvement_pct")
            algorithm, baseline = rows[PAIR].iloc[0]
            colours = [looks[algorithm if gain > 0 else baseline]["color"] for gain in rows["improvement_pct"]]
            bars = axes.barh(range(len(rows)), rows["improvement_pct"].fillna(0), 0.7, color=colours)
            stars = (rows[["p_value", "p_holm"]] < stats.ALPHA).sum(axis=1)
            gains = [
                "n/a" if np.isnan(gain) else f"{gain:+.{int(abs(gain) < 100)}f}" for gain in rows["improvement_pct"]
            ]
            axes.bar_label(bars, [gain + "*" * n for gain, n in zip(gains, stars, strict=True)], padding=2, size=6.5)
            _gain_axis(axes, rows["improvement_pct"], "Improvement (%)")
            axes.set_yticks(range(len(rows)), [wrap(env_id, 40) for env_id in rows["env_id"]])
            axes.set_ylim(-0.7, len(rows) - 0.3)
            axes.set_title(wrap(f"{algorithm} against {baseline}", 42))
            axes.use_sticky_edges = False
            axes.margins(x=0.3)
            axes.grid(False, axis="y")
        yield save(
            name, "Improvement in each environment. * is p < 0.05, and ** is so after Holm's correction.", figure
        )


def _profiles(scores: pd.DataFrame, looks: Styles, seed: int) -> Iterator[Picture]:
    panels = []
    for group, atari, runs in by_group(scores):
        if not atari and runs["score"].nunique() > 1:
            lowest, highest = (runs.groupby("env_id")["score"].transform(end) for end in ("min", "max"))
            runs = runs.assign(normalised=((runs["score"] - lowest) / (highest - lowest)).fillna(1))
        if runs["normalised"].notna().any():
            panels.append((group, atari, runs.dropna(subset="normalised")))
    if not panels:
        return
    columns = 3 if len(panels) == 3 else min(len(panels), 2)
    lines = -(-len(panels) // columns)
    figure = sheet(WIDTH if columns > 1 else 4.5, 2.5 * lines + 0.2)
    for index, (group, atari, runs) in enumerate(panels, 1):
        axes = figure.add_subplot(lines, columns, index, ylim=(-0.02, 1.02))
        # A few games score tens of times the human level, and would squeeze the rest against the axis.
        low, high = np.clip(runs["normalised"].min(), -0.5, 0), min(runs["normalised"].max(), 8)
        thresholds = np.linspace(low, high if high > low else low + 1, 201)
        for algorithm in runs["algorithm"].unique():
            games = list(strata(runs, algorithm, "normalised").values())
            resampled = stats.profile(stats.resample(games, np.random.default_rng(seed)), thresholds)
            _band(
                axes, thresholds, stats.profile(games, thresholds), stats.interval(resampled, games), looks[algorithm]
            )
        axes.set_title(wrap(group, 90 // columns))
        axes.set_xlabel("Human-normalised score" if atari else "Score (worst run 0, best 1)")
    figure.supylabel("Share of runs above the score")
    legend(figure, looks, marker="")
    yield save("profiles", "Performance profiles, with 95% stratified bootstrap bands, up to a score of 8.", figure)


def draw_figures(study: Study, comparison: pd.DataFrame, seed: int) -> list[Picture]:
    looks = styles(study.algorithms)
    pairs = [rows for _, rows in comparison.groupby(PAIR, sort=False)]
    with matplotlib.rc_context(STYLE):
        pictures = [*_summary(pairs, looks), *_improvements(pairs, looks)] if pairs else []
        pictures += _returns(study.scores, looks, study.window)
        pictures += _profiles(study.scores, looks, seed)
        for measure in CURVES:
            pictures += _curves(study, measure, looks, seed)
    return pictures
