"""Pages with a panel for each environment."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..read.envs import describe
from .style import PAGE_HEIGHT, WIDTH, pages, sheet, wrap


def env_rows(env_ids: Sequence[str]) -> list[list[str]]:
    """Rows of panels, with a game's variants side by side in one row."""
    games = [list(ids) for _, ids in groupby(sorted(env_ids, key=describe), lambda env_id: describe(env_id).game)]
    widest = max(map(len, games))
    columns = max(widest, 2 if len(env_ids) == 4 else 4 if widest == 2 or len(env_ids) > 15 else 3)
    rows: list[list[str]] = [[]]
    for variants in games:
        if len(rows[-1]) + len(variants) > columns:
            rows.append([])
        rows[-1] += variants
    return rows


def env_sheets(name: str, env_ids: Sequence[str], draw: Callable[[Axes, str], None]) -> Iterator[tuple[str, Figure]]:
    """Pages with a panel for each environment."""
    rows = env_rows(env_ids)
    columns = max(map(len, rows))
    width, height = {1: (4.5, 2.7), 2: (WIDTH, 2.4), 3: (WIDTH, 2.2)}.get(columns, (WIDTH, 1.4))
    for page_name, page in pages(name, rows, int(PAGE_HEIGHT / height)):
        figure = sheet(width, height * len(page) + 0.35)
        grid = figure.add_gridspec(len(page), columns)
        for i, row in enumerate(page):
            for j, env_id in enumerate(row):
                axes = figure.add_subplot(grid[i, j])
                # A long title leans over its own tick labels, and not over the edge of the page.
                side: Any = "right" if len(env_id) > 88 // columns else "center"
                axes.set_title(wrap(env_id, 108 // columns), loc=side, size=7 if columns > 3 else 8, y=1)
                axes.locator_params(nbins=4 if columns > 2 else 6, min_n_ticks=3)
                draw(axes, env_id)
        yield page_name, figure
