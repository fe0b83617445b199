"""One run's command, and what the sweep records about it under `{log_dir}/sweep/logs`."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout


@dataclass(frozen=True)
class Job:
    """Plain data, so that a queued SLURM task needs neither the grid nor torch."""

    name: str
    command: list[str]
    log_dir: Path

    def _file(self, suffix: str) -> Path:
        return self.log_dir / "sweep" / "logs" / f"{self.name}.{suffix}"

    @property
    def log(self) -> Path:
        return self._file("log")

    @property
    def claim(self) -> Path:
        """Locked by the sweep that runs the job, which covers the seconds before the run has a folder to lock."""
        return self._file("lock")

    @property
    def failure(self) -> Path:
        """Why the last attempt failed: a run that is refused or killed can't say so in its own folder."""
        return self._file("failed")


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
