"""One run's command, and what the sweep records about it under `{log_dir}/sweep/logs`."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, SoftFileLease, Timeout

LEASE_SECONDS = 30  # as in the training scripts


@dataclass(frozen=True)
class Job:
    """Plain data, so that a queued SLURM task needs neither the grid nor torch."""

    name: str
    command: list[str]
    log_dir: Path

    def _file(self, suffix: str) -> Path:
        return self.log_dir / "sweep" / "logs" / f"{self.name}.{suffix}"

    @property
    def prefix(self) -> str:
        """How its folder's name starts."""
        return self.name.partition("@")[0] + "__"

    @property
    def log(self) -> Path:
        return self._file("log")

    @property
    def claim(self) -> Path:
        """Leased by the sweep that runs the job, which covers the seconds before the run has a folder."""
        return self._file("lease")

    @property
    def failure(self) -> Path:
        """Why the last attempt failed: a run that is refused or killed can't say so in its own folder."""
        return self._file("failed")


def lease(path: Path) -> SoftFileLease:
    """Holds between nodes where flock doesn't. A dead holder's lapses: at once on its own machine, later elsewhere."""
    return SoftFileLease(path, lease_duration=LEASE_SECONDS)


def modified(path: Path) -> float:
    """When, or 0 if there is no such file."""
    with suppress(OSError):
        return path.stat().st_mtime
    return 0.0


def is_leased(path: Path) -> bool:
    if not (renewed := modified(path)):
        return False
    try:
        with lease(path).acquire(timeout=0):
            return False
    except OSError:  # held, or not ours to try
        return time.time() - renewed < 2 * LEASE_SECONDS


def is_locked(path: Path) -> bool:
    """Scripts of format 1 hold only this lock."""
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0, fallback_to_soft=False):
            return False
    except OSError as error:
        return isinstance(error, Timeout)
