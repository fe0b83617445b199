"""Which files in a folder belong to an earlier report."""

from pathlib import Path

MANIFEST = ".distrl-report"


def owned(folder: Path) -> set[Path]:
    """The files of the report in `folder`, if there is one. An edited manifest can't claim files elsewhere."""
    folder = folder.resolve()
    names = (folder / MANIFEST).read_text().splitlines() if (folder / MANIFEST).is_file() else []
    return {path for name in names if (path := (folder / name).resolve()).is_relative_to(folder) and path.is_file()}
