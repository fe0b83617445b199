"""What all figures share: a print style, colours, pages of panels, and saving."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

Styles = dict[str, dict[str, Any]]

WIDTH, PAGE_HEIGHT = 7.2, 9.0  # inches of print on a page
# Okabe and Ito's colours, with Tol's olive for the yellow that is faint on white. The lengths of the three lists
# share no factor, so dashes and markers tell algorithms apart in grey, and after the colours run out.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933"]
DASHES = ["-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2.5, 1))]
MOST_IN_A_LEGEND = 60
GREY = "#999999"
MARKERS = "os^Dv<P"
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    pixels: int
    """its width on the page"""
    png: bytes
    pdf: bytes
    lacks_glyphs: bool = False
    """whether the font had to show some characters as boxes"""


def styles(algorithms: Sequence[str]) -> Styles:
    cycles: dict[str, Sequence] = {"color": COLOURS, "linestyle": DASHES, "marker": MARKERS}
    return {name: {key: cycle[i % len(cycle)] for key, cycle in cycles.items()} for i, name in enumerate(algorithms)}


def wrap(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, break_on_hyphens=False)


def pages[T](name: str, items: Sequence[T], size: int) -> Iterator[tuple[str, Sequence[T]]]:
    """The items a page at a time, each page with its file name."""
    for start in range(0, len(items), size):
        yield name if len(items) <= size else f"{name}_{start // size + 1}", items[start : start + size]


def sheet(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def legend(figure: Figure, looks: Styles, **override: Any) -> None:
    """Above the panels, which keep their height."""
    if len(looks) > MOST_IN_A_LEGEND:
        figure.suptitle(f"{len(looks):,} algorithms, in the order of the summary table", size=8)
        return
    labels = [wrap(name, 50 if len(looks) < 5 else 40) for name in looks]
    longest = max(len(line) for label in labels for line in label.splitlines())
    columns = max(1, min(len(labels), int(figure.get_figwidth() / (0.6 + 0.065 * longest))))
    handles = [Line2D([], [], markersize=4, **(look | override)) for look in looks.values()]
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, handlelength=2.6)
    panels = figure.get_figheight()
    figure.set_figheight(panels + 0.17 * sum(label.count("\n") + 1 for label in labels) / columns)
    for text in figure.texts:
        if text.get_rotation() == 90:  # the label of the y axes stays beside the panels
            text.set_y(panels / 2 / figure.get_figheight())


def save(name: str, caption: str, figure: Figure) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        figure.savefig(png, format="png", dpi=200)
        figure.set_layout_engine(None)  # laying out is the slow part, and once is enough
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    lacks_glyphs = any("Glyph" in str(warning.message) for warning in said)
    return Picture(name, caption, round(125 * figure.get_figwidth()), png.getvalue(), pdf.getvalue(), lacks_glyphs)
