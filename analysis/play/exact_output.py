"""`exact`: the printed table, the maps and the files."""

import math

import matplotlib
import numpy as np

from ..errors import one_line
from ..report.style import GREY, STYLE, WIDTH, Picture, save, sheet, wrap
from .console import progress
from .exact_values import Solution, solve
from .options import ExactOptions
from .studies import Files, label, over_seeds, plans, printed_table, seed_groups

SHOWN = ("learnt", "exact", "error", "greedy", "best_greedy", "exploring", "best_exploring")
KEY = """learnt: the network's value at the start, and exact: the true one, both under the policy of its backup.
error: their mean distance, over the states and actions that exploring visits.
greedy, exploring: the true discounted return of playing so, beside the best that such a policy can earn.
Brackets are 95% intervals over seeds."""


def cell(seeds: list[Solution], key: str) -> str:
    estimate = over_seeds([each.measures[key] for each in seeds], 0 if key == "error" else -np.inf)
    return f"{estimate.value:.3g}" if f"{estimate.low:.3g}" == f"{estimate.high:.3g}" else estimate.shown(".3g")


def draw(groups: dict[str, list[Solution]]) -> Picture:
    maps = {name: np.atleast_2d(np.mean([each.visits for each in seeds], 0)) for name, seeds in groups.items()}
    columns, rows = min(len(maps), 2), math.ceil(len(maps) / 2)
    height = min(max(3.3 * len(each) / each.shape[1] for each in maps.values()), 2.4) + 0.5
    with matplotlib.rc_context(STYLE):
        figure = sheet(WIDTH * columns / 2, rows * height + 0.6)
        colours = matplotlib.colormaps["Blues"].with_extremes(bad=GREY)
        for position, (name, visits) in enumerate(maps.items(), 1):
            axes = figure.add_subplot(rows, columns, position)
            edge, shares = 0.5 if visits.size < 200 else 0, visits[::-1] / np.nanmax(visits)
            mesh = axes.pcolormesh(shares, cmap=colours, vmin=0, vmax=1, edgecolors="#DDDDDD", linewidth=edge)
            axes.set(xticks=[], yticks=[], aspect="equal" if len(visits) > 1 else "auto", frame_on=False)
            axes.set_title(wrap(f"{name}, on {one_line(groups[name][0].facts['env_id'])}", 50))
        key = "Greedy visits, relative to the most visited. Grey: no step starts there"
        figure.colorbar(mesh, ax=figure.axes, location="bottom", shrink=0.6, aspect=40, label=key)
        return save("exact", "", figure)


def exact(options: ExactOptions) -> None:
    runs, files, results = plans(options), Files("exact", options.out, options.runs), []
    with progress("exact values", "run", len(runs)) as bar:
        for plan in runs:
            results.append(solve(*plan, options))
            bar.update()
    groups = {
        label(group[0] + 1, results[group[0]].facts, len(group)): [results[each] for each in group]
        for group in seed_groups([result.facts for result in results])
    }
    rows = [
        (
            f"{name}, on {one_line(seeds[0].facts['env_id'])}",
            {key.replace("_", " "): cell(seeds, key) for key in SHOWN},
        )
        for name, seeds in groups.items()
    ]
    print(f"{printed_table(rows)}\n\n{KEY}")
    files.write([result.facts | result.measures for result in results], draw(groups))
