"""The report's figures."""

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..read.discover import progress
from ..read.record import DIAGNOSTICS, grouped
from ..scoring import stats
from ..scoring.aggregate import is_whole
from ..scoring.curves import binned
from ..scoring.measure import EVALUATIONS, RETURNS, CurveKey, Entry
from ..scoring.selection import Selection, algorithms
from ..scoring.suites import Suite
from .markup import short_count
from .panels import env_sheets
from .sensitivity import draw_sensitivity
from .style import STYLE, WIDTH, Picture, Styles, legend, pages, save, sheet, styles, wrap
from .verdicts import draw_verdicts

# (file name, axis label)
CURVES: dict[CurveKey, tuple[str, str]] = {
    RETURNS: ("learning_curves", "Episode return"),
    EVALUATIONS: ("evaluation_curves", "Evaluation return"),
    DIAGNOSTICS["churn"]: ("churn", "Policy churn"),
    DIAGNOSTICS["action_gap"]: ("action_gap", "Action gap"),
    DIAGNOSTICS["entropy"]: ("entropy", "Policy entropy (nats)"),
}
SCALES = {
    "human": "Human-normalised score",
    "reference": "Score (reference low 0, high 1)",
    "range": "Score (worst run 0, best 1)",
}
HIGHEST_PROFILED = 8  # a few games score tens of times the human level, and would squeeze the rest against the axis


def _file_names(prefix: str, labels: Sequence[str]) -> dict[str, str]:
    """Safe on any file system, and unlike each other and each other's pages."""
    stems = {label: re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")[:80] for label in labels}
    clashes = {same[0] for same in grouped(stems.values(), str) if len(same) > 1}
    return {
        label: f"{prefix}_{stem}"
        + f"-{zlib.crc32(ascii(label).encode()):x}" * bool(stem in clashes or re.search(r"(^|_)\d*$", stem))
        for label, stem in stems.items()
    }


def _band(axes: Axes, x: np.ndarray, estimate: np.ndarray, look: dict) -> None:
    middle, low, high = estimate
    axes.plot(x, middle, **(look if len(x) == 1 else look | {"marker": ""}))
    axes.fill_between(x, low, high, color=look["color"], alpha=0.18, linewidth=0)


def _curves(runs: Sequence[Entry], key: CurveKey, stem: str, label: str, looks: Styles, seed: int) -> Iterator[Picture]:
    cells = [
        [run for run in seeds if key in run.curves]
        for seeds in grouped(runs, lambda run: (run.env_id, run.algorithm))
        if not any(run.unscored and key not in run.curves for run in seeds)  # the rest would be the survivors
    ]
    by_env = {env[0][0].env_id: env for env in grouped(filter(None, cells), lambda seeds: seeds[0].env_id)}

    def draw(axes: Axes, env_id: str) -> None:
        for seeds in by_env[env_id]:
            steps, curves = binned([run.curves[key] for run in seeds])
            _band(axes, steps, stats.estimate(stats.mean, [curves], seed), looks[seeds[0].algorithm])
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(lambda step, _: short_count(step))

    drawn = {seeds[0].algorithm for seeds in cells if seeds}
    for name, figure in env_sheets(stem, list(by_env), draw) if by_env else ():
        figure.supxlabel("Agent steps")
        figure.supylabel(wrap(label, 36))
        legend(figure, {name: look for name, look in looks.items() if name in drawn}, marker="")
        yield save(name, f"{label} over training: the mean over seeds, with its 95% bootstrap band.", figure)


def _returns(scores: pd.DataFrame, looks: Styles, window: str) -> Iterator[Picture]:
    by_env = dict(iter(scores.groupby("env_id", sort=False)))

    def draw(axes: Axes, env_id: str) -> None:
        cells = by_env[env_id].groupby("algorithm", sort=False)["score"]
        for x, (algorithm, column) in enumerate(cells):
            values, look = column.to_numpy(), looks[algorithm]
            offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
            axes.plot(x + offsets, values, look["marker"], color=look["color"], markersize=4, mew=0, alpha=0.85)
            axes.plot([x - 0.35, x + 0.35], [values.mean()] * 2, color="black", linewidth=0.9)
        axes.set(xticks=[], xlim=(-0.7, len(cells) - 0.3))

    for name, figure in env_sheets("returns", list(by_env), draw):
        figure.supylabel(wrap(window.capitalize(), int(14 * figure.get_figheight())))
        legend(figure, looks, linestyle="")
        yield save(name, f"Mean {window}: a dot for each seed, and a line at their mean if all have one.", figure)


def _profile(axes: Axes, suite: Suite, looks: Styles, seed: int) -> None:
    normalised = suite.runs["normalised"]
    low, high = np.clip(normalised.min(), -0.5, 0), min(normalised.max(), HIGHEST_PROFILED)
    thresholds = np.linspace(low, high if high > low else low + 1, 201)
    for algorithm, by_env in suite.strata("normalised").items():
        if is_whole(games := list(by_env.values())):
            share_above = partial(stats.profile, thresholds=thresholds)
            _band(axes, thresholds, stats.estimate(share_above, games, seed), looks[algorithm])
    axes.set(xlabel=SCALES[suite.normalised_by], ylim=(-0.02, 1.02))


def _profiles(suites: Sequence[Suite], looks: Styles, seed: int) -> Iterator[Picture]:
    for name, page in pages("profiles", [suite for suite in suites if suite.runs["normalised"].notna().any()], 6):
        columns = 3 if len(page) == 3 else min(len(page), 2)
        lines = -(-len(page) // columns)
        figure = sheet(WIDTH if columns > 1 else 4.5, 2.5 * lines + 0.2)
        for index, suite in enumerate(page, 1):
            _profile(
                figure.add_subplot(lines, columns, index, title=wrap(suite.name, 90 // columns)), suite, looks, seed
            )
        figure.supylabel("Share of runs above the score")
        legend(figure, looks, marker="")
        caption = f"Performance profiles, with 95% stratified bootstrap bands, up to a score of {HIGHEST_PROFILED}."
        yield save(name, caption, figure)


def draw_figures(
    selection: Selection, suites: Sequence[Suite], comparison: pd.DataFrame, sensitivity: pd.DataFrame, seed: int
) -> list[Picture]:
    looks = styles(algorithms(selection.scores))
    settings = _file_names("sensitivity", list(sensitivity["setting"].unique()))
    tags = sorted({str(key) for run in selection.runs for key in run.curves if key not in CURVES})
    curves = CURVES | {tag: (stem, tag) for tag, stem in _file_names("metric", tags).items()}
    jobs = [
        draw_sensitivity(sensitivity, settings, selection.window),
        draw_verdicts(comparison, looks),
        _returns(selection.scores, looks, selection.window),
        _profiles(suites, looks, seed),
        *(_curves(selection.runs, key, stem, label, looks, seed) for key, (stem, label) in curves.items()),
    ]
    with matplotlib.rc_context(STYLE):
        return [picture for job in progress("Drawing", "figure", jobs) for picture in job]
