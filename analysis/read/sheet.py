"""A CSV file as a person or a spreadsheet saves it."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import UsageError, one_line
from .record import listing, within_limit

FORMULA = re.compile(r"'*[=+\-@]")  # a cell that starts so is written with an apostrophe before it
MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null", "inf", "-inf"}
TITLE_LINES = 100  # the most that may come before the header
SPARE_CELLS = 2  # that a row may have, empty, after the header's last


def _heading(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", one_line(cell).lower()).replace("envid", "env_id")


def _to_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """NaN for what isn't a number with this decimal mark."""
    thousands = "[ '\N{RIGHT SINGLE QUOTATION MARK}" + ("," if decimal == "." else ".") + "]"
    in_groups = cells.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{decimal}]\d*)?")
    cells = cells.mask(in_groups, cells.str.replace(thousands, "", regex=True))
    if decimal == ",":
        cells = cells.str.translate(str.maketrans(",.", ".,"))
    return cells.where(pd.to_numeric(cells, errors="coerce").notna()).astype(float)  # astype keeps every digit


class Sheet:
    """The cells under the header as text, indexed by line. Columns are named in lower case, or for their `aliases`."""

    def __init__(
        self, path: Path, aliases: Mapping[str, Iterable[str]], is_header: Callable[[set[str]], bool], wanted: str
    ) -> None:
        self.path = within_limit(path)
        try:
            above, self.separator, self.headings = self._find_header(aliases, is_header, wanted)
            rows = pd.read_csv(
                path,
                sep=self.separator,
                encoding="utf-8-sig",
                skiprows=above,
                names=range(len(self.headings) + SPARE_CELLS),
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                compression=None,
            )
        except (UnicodeDecodeError, csv.Error) as error:
            raise UsageError(f"{path}: not a UTF-8 CSV file ({error}); save it as CSV UTF-8") from error
        except pd.errors.ParserError as error:
            line = re.search(r"fields in line (\d+)", str(error))
            raise self._too_wide(int(line[1])) if line else UsageError(f"{path}: a quote is never closed") from error
        rows.index += above + 1
        filled = rows != ""
        if (spilt := filled.iloc[:, len(self.headings) :].any(axis=1)).any():
            raise self._too_wide(spilt.idxmax())
        # Files that were joined end to end repeat their header.
        rows = rows[filled.any(axis=1) & (rows != rows.iloc[0]).any(axis=1)].iloc[:, : len(self.headings)]
        if rows.empty:
            raise UsageError(f"{path}: no rows under the header")
        self.cells = rows.set_axis(self._names(self.headings, aliases), axis=1)

    @staticmethod
    def _names(headings: list[str], aliases: Mapping[str, Iterable[str]]) -> list[str]:
        """An alias counts only where the name itself is missing, and no other alias competes."""
        names = list(map(_heading, headings))
        for name, others in aliases.items():
            if name not in names and len(found := set(others) & set(names)) == 1:
                names = [name if each in found else each for each in names]
        return names

    def _find_header(
        self, aliases: Mapping[str, Iterable[str]], is_header: Callable[[set[str]], bool], wanted: str
    ) -> tuple[int, str, list[str]]:
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, TITLE_LINES))
        for separator in ",;\t|":
            for above, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True)):
                if is_header(set(self._names(cells, aliases))):
                    return above, separator, list(map(one_line, cells))
        first = next((line for line in lines if line.strip()), "")
        begins = f"it begins with {listing(re.split('[,;|]', one_line(first)[:200]))}" if first else "it is empty"
        raise UsageError(f"{self.path}: foreign: no row names the columns {wanted}; {begins}")

    def _too_wide(self, line: object) -> UsageError:
        return self.error(line, f"more cells than the header has; quote any cell with {self.separator!r}")

    def error(self, line: object, cause: str) -> UsageError:
        return UsageError(f"{self.path}, line {line}: {cause}")

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def _column(self, name: str) -> pd.Series:
        if list(self.cells).count(name) > 1:
            raise UsageError(f"{self.path}: two columns are named {name}")
        return self.cells[name]

    def text(self, name: str, required: bool = True) -> pd.Series:
        """A column that isn't required may be empty, or absent."""
        cells = self._column(name) if name in self else pd.Series("", self.cells.index)
        clean = {cell: one_line(cell) for cell in cells.unique()}
        cells = cells.map({raw: cell.removeprefix("'") if FORMULA.match(cell) else cell for raw, cell in clean.items()})
        if required and (cells == "").any():
            raise self.error((cells == "").idxmax(), f"{name} is empty")
        return cells

    def whole_numbers(self, name: str) -> pd.Series:
        cells = self.text(name)
        matches = {cell: re.fullmatch(r"([+-]?\d{1,30})([.,]0{1,2})?", cell) for cell in cells.unique()}
        if bad := [cell for cell, match in matches.items() if not match]:
            raise self.error((cells == bad[0]).idxmax(), f"the {name} {bad[0]!r} isn't a whole number")
        return cells.map({cell: int(match[1]) for cell, match in matches.items() if match})

    def numbers(self, names: Iterable[str]) -> pd.DataFrame:
        """Those of the columns that the file has, with NaN where a value is missing."""
        raw = pd.DataFrame({name: self._column(name) for name in names if name in self})
        try:
            # Most files have plain numbers. Between semicolons, though, 1.234 may mean a thousand.
            numbers = self._spelled_numbers(raw) if self.separator == ";" else raw.astype(float)
        except ValueError:
            numbers = self._spelled_numbers(raw)
        return numbers.where(np.isfinite(numbers))

    def _spelled_numbers(self, names: Iterable[str]) -> pd.DataFrame:
        columns = {name: self.text(name, required=False) for name in names}
        spelled = pd.Series(pd.concat(columns.values()).unique())
        cells = spelled.str.replace("\N{MINUS SIGN}", "-").str.lower().set_axis(spelled)
        missing = cells[cells.isin(MISSING)]
        cells = cells.drop(missing.index)

        def place(cell: str) -> tuple[object, str]:
            return next(((column == cell).idxmax(), name) for name, column in columns.items() if (column == cell).any())

        # The decimal mark is that of the first number which reads in only one way. 1,234 reads in two.
        decimal, values = ".", _to_numbers(cells, ".")
        if self.separator == ";" or cells.str.contains(",").any():
            with_comma = _to_numbers(cells, ",")
            if (one_way := values.isna() != with_comma.isna()).any():
                if np.isnan(values[one_way.idxmax()]):
                    decimal, values = ",", with_comma
            elif (doubtful := values.notna() & (values != with_comma)).any():
                cell = str(doubtful.idxmax())
                cause = f"{cell} could be {values[cell]:g} or {with_comma[cell]:g}"
                advice = "save it with commas between cells, decimal points and no thousands marks"
                raise self.error(place(cell)[0], f"{cause}; {advice}")
        if values.isna().any():
            line, name = place(cell := str(values.isna().idxmax()))
            raise self.error(line, f"{name} {cell!r} isn't a number with the decimal mark {decimal!r}")
        return pd.DataFrame({name: column.map(values) for name, column in columns.items()}, dtype=float)
