"""Run jobs side by side and stop them with checkpoints. Serves both `run` and a SLURM task."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import SoftFileLease, Timeout

from . import ROOT
from .job import Job, lease

EXIT_REFUSED, EXIT_STOPPED = 2, 75
STOP_SIGNALS = {each for each in signal.Signals if re.fullmatch("SIG(TERM|INT|HUP|QUIT|USR.|XCPU|BREAK)", each.name)}
# A script that is still importing has no handlers yet, so these signals kill it, with nothing lost.
STOP_CODES = (EXIT_STOPPED, *(-number for number in STOP_SIGNALS))
POLL_SECONDS = 0.1
RETRY_SECONDS = 15  # between launches of a run that a process outside any sweep holds
WAITING = "waiting, as another process has it"


@dataclass
class Turn:
    """A job's place in the queue."""

    job: Job
    claim: SoftFileLease  # one object throughout, since a dead node's lease lapses only for one that has watched it
    not_before: float = 0.0
    announced: bool = False


def old_checkpoints(job: Job) -> Iterator[Path]:
    """The job's folders that a released script of ours left stopped in format 1."""
    script = Path(job.command[1])
    if script.parent == ROOT and "\nFORMAT = 1 " not in script.read_text(encoding="utf-8"):
        for checkpoint in job.log_dir.glob(f"{job.prefix}*/checkpoint"):
            with suppress(OSError, ValueError, KeyError, TypeError):  # the script names a damaged one
                if json.loads(checkpoint.with_name("config.json").read_bytes())["format"] == 1:
                    yield checkpoint.parent


def launch(job: Job, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    job.failure.unlink(missing_ok=True)
    with job.log.open("a", encoding="utf-8") as log:
        for folder in old_checkpoints(job):
            subprocess.run([sys.executable, ROOT / "scripts" / "upgrade.py", folder], stdout=log, stderr=log)
        print(f"[{time.strftime('%F %T')}] {shlex.join(job.command)}", file=log, flush=True)
        environment = os.environ | {"PYTHONUNBUFFERED": "1"} | environment
        return subprocess.Popen(job.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)


def last_line(job: Job) -> str:
    return job.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1]


def record_failure(job: Job, code: int) -> None:
    if code < 0:
        reason = f"killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        reason = f"exit code {code}: {last_line(job)[:500]}"
    job.failure.write_text(reason, encoding="utf-8")


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """Yield a list that collects the stop signals, which meanwhile interrupt nothing."""
    received: list[int] = []
    with ExitStack() as handlers:
        for number in STOP_SIGNALS:
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                previous = signal.signal(number, lambda number, _: received.append(number))
                handlers.callback(signal.signal, number, previous)
        yield received


def run_jobs(
    jobs: Iterable[Job],
    slots: list[dict[str, str]],
    report: Callable[[Job, str], None],
    on_poll: Callable[[list[Job]], None] = lambda running: None,
    restarts: int = 0,
) -> int:
    """Run the jobs, one at a time in each slot (its environment variables), and return an exit code.

    A job that a signal kills is started again, at most `restarts` times. One that exits with an error never is. One
    that another process holds waits at the back of the queue, so code 0 means that every run has finished.
    """
    waiting, kills, outcomes = deque(Turn(job, lease(job.claim)) for job in jobs), Counter[str](), set()
    active: dict[int, tuple[Turn, subprocess.Popen[bytes]]] = {}

    def wait(turn: Turn, seconds: float) -> None:
        if not turn.announced:
            report(turn.job, WAITING)
        turn.not_before, turn.announced = time.monotonic() + seconds, True
        waiting.append(turn)

    def start(turn: Turn, slot: int) -> None:
        if time.monotonic() < turn.not_before:
            return waiting.append(turn)
        try:
            turn.claim.acquire(timeout=0)
        except Timeout:
            return wait(turn, POLL_SECONDS)
        active[slot] = turn, launch(turn.job, slots[slot])

    def end(turn: Turn, process: subprocess.Popen[bytes], stopping: bool) -> None:
        job, code = turn.job, process.wait()
        with ExitStack() as stack:
            stack.callback(turn.claim.release)
            if code == 0:
                outcome = "finished"
            elif stopping or code in STOP_CODES:
                outcome = "stopped"
            elif code == EXIT_REFUSED and "another process is training" in last_line(job):
                return wait(turn, RETRY_SECONDS)
            elif code < 0 and kills[job.name] < restarts:
                outcome = "killed, restarting"
                kills[job.name] += 1
                waiting.appendleft(turn)
            else:
                outcome = "failed"
                record_failure(job, code)
        outcomes.add(outcome)
        report(job, outcome)

    with stop_signals() as received:
        try:
            while (waiting or active) and not received:
                for slot in range(len(slots)):
                    if slot in active and active[slot][1].poll() is not None:
                        end(*active.pop(slot), stopping=bool(received))
                    if slot not in active and waiting and not received:
                        start(waiting.popleft(), slot)
                on_poll([turn.job for turn, _ in active.values()])
                time.sleep(POLL_SECONDS)
        finally:  # also after an error of our own, so that no run is left behind
            for _, process in active.values():
                process.terminate()
            for turn, process in active.values():
                end(turn, process, stopping=True)
    if waiting or "stopped" in outcomes:
        return EXIT_STOPPED
    return int("failed" in outcomes)


def say(line: str, write: Callable[..., None] = print) -> None:
    """Runs outlive a closed terminal or pipe."""
    try:
        write(line, file=sys.stderr)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
