"""`submit`: turn runs into SLURM job arrays, find those still in the queue, and carry out one array task."""

import hashlib
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from . import ROOT, UsageError
from .grid import PlannedRun
from .job import Job, lease
from .pool import run_jobs

SBATCH_SCRIPT = ROOT / "scripts" / "array.sbatch"
DEFAULT_ARRAY_LIMIT = 1001  # SLURM's own default, for a dry run on a machine without it
RESTARTS = 2  # of a killed run within one task; a run that is always killed has probably outgrown --mem

RIVALS = {  # the options that sbatch refuses beside one of ours, or that ask for the same thing
    "mem": r"--mem-per-[cg]pu",
    "cpus-per-task": r"--cpus-per-gpu",
    "gres": r"--gpus|-G|--gres[= ]\S*gpu",
}


@dataclass(frozen=True)
class Request:
    """The options of `submit`."""

    account: str | None
    partition: str | None
    time: str | None
    mem: str | None
    cpus: int | None
    gres: str
    runs_per_gpu: int
    throttle: int | None
    max_tasks: int | None
    sbatch_script: Path
    sbatch_options: list[str]
    dry_run: bool

    def overrides(self, name: str) -> bool:
        """Whether the user asks for this resource in a way of their own: after `--`, or in the sbatch script."""
        directives = re.findall(r"^#SBATCH\s+([^#\n]*)", self.sbatch_script.read_text(encoding="utf-8"), re.MULTILINE)
        return bool(re.search(rf"(^|\s)({RIVALS[name]})", " ".join([*self.sbatch_options, *directives])))


@dataclass(frozen=True)
class Array:
    tasks: list[list[Job]]
    resources: dict[str, object]


def call(*command: str) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        full = re.search("MaxSubmit|GrpSubmit|submit limit|job queue full|temporarily unable to accept", done.stderr)
        advice = ". If the site limits queued jobs, submit in parts with --max-tasks N, and repeat as they end"
        raise UsageError(f"{command[0]} failed: {'; '.join(done.stderr.strip().splitlines())}{advice if full else ''}")
    sys.stderr.write(done.stderr)  # sites put their warnings here
    return done.stdout


def jobs_folder(log_dir: Path) -> Path:
    return log_dir / "sweep" / "slurm"


def queued_names(log_dir: Path) -> set[str]:
    """The names of the runs that belong to a waiting or running task."""
    tasks = {
        f"{path.stem}_{index}": task
        for path in jobs_folder(log_dir).glob("*.job")
        for index, task in enumerate(json.loads(path.read_bytes())["tasks"])
    }
    if not tasks or not shutil.which("squeue"):  # without SLURM, the folder was copied from a cluster
        return set()
    listed = call("squeue", "--me", "--all", "--array", "--noheader", "--format=%F_%K").split()
    return {name for task_id in listed for name in tasks.get(task_id, ())}


def array_limit(dry_run: bool) -> int:
    try:
        config = call("scontrol", "show", "config")
    except (UsageError, FileNotFoundError):
        if not dry_run:
            raise
        print(f"SLURM doesn't answer here, so this assumes arrays of up to {DEFAULT_ARRAY_LIMIT}", file=sys.stderr)
        return DEFAULT_ARRAY_LIMIT
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    limit = min(map(int, limits), default=DEFAULT_ARRAY_LIMIT)
    if limit == 0:
        raise UsageError("this cluster allows no job arrays (MaxArraySize is 0)")
    return limit


