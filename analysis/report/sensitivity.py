"""The figure of score against a setting."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..read.record import Value, listing
from ..scoring.selection import algorithms
from ..scoring.sensitivity import by_size
from .markup import short_count
from .panels import env_sheets
from .style import Picture, Styles, legend, save, styles, wrap

MOST_TICKS = 8


def scale_for(values: list[Value]) -> str:
    """Of "linear", "log" and "categories", the one that spreads the sorted values most evenly."""
    if len(values) < 2 or any(isinstance(value, bool | str) for value in values):
        return "categories"

    def narrowest(places: np.ndarray) -> float:
        return np.diff(places).min() / np.ptp(places)

    numbers = np.array(values, float)
    if numbers[0] > 0 and numbers[-1] >= 8 * numbers[0] and narrowest(np.log(numbers)) >= narrowest(numbers):
        return "log"
    return "categories" if narrowest(numbers) < 0.05 and len(values) <= MOST_TICKS else "linear"  # as for 0, 1e-5, 0.1


def _tick(value: Value) -> str:
    if isinstance(value, bool | str):
        return wrap(str(value), 14)
    return short_count(value) if value >= 1e4 else f"{value:g}"


def _panel(axes: Axes, rows: pd.DataFrame, looks: Styles) -> None:
    values = sorted(set(rows["value"]), key=by_size)
    scale = scale_for(values)
    places = {value: index if scale == "categories" else float(value) for index, value in enumerate(values)}
    axes.set_xscale("log" if scale == "log" else "linear")
    lines = rows.groupby("algorithm", sort=False)
    for index, (algorithm, line) in enumerate(lines):
        x = np.array([places[value] for value in line["value"]], float)
        # Side by side, so that one interval doesn't hide another.
        nudge = 0.015 * (index - (lines.ngroups - 1) / 2)
        low, high = places[values[0]], places[values[-1]]
        x = x * (high / low) ** nudge if scale == "log" else x + (high - low) * nudge
        axes.plot(x, line["mean"], markersize=4, **looks[algorithm])
        axes.vlines(x, line["mean_low"], line["mean_high"], looks[algorithm]["color"], linewidth=0.9)
    if len(values) <= MOST_TICKS or scale == "categories":
        ticks = list(map(_tick, values))
        crowded = sum(map(len, ticks)) > 24
        axes.set_xticks(list(places.values()), ticks, rotation=40 * crowded, ha="right" if crowded else "center")
        axes.minorticks_off()
    elif scale == "log":
        axes.xaxis.set_major_formatter(lambda value, _: _tick(float(value)))
        axes.xaxis.set_minor_formatter("")
    axes.margins(x=0.08)


def draw_sensitivity(table: pd.DataFrame, file_names: Mapping[str, str], window: str) -> Iterator[Picture]:
    every_look = styles(algorithms(table))
    for setting, rows in table.groupby("setting", sort=False):
        by_env = dict(iter(rows.groupby("env_id", sort=False)))
        looks = {name: every_look[name] for name in algorithms(rows)}
        caption = f"Mean {window} against {setting}, with its 95% bootstrap interval."
        if others := listing(
            f"{name}: {told}" for name, told in rows[["algorithm", "other_settings"]].to_numpy() if told
        ):
            caption += f" Other settings: {others}."

        told = set(rows["other_settings"]) - {""}
        label = f"{setting} ({told.pop()})" if len(told) == 1 else setting

        def draw(axes: Axes, env_id: str, by_env: dict = by_env, looks: Styles = looks) -> None:
            _panel(axes, by_env[env_id], looks)

        for name, figure in env_sheets(file_names[setting], list(by_env), draw):
            figure.supxlabel(wrap(label, 70))
            figure.supylabel(wrap(window.capitalize(), int(14 * figure.get_figheight())))
            legend(figure, looks)
            yield save(name, caption, figure)
