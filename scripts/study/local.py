"""`run`: share this machine's cores, GPUs and memory among the runs, and show their progress."""

import itertools
import os
import sys
import time

import psutil
from tqdm import tqdm

from .grid import PlannedRun
from .job import Job
from .pool import WAITING, run_jobs, say
from .status import Folders, Status, read_status

RUNS_PER_GPU = 4
REFRESH_SECONDS = 2


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def visible_gpus() -> list[str]:
    """The values of CUDA_VISIBLE_DEVICES that each pick one of our GPUs."""
    import torch  # here, because a SLURM task and --help have no other reason to wait for it

    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def default_jobs(runs: list[PlannedRun], cores: int, gpus: int, free_bytes: int) -> int:
    limits = [cores, free_bytes // max(run.memory_bytes(gpus > 0 and run.args.cuda) for run in runs)]
    if gpus:
        limits.append(gpus * RUNS_PER_GPU)
    return max(1, min(limits))


class Progress:
    """A bar over the steps of all the runs, on a terminal, and a line for each run that ends."""

    def __init__(self, due: list[Status]) -> None:
        self.runs = {status.run.job.name: status.run for status in due}
        self.steps = {status.run.job.name: status.step for status in due}
        self.ended = 0
        self.refreshed = time.monotonic()
        total = sum(run.length for run in self.runs.values())
        self.bar = tqdm(
            total=total, initial=sum(self.steps.values()), unit="step", unit_scale=True, smoothing=0, disable=None
        )

    def read(self, jobs: list[Job]) -> None:
        if jobs and not self.bar.disable:
            folders = Folders(jobs[0].log_dir)
            for job in jobs:
                step = read_status(self.runs[job.name], folders).step
                self.bar.update(step - self.steps[job.name])
                self.steps[job.name] = step

    def on_poll(self, running: list[Job]) -> None:
        if time.monotonic() - self.refreshed > REFRESH_SECONDS:
            self.refreshed = time.monotonic()
            self.read(running)
            self.bar.set_postfix_str(f"{len(running)} running")

    def report(self, job: Job, outcome: str) -> None:
        self.read([job])
        self.ended += outcome != WAITING
        say(f"[{self.ended}/{len(self.runs)}] {outcome}: {job.name}", tqdm.write)


def run_here(runs: list[PlannedRun], due: list[Status], jobs: int | None) -> int:
    cores = count_cores()
    gpus = visible_gpus() if any(run.args.cuda for run in runs) else []
    # Sized by all the runs, not by those that are left, so a resumed run keeps its thread count and its rounding.
    jobs = min(len(runs), jobs or default_jobs(runs, cores, len(gpus), psutil.virtual_memory().available))
    # Left alone, each Atari run would take all the cores.
    slots = [{"OMP_NUM_THREADS": str(max(1, cores // jobs))} for _ in range(jobs)]
    for slot, gpu in zip(slots, itertools.cycle(gpus)):
        slot["CUDA_VISIBLE_DEVICES"] = gpu
    todo = [status.run.job for status in due]
    logs = todo[0].log.parent
    logs.mkdir(parents=True, exist_ok=True)  # a folder that can't be made is refused before any progress shows
    say(f"Running {len(todo)}, {min(jobs, len(todo))} at a time; logs: {logs}")
    progress = Progress(due)
    with progress.bar:
        return run_jobs(todo, slots, progress.report, progress.on_poll)
