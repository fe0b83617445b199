"""Run jobs side by side and stop them with checkpoints. Serves both `run` and a SLURM task."""

import os
import shlex
import signal
import subprocess
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from filelock import FileLock, Timeout

from .job import Job

EXIT_STOPPED = 75
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
# A script that is still importing has no handlers yet, so these signals kill it, with nothing lost.
STOP_CODES = (EXIT_STOPPED, *(-number for number in STOP_SIGNALS))
POLL_SECONDS = 0.1


@dataclass
class Attempt:
    job: Job
    process: subprocess.Popen[bytes]
    claim: FileLock


def launch(job: Job, environment: dict[str, str]) -> Attempt | None:
    """Start the job, unless another sweep has it."""
    job.log.parent.mkdir(parents=True, exist_ok=True)
    claim = FileLock(job.claim)
    try:
        claim.acquire(timeout=0.2)  # long enough to outwait a `status` that is probing the lock
    except Timeout:
        return None
    job.failure.unlink(missing_ok=True)
    with job.log.open("a", encoding="utf-8") as log:
        print(f"[{time.strftime('%F %T')}] {shlex.join(job.command)}", file=log, flush=True)
        environment = os.environ | {"PYTHONUNBUFFERED": "1"} | environment
        process = subprocess.Popen(job.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
    return Attempt(job, process, claim)


def record_failure(job: Job, code: int) -> None:
    if code < 0:
        reason = f"killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        last_line = job.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1]
        reason = f"exit code {code}: {last_line[:200]}"
    job.failure.write_text(reason, encoding="utf-8")


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """Yield a list that collects the stop signals, which meanwhile interrupt nothing."""
    received: list[int] = []
    with ExitStack() as handlers:
        for number in STOP_SIGNALS:
            previous = signal.signal(number, lambda number, _: received.append(number))
            handlers.callback(signal.signal, number, previous)
        yield received


def run_jobs(
    jobs: Iterable[Job],
    slots: list[dict[str, str]],
    on_end: Callable[[Job, str], None],
    on_poll: Callable[[list[Job]], None] = lambda running: None,
    restarts: int = 0,
) -> int:
    """Run the jobs, one at a time in each slot (its environment variables), and return an exit code.

    A job that a signal kills is started again, at most `restarts` times. One that exits with an error never is.
    """
    waiting, kills, outcomes = deque(jobs), Counter[str](), set()
    active: dict[int, Attempt] = {}

    def end(attempt: Attempt, stopping: bool) -> None:
        job, code = attempt.job, attempt.process.wait()
        if code == 0:
            outcome = "finished"
        elif stopping or code in STOP_CODES:
            outcome = "stopped"
        elif code < 0 and kills[job.name] < restarts:
            outcome = "killed, restarting"
            kills[job.name] += 1
            waiting.appendleft(job)
        else:
            outcome = "failed"
            record_failure(job, code)
        attempt.claim.release()
        outcomes.add(outcome)
        on_end(job, outcome)

    with stop_signals() as received:
        try:
            while (waiting or active) and not received:
                for slot, environment in enumerate(slots):
                    if slot in active and active[slot].process.poll() is not None:
                        end(active.pop(slot), stopping=bool(received))
                    if slot not in active and waiting and not received:
                        job = waiting.popleft()
                        if attempt := launch(job, environment):
                            active[slot] = attempt
                        else:
                            on_end(job, "running elsewhere")
                on_poll([attempt.job for attempt in active.values()])
                time.sleep(POLL_SECONDS)
        finally:  # also after an error of our own, so that no run is left behind
            for attempt in active.values():
                attempt.process.terminate()
            for attempt in active.values():
                end(attempt, stopping=True)
    if waiting or "stopped" in outcomes:
        return EXIT_STOPPED
    return int("failed" in outcomes)
