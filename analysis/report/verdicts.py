"""The figures of who beat whom: the ES-C51 paper's Figures 3 and 4."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from ..read import names
from ..scoring import stats
from ..scoring.compare import PAIR
from .markup import short_count
from .style import GREY, PAGE_HEIGHT, WIDTH, Picture, Styles, pages, save, sheet, wrap

MOST_PANELS = 24  # pairs that each get their own
MOST_LABELS = 40  # along a side of the matrix that takes their place


def _wins(axes: Axes, rows: pd.DataFrame, looks: Styles) -> None:
    name, baseline = rows[PAIR].iloc[0]
    winners = rows["winner"]
    new, old, _ = names.sides(name, baseline)
    sides = [(new, (winners == name).sum(), looks[name]["color"]), ("Tie", (winners == "tie").sum(), GREY)]
    sides += [(old, (winners == baseline).sum(), looks[baseline]["color"])]
    sides += [("No verdict", winners.isna().sum(), GREY)]
    sides = [side for side in sides if side[1] or side[2] != GREY]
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
    _gain_axis(axes, rows["improvement_pct"], f"{names.versus(name, baseline)} (%)")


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
            axes.set_title(wrap(names.versus(algorithm, baseline), 42))
            axes.use_sticky_edges = False
            axes.margins(x=0.3)
            axes.grid(False, axis="y")
        yield save(
            name, "Improvement in each environment. * is p < 0.05, and ** is so after Holm's correction.", figure
        )


def _matrix(name: str, values: pd.Series, centre: float, label: str, looks: Styles) -> Picture:
    """A cell for each pair."""
    grid = values.unstack()
    grid = grid.loc[[each for each in looks if each in grid.index], [each for each in looks if each in grid]]
    figure = sheet(WIDTH, min(2.2 + 0.2 * len(grid), PAGE_HEIGHT))
    axes = figure.add_subplot(xlabel="Baseline", facecolor="#D9D9D9")
    reach = centre or values.abs().max()
    image = axes.imshow(grid, cmap="RdBu", norm=CenteredNorm(centre, reach if reach > 0 else 1), aspect="auto")
    for axis, labels, turn in ((axes.xaxis, grid.columns, 90), (axes.yaxis, grid.index, 0)):
        shown = labels if len(labels) <= MOST_LABELS else []
        axis.set_ticks(range(len(shown)), [wrap(each, 45) for each in shown], rotation=turn)
    axes.grid(False)
    figure.colorbar(image, label=label)
    return save(name, f"{label}, for each algorithm against each baseline.", figure)


def draw_verdicts(comparison: pd.DataFrame, looks: Styles) -> Iterator[Picture]:
    by_pair = comparison.groupby(PAIR, sort=False)
    if by_pair.ngroups > MOST_PANELS:
        won = (comparison["winner"] == comparison["algorithm"]) + (comparison["winner"] == "tie") / 2
        share = 100 * won.where(comparison["winner"].notna()).groupby([comparison[key] for key in PAIR]).mean()
        yield _matrix("wins", share, 50, "Environments won (%), with a tie as half", looks)
        yield _matrix("improvement", by_pair["improvement_pct"].median(), 0, "Median improvement (%)", looks)
    elif pairs := [rows for _, rows in by_pair]:
        yield from _summary(pairs, looks)
        yield from _improvements(pairs, looks)
