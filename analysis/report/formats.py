"""One table as CSV, Markdown, LaTeX and plain text."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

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

    @property
    def numeric(self) -> list[bool]:
        """Which shown columns to align on the right."""
        return [all(re.match(r"[+\-<]?\d|n/a$", cell) for cell in cells) for _, cells in self.shown.items()]

    def rows(self, escape: Callable[[str], str] = one_line) -> list[list[str]]:
        """The header, then the body."""
        return [[escape(cell) for cell in row] for row in (self.shown.columns, *self.shown.to_numpy())]


def _padded(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    rows = table.rows(escape)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.rjust if right else str.ljust for right in table.numeric]
    return [[align(cell, width) for cell, width, align in zip(row, widths, aligns, strict=True)] for row in rows]


def to_csv(table: Table) -> str:
    data = table.data.copy()
    if "steps" in data:
        data["steps"] = data["steps"].astype(float).round().astype("Int64")
    return markup.csv_text(data)


def to_plain(table: Table) -> str:
    return "\n".join("  ".join(row).rstrip() for row in _padded(table, one_line))


def to_markdown(table: Table) -> str:
    header, *body = _padded(table, lambda cell: markup.markdown(one_line(cell)))
    rule = ["-" * (len(cell) - 1) + (":" if right else "-") for cell, right in zip(header, table.numeric, strict=True)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
    return "\n".join([f"**{table.title}.** {markup.markdown(table.caption)}", "", *lines, ""])


def to_latex(table: Table) -> str:
    """A bare tabular to \\input in a float, or a longtable where that wouldn't fit on a page."""
    header, *body = (" & ".join(row) + r" \\" for row in _padded(table, lambda cell: markup.latex(one_line(cell))))
    kind, repeat = ("longtable", r" \endhead") if len(body) > PAGE_ROWS else ("tabular", "")
    columns = "".join("r" if right else "l" for right in table.numeric)
    top = [f"% {table.title}. {table.caption}", rf"\begin{{{kind}}}{{{columns}}}", r"\toprule", header]
    return "\n".join([*top, r"\midrule" + repeat, *body, r"\bottomrule", rf"\end{{{kind}}}", ""])


FORMATS = {"csv": to_csv, "md": to_markdown, "tex": to_latex}
