"""Writes a report's files without touching any other. A manifest says which files a report owns."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import UsageError
from ..read.manifest import MANIFEST, owned


def check_out(out: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise UsageError(f"--out {out}: {nearest} is a file, not a folder")
    ours = owned(out)
    for path in inputs:
        if path.resolve() in ours:
            raise UsageError(f"the input {path} would be replaced; choose another --out")
    for path in (out / name for name in names):
        if (path.exists() or path.is_symlink()) and path.resolve() not in ours:
            raise UsageError(f"{path} isn't from an earlier report and would be replaced; choose another --out")


def publish(out: Path, files: dict[str, bytes]) -> None:
    """Replaces any earlier report whole, so that no stale figure is left."""
    check_out(out, files)
    for path in owned(out):
        path.unlink()
    # The manifest comes first, so that a report cut short by a full disk can still be replaced.
    for name, content in {MANIFEST: "\n".join(files).encode(), **files}.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(content)
