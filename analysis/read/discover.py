"""Finds every run under the paths that the user named, and hands each to the reader of its format."""

import os
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml
from google.protobuf.message import DecodeError
from tqdm import tqdm

from ..errors import UsageError
from . import ours, sb3
from .cleanrl import read_cleanrl
from .dopamine import is_dopamine, read_dopamine
from .events import EVENTS, event_files
from .foreign import kind_of
from .labels import Labels
from .manifest import owned
from .record import Record, Remarks
from .score_files import read_csv

PATIENCE = 3.0  # seconds of work before its progress is shown
DAMAGE = (OSError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, EOFError)
LIBRARY_DAMAGE = (DecodeError, zipfile.BadZipFile, zlib.error, yaml.YAMLError)


def progress(label: str, unit: str, items: Sequence) -> tqdm:
    """A bar on a terminal, and an occasional line in a log."""
    in_a_log = {"mininterval": 10, "bar_format": "{desc}: {n:,} of {total:,} {unit}s\n"}
    return tqdm(items, label, unit=unit, delay=PATIENCE, leave=False, **({} if sys.stderr.isatty() else in_a_log))


@contextmanager
def naming_damage(source: object) -> Iterator[None]:
    """Whatever a reader trips over in a file becomes one line."""
    try:
        yield
    except KeyError as error:
        raise UsageError(f"{source}: damaged: {error} is missing") from error
    except (*DAMAGE, *LIBRARY_DAMAGE) as error:
        raise UsageError(f"{source}: damaged: {error}") from error


def _sb3_files(folder: Path, files: Sequence[str]) -> tuple[list[Path], Path | None]:
    monitors = [folder / name for name in files if name.endswith(sb3.MONITOR)]
    return monitors, folder / sb3.EVALUATIONS if sb3.EVALUATIONS in files else None


def _is_result(path: Path) -> bool:
    suffix = path.suffix.lower()
    return path.is_file() and (suffix in (".csv", ".tsv") or (suffix == ".json" and is_dopamine(path)))


def _in_folder(folder: Path, files: list[str], labels: Labels) -> list[Path]:
    """The folder itself if it is one run, and the files in it that hold results of their own."""
    monitors, npz = _sb3_files(folder, files)
    taken: list[str] = []
    if ours.is_ours(folder):
        found, taken = [folder], [*ours.FILES, "calibration.csv"]
    elif monitors or npz:
        taken = [file.name for file in monitors] + ["progress.csv"]
        apart = len(monitors) > 1 and (any(map(labels.in_name, monitors)) or not sb3.is_one_run(monitors))
        found = [*monitors, *filter(None, [npz])] if apart else [folder]
    else:
        found = [folder] if any(name.startswith(EVENTS) for name in files) else []
    return found + [folder / name for name in files if name not in taken and _is_result(folder / name)]


def _search(root: Path, seen: set[Path], labels: Labels, remarks: Remarks) -> Iterator[Path]:
    """Run folders and result files, each once, however many links or arguments lead to them."""

    def unreadable(error: OSError) -> None:
        remarks.left_out.append((error.filename, f"unreadable: {error.strerror}"))

    before, example = len(remarks.left_out), ""
    empty = root.resolve() not in seen
    for parent, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(parent)
        if folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = sorted(name for name in files if not name.startswith("."))
        if report := owned(folder):
            remarks.note(f"The report in {folder} isn't read as input. To read its scores.csv, name that file.")
        seen |= report
        with remarks.leaving_out(folder), naming_damage(folder):
            for path in _in_folder(folder, files, labels):
                if path == folder or path.resolve() not in seen:
                    seen.add(path.resolve())
                    empty = False
                    yield path
            if empty and not example and not report:
                example = next((f" {name} is {kind}." for name in files if (kind := kind_of(folder / name))), "")
    if empty and len(remarks.left_out) == before:
        remarks.note(f"{root} adds no runs.{example}")


def _read_events(source: Path, files: list[Path], labels: Labels, remarks: Remarks) -> list[Record]:
    return read_cleanrl(source, files) or [sb3.read_sb3_events(source, files, labels, remarks)]


def _read_folder(folder: Path, labels: Labels, remarks: Remarks) -> list[Record]:
    if ours.is_ours(folder):
        return [ours.read_ours(folder)]
    monitors, npz = _sb3_files(folder, sorted(os.listdir(folder)))
    if monitors or npz:
        return [sb3.read_sb3(folder, monitors, npz, labels, remarks)]
    return _read_events(folder, event_files(folder), labels, remarks)


def _read_file(path: Path, labels: Labels, remarks: Remarks) -> list[Record]:
    if path.name.endswith(sb3.MONITOR):
        return [sb3.read_sb3(path, [path], None, labels, remarks)]
    if path.suffix.lower() == ".npz":
        return [sb3.read_sb3(path, [], path, labels, remarks)]
    if path.name.startswith(EVENTS):
        return _read_events(path, [path], labels, remarks)
    if path.name in ours.FILES and ours.is_ours(path.parent):
        raise UsageError(f"{path}: is one file of a run; name its folder")
    if is_dopamine(path):
        return read_dopamine(path, labels, remarks)
    if kind := kind_of(path):
        raise UsageError(f"{path}: is {kind}")
    return read_csv(path, labels)


def discover(paths: Sequence[Path], labels: Labels, remarks: Remarks) -> Iterator[Record]:
    """One run at a time. A fault in a file that was named is an error, and any other leaves that source out."""
    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"{missing[0]} doesn't exist")
    if special := [path for path in paths if not path.is_dir() and not path.is_file()]:
        raise UsageError(f"{special[0]} is a pipe or a device; save its content to a file")
    named = {path.resolve(): path for path in paths if path.is_file()}
    for path in named.values():
        with naming_damage(path):
            records = _read_file(path, labels, remarks)
        yield from records
    seen = set(named)
    found = [path for root in paths if root.is_dir() for path in _search(root, seen, labels, remarks)]
    for path in progress("Reading", "run", found):
        records = []
        with remarks.leaving_out(path), naming_damage(path):
            records = (_read_folder if path.is_dir() else _read_file)(path, labels, remarks)
        yield from records
