"""Each run's PIT histogram, above its predicted and observed returns at the start state."""

import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ..errors import one_line
from ..report.style import COLOURS, GREY, STYLE, WIDTH, Picture, save, sheet, wrap
from .calibration import Calibration
from .mixture import bin_edges, masses

COLUMNS = 3


def draw_pit(axes: Axes, result: Calibration) -> None:
    count = len(result.histogram)
    value, low, high = count * np.array(result.histogram).T
    errors = {"yerr": [value - low, high - value], "error_kw": {"elinewidth": 0.7}}
    axes.bar((np.arange(count) + 0.5) / count, value, 0.94 / count, color=COLOURS[5], **errors)  # type: ignore[arg-type]
    axes.axhline(1, color="black", linestyle="--", linewidth=0.8)
    axes.set(xlim=(0, 1), ylim=(0, max(2, 1.05 * high.max())), xlabel="PIT (flat if calibrated)", ylabel="Density")


def draw_start(axes: Axes, result: Calibration) -> None:
    edges = bin_edges(result.start_predictions, 40, result.start_returns)
    observed = np.histogram(result.start_returns, edges)[0] / len(result.start_returns)
    axes.stairs(observed, edges, fill=True, color=GREY, alpha=0.7)
    axes.stairs(masses(result.start_predictions, edges).mean(0), edges, color=COLOURS[1], linewidth=1.2)
    axes.set(xlim=edges[[0, -1]], xlabel="Discounted return at the start", ylabel="Probability")


def draw(results: dict[str, Calibration]) -> Picture:
    rows = math.ceil(len(results) / COLUMNS)
    columns = math.ceil(len(results) / rows)
    with matplotlib.rc_context(STYLE):
        figure = sheet(min(WIDTH, 3.6 * columns), 3.8 * rows + 0.2)
        grid = figure.add_gridspec(2 * rows, columns)
        for index, (name, result) in enumerate(results.items()):
            row, column = divmod(index, columns)
            draw_pit(top := figure.add_subplot(grid[2 * row, column]), result)
            draw_start(figure.add_subplot(grid[2 * row + 1, column]), result)
            title = f"{name}, on {result.facts['env_id']}"
            top.set_title(f"{wrap(one_line(title), 34)}\n{result.facts['policy']}")
        keys = [Patch(fill=False, color=COLOURS[1], label="predicted"), Patch(color=GREY, alpha=0.7, label="observed")]
        figure.legend(handles=keys, loc="outside lower center", ncols=2)
        return save("calibration", "", figure)
