"""Finds and reads every run under the paths that the user named."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import UsageError
from .folders import is_run, read_folder
from .manifest import owned
from .record import Record, Unusable
from .score_files import NotScores, read_score_file

LeftOut = list[tuple[str, str]]  # (source, reason)


def _search(root: Path, seen: set[Path], left_out: LeftOut, notes: list[str]) -> Iterator[Path]:
    """Run folders and CSV files, each once, however many links or arguments lead to them."""

    def unreadable(error: OSError) -> None:
        left_out.append((error.filename, f"unreadable: {error.strerror}"))

    for parent, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(parent)
        if folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if is_run(folder):
            files = [name for name in files if name not in ("episodes.csv", "metrics.csv")]
            yield folder
        if report := owned(folder):
            notes.append(f"The report in {folder} isn't read as input. To read its scores.csv, name that file.")
        seen |= report
        for path in (folder / name for name in sorted(files) if name.lower().endswith((".csv", ".tsv"))):
            if path.resolve() not in seen:
                seen.add(path.resolve())
                yield path


def discover(paths: Sequence[Path], left_out: LeftOut, notes: list[str]) -> list[Record]:
    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"{missing[0]} doesn't exist")
    named = {path.resolve(): path for path in paths if not path.is_dir()}
    runs = [run for path in named.values() for run in read_score_file(path)]
    seen = set(named)
    for root in (path for path in paths if path.is_dir()):
        before = len(runs) + len(left_out)
        for path in _search(root, seen, left_out, notes):
            try:
                runs += [read_folder(path)] if path.is_dir() else read_score_file(path)
            except (Unusable, NotScores) as error:
                left_out.append((str(path), str(error).removeprefix(f"{path}: ")))
        if len(runs) + len(left_out) == before:
            notes.append(f"{root} adds no runs.")
    return runs
