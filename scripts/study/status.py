"""Work out where each run stands, and show it."""

import functools
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .grid import PlannedRun
from .job import is_leased, is_locked, modified

STATES = ("finished", "running", "queued", "stopped", "failed", "missing")


@dataclass(frozen=True)
class Status:
    run: PlannedRun
    state: str
    step: int = 0
    recent_return: float | None = None
    note: str = ""
    older_script: bool = False

    @property
    def due(self) -> bool:
        """Whether `run` and `submit` should start it."""
        return self.state in ("stopped", "failed", "missing")


class Folders:
    """The run folders, listed once and sorted by name and settings, so that a grid takes time in proportion."""

    def __init__(self, log_dir: Path) -> None:
        self.by_prefix: dict[str, list[Path]] = defaultdict(list)
        for config in log_dir.glob("*/config.json"):
            self.by_prefix[config.parent.name.rpartition("__")[0] + "__"].append(config.parent)
        self.by_settings = functools.cache(self._by_settings)

    def _by_settings(self, prefix: str) -> dict[tuple[str, ...] | None, dict[str, list[Path]]]:
        """For each set of stored flags, the folders by their values. Those that can't be read are under None."""
        found: dict[tuple[str, ...] | None, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for folder in self.by_prefix[prefix]:
            try:
                learning = json.loads((folder / "config.json").read_bytes())["learning"]
                found[tuple(learning)][comparable(learning.values())].append(folder)
            except (OSError, ValueError, KeyError, TypeError):
                found[None][comparable([])].append(folder)
        return found

    def find(self, run: PlannedRun) -> Path | None:
        """The script has the last word. This only spares it the folders that can't match."""
        if not self.by_prefix[run.job.prefix]:
            return None
        if run.script.FORMAT == 1:
            return run.script.find_run(run.args)
        wanted, folders = run.script.learning_settings(run.args), []
        for names, by_values in self.by_settings(run.job.prefix).items():
            folders += by_values.get(comparable(wanted.get(name) for name in names or ()), [])
        return run.script.find_run(run.args, folders)


def comparable(values: Iterable[Any]) -> str:
    """The same for 1 and 1.0, and for tables in any order."""
    return json.dumps(json.loads(json.dumps(list(values)), parse_int=float), sort_keys=True)


@functools.cache
def sha256(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def read_status(run: PlannedRun, folders: Folders, queued: Container[str] = ()) -> Status:
    job = run.job
    try:
        folder = folders.find(run)
        saved: dict[str, Any] = {"step": 0} | (run.script.read_status(folder) if folder else {"state": "missing"})
    except run.script.UsageError as error:  # one damaged folder mustn't hide the rest of the study
        return Status(run, "failed", note=str(error))
    state, status = (
        saved["state"],
        functools.partial(Status, run, step=saved["step"], recent_return=saved.get("return")),
    )
    if folder and state == "finished" and saved["step"] >= run.length:
        trained_by = json.loads((folder / "config.json").read_bytes()).get("script_sha256")
        return status(state, older_script=trained_by != sha256(job.command[1]))
    if is_leased(job.claim) or (folder and (is_leased(folder / "lease") or is_locked(folder / "lock"))):
        return status("running")
    if (failed := modified(job.failure)) and not (folder and modified(folder / "status.json") > failed):
        return status("failed", note=f"{job.failure.read_text(encoding='utf-8')}; log: {job.log}")
    if job.name in queued:
        return status("queued")
    if state == "failed":
        return status(state, note=f"{saved['error']}; see {job.log if job.log.exists() else folder}")
    return status(state if state == "missing" else "stopped", note="killed" if state == "running" else "")


def table(statuses: list[Status]) -> list[str]:
    width = max((len(status.run.job.name) for status in statuses), default=0)
    lines = []
    for status in sorted(statuses, key=lambda status: STATES.index(status.state)):
        progress = f"{100 * status.step // status.run.length:3}%  {status.step:,}/{status.run.length:,}"
        score = "" if status.recent_return is None else f"return {round(status.recent_return, 2):,g}"
        cells = f"{status.state:8}", f"{status.run.job.name:{width}}", progress, score, status.note
        lines.append("  ".join(filter(None, cells)))
    return lines


def summary(statuses: list[Status]) -> str:
    counts, older = Counter(status.state for status in statuses), sum(status.older_script for status in statuses)
    notes = {"finished": f" ({older} by an older version of the script)" if older else ""}
    return ", ".join(f"{counts[state]} {state}{notes.get(state, '')}" for state in STATES if counts[state])
