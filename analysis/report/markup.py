"""Users' text, made to stay text wherever it is written."""

import re

import pandas as pd

from ..errors import one_line
from ..read.sheet import FORMULA

LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as options of the row break before it.
    "[": "{[}",
    "*": "{*}",
}


def latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def to_cell(text: str) -> str:
    """An apostrophe stops a spreadsheet from running a CSV cell as a formula."""
    return "'" + text if FORMULA.match(text) else text


def csv_text(table: pd.DataFrame) -> str:
    """The table as CSV, with every heading and cell on one line and safe to open in a spreadsheet."""

    def safe(cell: object) -> object:
        return to_cell(one_line(cell)) if isinstance(cell, str) else cell

    return table.map(safe).rename(columns=safe).to_csv(index=False, lineterminator="\n")


def short_count(count: float) -> str:
    """500000 as 500k, and 1e7 as 10M."""
    scale, suffix = (1e6, "M") if count >= 1e6 else (1e3, "k") if count >= 1e3 else (1, "")
    return f"{count / scale:g}{suffix}"
