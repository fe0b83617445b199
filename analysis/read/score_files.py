"""Reads a CSV file of scores, as a person or a spreadsheet saves it."""

import csv
import io
import math
import re
from pathlib import Path

from ..errors import UsageError, one_line
from .names import display_name
from .record import MEASURES, Record

COLUMNS = ("algorithm", "env_id", "seed", "score")
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null", "inf", "-inf"}

FORMULA = re.compile(r"'*[=+\-@]")

Row = dict[str, str]


class NotScores(UsageError):
    """The file isn't a table of scores at all."""


def from_cell(text: str) -> str:
    return text.removeprefix("'") if FORMULA.match(text) else text


def _heading(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lower()).replace("envid", "env_id")


def _rows(path: Path) -> tuple[dict[int, Row], str]:
    """The rows under the header, by line number, and the separator."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            lines = ([one_line(cell) for cell in cells] for cells in reader)
            headers = (list(map(_heading, cells)) for cells in lines)
            if header := next((cells for cells in headers if set(COLUMNS) <= set(cells)), None):
                body = [(reader.line_num, cells) for cells in lines if any(cells)]
                break
        else:
            raise NotScores(f"{path}: no row names the columns {', '.join(COLUMNS)}")
    except (UnicodeDecodeError, csv.Error) as error:
        raise NotScores(f"{path}: not a UTF-8 CSV file ({error}); save it as CSV UTF-8") from error
    if twice := [name for name in (*COLUMNS, *MEASURES) if header.count(name) > 1]:
        raise UsageError(f"{path}: two columns are named {twice[0]}")
    rows = {}
    for line, cells in body:
        if any(cells[len(header) :]):
            raise UsageError(f"{path}, line {line}: more cells than the header has; quote any cell with {separator!r}")
        if list(map(_heading, cells)) != header:  # files joined end to end repeat their header
            rows[line] = dict(zip(header, cells + [""] * len(header), strict=False))
    return rows, separator


def _number(cell: str, decimal: str) -> float | None:
    """NaN for a missing value, and None for what isn't a number with this decimal mark."""
    cell = cell.replace("\N{MINUS SIGN}", "-").lower()
    if cell in MISSING:
        return math.nan
    thousands = "[ '\N{RIGHT SINGLE QUOTATION MARK}" + ("," if decimal == "." else ".") + "]"
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{decimal}]\d*)?", cell):
        cell = re.sub(thousands, "", cell)
    if not re.fullmatch(rf"[+-]?(\d+[{decimal}]?\d*|[{decimal}]\d+)(e[+-]?\d+)?", cell):
        return None
    return float(cell.replace(",", "."))


def _decimal_mark(path: Path, rows: dict[int, Row], separator: str) -> str:
    """The mark of the first number that reads only one way. 1,234 reads in two."""
    doubt = ""
    for line, row in rows.items():
        for cell in (row.get(key, "") for key in MEASURES):
            point, comma = _number(cell, "."), _number(cell, ",")
            if (point is None) != (comma is None):
                return "." if comma is None else ","
            if point != comma and ("," in cell or ("." in cell and separator == ";")):
                doubt = doubt or f"{path}, line {line}: {cell} could be {point:g} or {comma:g}"
    if doubt:
        raise UsageError(f"{doubt}; save it with commas between cells, decimal points and no thousands marks")
    return "."


def read_score_file(path: Path) -> list[Record]:
    """A run for each row. One with a missing score has no "score" among its measures."""
    rows, separator = _rows(path)
    if not rows:
        raise NotScores(f"{path}: no rows under the header")
    decimal = _decimal_mark(path, rows, separator)
    runs = []
    for line, row in rows.items():
        source = f"{path}, line {line}"
        numbers = {key: _number(row.get(key, ""), decimal) for key in MEASURES}
        if blank := [key for key in COLUMNS[:3] if not row[key]]:
            raise UsageError(f"{source}: {blank[0]} is empty")
        if not (seed := re.fullmatch(r"([+-]?\d+)([.,]0{1,2})?", row["seed"])):
            raise UsageError(f"{source}: the seed {row['seed']!r} isn't a whole number")
        if bad := [key for key, number in numbers.items() if number is None]:
            raise UsageError(f"{source}: {bad[0]} {row[bad[0]]!r} isn't a number with the decimal mark {decimal!r}")
        measures = {key: number for key, number in numbers.items() if number is not None and math.isfinite(number)}
        runs.append(
            Record(source, display_name(from_cell(row["algorithm"])), from_cell(row["env_id"]), int(seed[1]), measures)
        )
    return runs
