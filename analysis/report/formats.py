"""One table as CSV, Markdown, LaTeX and plain text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from tabulate import tabulate

from ..errors import one_line
from . import markup

PAGE_ROWS = 40


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    data: pd.DataFrame
    """in full precision, for the CSV file"""
    shown: pd.DataFrame
    """as text, for people"""

    @cached_property
    def numeric(self) -> list[bool]:
        """Which shown columns to align on the right."""
        return [all(re.match(r"[+\-<]?\d|n/a$", cell) for cell in set(cells)) for _, cells in self.shown.items()]

    def rows(self, escape: Callable[[str], str] = str) -> list[list[str]]:
        """The header, then the body."""
        rows = [list(self.shown.columns), *self.shown.to_numpy().tolist()]
        escaped = {cell: escape(one_line(cell)) for cell in {cell for row in rows for cell in row}}
        return [[escaped[cell] for cell in row] for row in rows]


def _tabulated(table: Table, style: str, escape: Callable[[str], str]) -> str:
    header, *body = table.rows(escape)
    aligns = ["right" if right else "left" for right in table.numeric]
    return tabulate(body, header, style, disable_numparse=True, colalign=aligns)


def to_csv(table: Table) -> str:
    counts = [name for name in ("steps", "from_step", "to_step") if name in table.data]
    return markup.csv_text(table.data.assign(**{name: table.data[name].map(_whole).astype(object) for name in counts}))


def _whole(count: float) -> str:
    return "" if pd.isna(count) else f"{count:.0f}"


def to_plain(table: Table) -> str:
    return _tabulated(table, "plain", str)


def to_markdown(table: Table) -> str:
    return f"**{table.title}.** {markup.markdown(table.caption)}\n\n{_tabulated(table, 'pipe', markup.markdown)}\n"


def to_latex(table: Table) -> str:
    """A bare tabular to \\input in a float, or a longtable where that wouldn't fit on a page."""
    kind, repeat = ("longtable", r" \endhead") if len(table.shown) > PAGE_ROWS else ("tabular", "")
    # tabulate's booktabs style does its own escaping, which lets some of a user's text through.
    latex = _tabulated(table, "latex_raw", markup.latex).replace("{tabular}", f"{{{kind}}}")
    for rule in (r"\toprule", r"\midrule" + repeat, r"\bottomrule"):
        latex = latex.replace(r"\hline", rule, 1)
    return f"% {table.title}. {table.caption}\n{latex}\n"


FORMATS = {"csv": to_csv, "md": to_markdown, "tex": to_latex}
