"""Work out where each run stands, and show it."""

import json
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

from .grid import Run
from .job import is_locked

STATES = ("finished", "running", "queued", "stopped", "failed", "missing")


@dataclass(frozen=True)
class Status:
    run: Run
    state: str
    step: int
    note: str = ""

    @property
    def due(self) -> bool:
        """Whether `run` and `submit` should start it."""
        return self.state in ("stopped", "failed", "missing")


def read_status(run: Run, queued: Container[str] = ()) -> Status:
    job = run.job
    try:
        folder = run.script.find_run(run.args)
    except run.script.UsageError as error:  # one damaged folder mustn't hide the rest of the study
        return Status(run, "failed", 0, str(error))
    saved: dict[str, Any] = {"state": "running" if folder else "missing", "step": 0}
    if folder and (folder / "status.json").exists():
        saved = json.loads((folder / "status.json").read_bytes())
    state, step = saved["state"], saved["step"]
    if state == "finished":
        return Status(run, state, step)
    if is_locked(job.claim) or (state == "running" and is_locked(folder / "lock")):
        return Status(run, "running", step)
    if job.failure.exists():
        return Status(run, "failed", step, f"{job.failure.read_text(encoding='utf-8')}; log: {job.log}")
    if job.name in queued:
        return Status(run, "queued", step)
    if state == "failed":
        return Status(run, state, step, f"{saved['error']}; see {job.log if job.log.exists() else folder}")
    if state == "running":
        return Status(run, "stopped", step, "killed")
    return Status(run, state, step)


def table(statuses: list[Status]) -> list[str]:
    width = max((len(status.run.job.name) for status in statuses), default=0)
    lines = []
    for status in sorted(statuses, key=lambda status: STATES.index(status.state)):
        total = status.run.args.total_timesteps
        progress = f"{100 * status.step // total:3}%  {status.step:,}/{total:,}"
        lines.append(f"{status.state:8}  {status.run.job.name:{width}}  {progress}  {status.note}".rstrip())
    return lines


def summary(statuses: Iterable[Status]) -> str:
    counts = Counter(status.state for status in statuses)
    return ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
