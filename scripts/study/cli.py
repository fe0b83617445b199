"""The command line of sweep.py."""

import argparse
import dataclasses
import fnmatch
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from . import UsageError, slurm
from .grid import PlannedRun, check_envs, find_grid, load_grid, shipped_grids, unknown
from .local import run_here
from .pool import EXIT_STOPPED, say
from .status import Folders, Status, read_status, summary, table


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def build_parser() -> Parser:
    parser = Parser(description="Run a grid of training runs, on this machine or on SLURM.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="list|run|submit|status")

    def command(name: str, purpose: str, action: Callable[[argparse.Namespace, list[PlannedRun]], int]) -> Parser:
        sub = commands.add_parser(name, help=purpose, description=purpose)
        sub.set_defaults(action=action)
        sub.add_argument("grid", type=find_grid, help=f"a TOML file, or one of {', '.join(shipped_grids())}")
        sub.add_argument("--log-dir", type=Path, help="where the runs go (default: runs/GRID)")
        for flag, meaning in ("--env", "env ids"), ("--seed", "seeds"), ("--variant", "variants"):
            sub.add_argument(flag, nargs="+", action="extend", help=f"only these {meaning}; * and ? are wildcards")
        return sub

    command("list", "Print each run's command.", list_runs)
    run = command("run", "Run what is left of the grid on this machine.", run_locally)
    run.add_argument("--jobs", "-j", type=positive, help="runs at a time (default: from cores, GPUs and free memory)")
    submit = command("submit", "Queue what is left of the grid on SLURM.", submit_runs)
    submit.epilog = "Options after -- go to sbatch, as in: submit quick -- --qos=long"
    submit.add_argument("--account", help="the account to charge")
    submit.add_argument("--partition", help="the partition to queue in")
    submit.add_argument("--time", help="a task's time limit, after which it requeues (default: the sbatch script's)")
    submit.add_argument("--mem", help="a task's memory, such as 12G (default: from its runs' replays)")
    submit.add_argument("--cpus", type=positive, help="cores for each run (default: 1, and 2 for Atari)")
    submit.add_argument("--gres", default="gpu:1", help="an Atari task's GPU, or none (default: %(default)s)")
    submit.add_argument("--runs-per-gpu", type=positive, default=1, help="Atari runs in a task (default: 1)")
    submit.add_argument("--throttle", type=positive, help="the most tasks to run at a time")
    submit.add_argument("--max-tasks", type=positive, help="queue only this many tasks now, for a site's submit limit")
    submit.add_argument("--sbatch-script", type=Path, default=slurm.SBATCH_SCRIPT, help="your copy of array.sbatch")
    submit.add_argument("--dry-run", action="store_true", help="print the sbatch commands and change nothing")
    command("status", "Show where each run stands.", show_status)
    task = commands.add_parser("task", description="Carry out one array task. The sbatch script calls this.")
    task.add_argument("manifest", type=Path)
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    split = argv.index("--") if argv[:1] == ["submit"] and "--" in argv else len(argv)
    return build_parser().parse_args(argv[:split], argparse.Namespace(sbatch_options=argv[split + 1 :]))


def narrow(
    runs: list[PlannedRun], kind: str, patterns: list[str] | None, value: Callable[[PlannedRun], str]
) -> list[PlannedRun]:
    if not patterns:
        return runs
    values, wanted = {value(run) for run in runs}, set()
    for pattern in patterns:
        if not (matches := fnmatch.filter(values, pattern)):
            raise unknown(kind, pattern, values)
        wanted.update(matches)
    return [run for run in runs if value(run) in wanted]


def survey(runs: list[PlannedRun], log_dir: Path) -> list[Status]:
    queued, folders = slurm.queued_names(log_dir), Folders(log_dir)
    return [read_status(run, folders, queued) for run in runs]


def find_due(runs: list[PlannedRun], log_dir: Path) -> list[Status]:
    statuses = survey(runs, log_dir)
    if others := summary([status for status in statuses if not status.due]):
        say(f"Not starting: {others}")
    return [status for status in statuses if status.due]


def list_runs(options: argparse.Namespace, runs: list[PlannedRun]) -> int:
    print(*(shlex.join(run.job.command) for run in runs), sep="\n")
    return 0


def show_status(options: argparse.Namespace, runs: list[PlannedRun]) -> int:
    statuses = survey(runs, options.log_dir)
    print(*table(statuses), f"{options.log_dir}: {summary(statuses)}", sep="\n")
    return 0


def run_locally(options: argparse.Namespace, runs: list[PlannedRun]) -> int:
    if not (due := find_due(runs, options.log_dir)):
        return 0
    code = run_here(runs, due, options.jobs)
    statuses = survey(runs, options.log_dir)
    failures = table([status for status in statuses if status.state == "failed"])
    say("\n".join([*failures, f"{options.log_dir}: {summary(statuses)}"]))
    if code == EXIT_STOPPED:
        say("Stopped. The same command continues.")
    return code


def submit_runs(options: argparse.Namespace, runs: list[PlannedRun]) -> int:
    request = slurm.Request(*(getattr(options, field.name) for field in dataclasses.fields(slurm.Request)))
    slurm.check(request, options.log_dir)
    with slurm.submission_lock(options.log_dir, request.dry_run):
        if due := find_due(runs, options.log_dir):
            slurm.submit([status.run for status in due], request, options.grid.stem, options.log_dir)
    return 0


def dispatch(options: argparse.Namespace) -> int:
    if options.command == "task":
        return slurm.run_task(options.manifest)
    options.log_dir = (options.log_dir or Path("runs", options.grid.stem)).expanduser().resolve()
    runs = load_grid(options.grid, options.log_dir)
    runs = narrow(runs, "env", options.env, lambda run: run.args.env_id)
    runs = narrow(runs, "variant", options.variant, lambda run: run.variant)
    runs = narrow(runs, "seed", options.seed, lambda run: str(run.args.seed))
    if options.command != "status":
        check_envs(runs)
    return options.action(options, runs)


def main(argv: list[str] | None = None) -> int:
    try:
        code = dispatch(parse(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # `list | head`; the redirection keeps Python's last flush from failing too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UsageError, OSError, UnicodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return EXIT_STOPPED
