"""What a film shows beside the game: each action's return distribution, or else its value."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import SubFigure

from ..report.style import COLOURS
from .mixture import Mixture, bin_edges, masses

Update = Callable[[int, int], list[Artist]]  # from a step and the action taken in it, to the artists that show them


def distribution_panels(figure: SubFigure, names: list[str], mixtures: Mixture) -> Update:
    edges = bin_edges(mixtures, 60 if mixtures.are_quantiles else 120)
    columns = math.ceil(len(names) / 6)
    figure.supxlabel("Predicted discounted return, with its mean. The action taken is orange")
    panels = figure.subplots(math.ceil(len(names) / columns), columns, sharex=True, squeeze=False).ravel()
    bars, lines = [], []
    for panel, name in zip(panels, names, strict=False):
        panel.set(xlim=edges[[0, -1]], ylim=(0, 1.05), yticks=[])
        panel.set_title(name, loc="left", pad=2)
        bars.append(panel.stairs(np.zeros(len(edges) - 1), edges, fill=True, animated=True))
        lines.append(panel.axvline(edges[0], color="black", linewidth=0.8, animated=True))
    for panel in panels[len(names) :]:
        panel.axis("off")

    def update(step: int, taken: int) -> list[Artist]:
        heights = masses(mixture := mixtures[step], edges)
        for action, mean in enumerate(mixture.mean):
            bars[action].set_data(heights[action] / heights.max())
            bars[action].set_color(COLOURS[action == taken])
            lines[action].set_xdata([mean])
        return [*bars, *lines]

    return update


def value_panel(figure: SubFigure, names: list[str], q: np.ndarray) -> Update:
    """Dots rather than bars, as the gaps between actions are small beside their distance from 0."""
    known, panel = q[np.isfinite(q)], figure.subplots()
    figure.supxlabel(f"{'Action value' if known.size else 'No action values are known'}. The action taken is orange")
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    margin = 0.05 * (high - low) or 0.5
    panel.set(xlim=(low - margin, high + margin), ylim=(len(names) - 0.5, -0.5))
    rows = np.arange(len(names))
    every = math.ceil(len(names) / 24)
    panel.set_yticks(rows[::every], names[::every])
    if not known.size:
        panel.set_xticks([])
    dots = panel.scatter(np.full(len(rows), low), rows, s=60, animated=True)

    def update(step: int, taken: int) -> list[Artist]:
        dots.set_offsets(np.column_stack([q[step] if known.size else np.zeros(len(rows)), rows]))
        dots.set_color([COLOURS[action == taken] for action in range(len(names))])
        return [dots]

    return update