def chunks[T](items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def plan_arrays(runs: list[PlannedRun], request: Request, limit: int) -> Iterator[Array]:
    """An array's tasks all get the same resources, so classic control, Atari on CPUs and Atari on GPUs go apart."""
    kinds: dict[tuple[bool, bool], list[PlannedRun]] = {}
    granted, room = request.gres != "none" or request.overrides("gres"), request.max_tasks or len(runs)
    for run in runs:
        kinds.setdefault((run.script.ATARI, run.args.cuda and granted), []).append(run)
    for (atari, gpu), alike in sorted(kinds.items()):
        together = min(request.runs_per_gpu, len(alike)) if gpu else 1
        cpus = request.cpus or max(run.args.threads or (2 if atari else 1) for run in alike)
        resources: dict[str, object] = {
            "cpus-per-task": cpus * together,
            "mem": request.mem or f"{math.ceil(together * max(run.memory_bytes(gpu) for run in alike) / 2**30)}G",
            "gres": request.gres if gpu else None,
        }
        resources = {name: value for name, value in resources.items() if not request.overrides(name)}
        # A node may show GPUs that weren't granted.
        jobs = [
            replace(run.job, command=run.job.command + ["--no-cuda"] * (run.args.cuda and not gpu)) for run in alike
        ]
        tasks = chunks(jobs, together)[:room]
        room -= len(tasks)
        yield from (Array(part, resources) for part in chunks(tasks, limit))


def sbatch_command(array: Array, request: Request, name: str, manifest: Path, after: str | None) -> list[str]:
    options = {
        "job-name": name,
        "array": f"0-{len(array.tasks) - 1}" + (f"%{request.throttle}" if request.throttle else ""),
        "output": str(manifest.parent).replace("%", "%%") + "/%A_%a.out",
        "account": request.account,
        "partition": request.partition,
        "time": request.time,
        # SLURM throttles each array by itself, so the throttle holds overall only if they take turns.
        "dependency": f"afterany:{after}" if after and request.throttle else None,
        **array.resources,
    }
    words = [f"--{key}={value}" for key, value in options.items() if value is not None]
    task = [sys.executable, str(ROOT / "scripts" / "sweep.py"), "task", str(manifest)]
    return ["sbatch", "--parsable", *words, *request.sbatch_options, str(request.sbatch_script.absolute()), *task]


def check(request: Request, log_dir: Path) -> None:
    if not request.dry_run and not shutil.which("sbatch"):
        raise UsageError("sbatch isn't on PATH; `submit` needs SLURM, and `run` uses this machine")
    if not request.sbatch_script.is_file():
        raise UsageError(f"no such sbatch script: {request.sbatch_script}")
    if "\\" in str(log_dir):
        raise UsageError(f"SLURM can't write its output under a path with a backslash: {log_dir}")


def submission_lock(log_dir: Path, dry_run: bool) -> AbstractContextManager[object]:
    """Make a second `submit` wait until it can see the first one's jobs."""
    if dry_run:
        return nullcontext()
    jobs_folder(log_dir).mkdir(parents=True, exist_ok=True)
    return lease(jobs_folder(log_dir) / "lease")


def submit(runs: list[PlannedRun], request: Request, name: str, log_dir: Path) -> None:
    job_id, arrays = None, list(plan_arrays(runs, request, array_limit(request.dry_run)))
    for array in arrays:
        # The tasks read their commands from this file, not from the grid. Named by its content, it never changes.
        tasks = [{job.name: job.command for job in task} for task in array.tasks]
        text = json.dumps({"log_dir": str(log_dir), "tasks": tasks})
        manifest = jobs_folder(log_dir) / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
        command = sbatch_command(array, request, name, manifest, job_id)
        if request.dry_run:
            print(shlex.join(command))
            job_id = "PREVIOUS_ARRAY"
            continue
        draft = manifest.with_suffix(".draft")
        draft.write_text(text)
        draft.replace(manifest)
        job_id = call(*command).split()[-1].split(";")[0]
        manifest.with_name(f"{job_id}.job").write_text(text)
        jobs = [job for task in array.tasks for job in task]
        for job in jobs:
            job.failure.unlink(missing_ok=True)
        print(f"Submitted job {job_id}: runs {len(jobs)}, tasks {len(tasks)}", flush=True)
    if left := len(runs) - sum(len(task) for array in arrays for task in array.tasks):
        print(f"{left} runs are left for a later submit", file=sys.stderr)


def run_task(manifest: Path) -> int:
    if "SLURM_ARRAY_TASK_ID" not in os.environ:
        raise UsageError("`task` runs only inside a job array; use `submit`")
    saved = json.loads(manifest.read_bytes())
    commands = saved["tasks"][int(os.environ["SLURM_ARRAY_TASK_ID"])]
    jobs = [Job(name, command, Path(saved["log_dir"])) for name, command in commands.items()]
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)):  # a requeue isn't for a run that crashed beside the others
        jobs = [job for job in jobs if not job.failure.exists()]

    def report(job: Job, outcome: str) -> None:
        print(f"{outcome}: {job.name}; log: {job.log}", flush=True)

    return run_jobs(jobs, [{} for _ in jobs], report, restarts=RESTARTS)
