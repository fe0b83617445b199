"""Reads the events of CleanRL and its forks."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import UsageError, one_line
from .events import Launch, joined, read_launch
from .names import display_name
from .record import DIAGNOSTICS, RETURN_TAG, Logs, Record, checked, finite
from .settings import as_settings

EVAL_TAG = "eval/episodic_return"
TAGS = [RETURN_TAG, EVAL_TAG, *DIAGNOSTICS.values()]
# The settings that don't shape learning.
BOOKKEEPING = re.compile(
    r"env_id|exp_name|run_name|seed|cuda|device|torch_deterministic|track|resume|capture_video|upload_model"
    r"|(wandb|hf|save|checkpoint)_.*|.*_(dir|path)"
)
IDENTITY = ("exp_name", "env_id", "seed")

Args = dict[str, str]


def _args(text: str) -> Args:
    """The settings that tell one run from another."""
    rows = re.findall(r"^\|([^|]+)\|(.*)\|$", text, re.MULTILINE)[2:]  # after the header and its rule
    return {key: value for key, value in rows if key in IDENTITY or not BOOKKEEPING.fullmatch(key)}


def _first_step(launch: Launch) -> float:
    return min((step for step, _ in launch.points[RETURN_TAG]), default=np.inf)


def _continues(args: Args, launch: Launch, earlier_args: Args, earlier: Launch) -> bool:
    """The same settings, or all but the length if the launch begins part of the way through."""
    differing = {key for key, _ in args.items() ^ earlier_args.items()}
    return not differing or (differing == {"total_timesteps"} and _first_step(launch) > _first_step(earlier))


def _named(args: Args) -> str:
    return f"{args.get('exp_name')} on {args.get('env_id')} with seed {args.get('seed')}"


def _record(source: Path, args: Args, launches: dict[Path, Launch]) -> Record:
    parts, total = list(launches.values()), float(args["total_timesteps"])
    last_step = next((launch.last_step for launch in reversed(parts) if launch.last_step), 0)
    # CleanRL marks no end. It logs every 100 steps or every batch, and forks less often.
    finished = total - last_step <= max(total / 100, 100, float(args.get("batch_size", 0)))
    steps = total if finished else last_step
    evaluations = checked(joined(parts, EVAL_TAG))
    if np.array_equal(evaluations.steps, np.arange(len(evaluations.steps))):  # it numbers its one, final evaluation
        evaluations = evaluations._replace(steps=np.full(len(evaluations.steps), steps))
    metrics = finite({tag: joined(parts, tag) for tag in DIAGNOSTICS.values()})
    return Record(
        source=str(source),
        tool="CleanRL",
        algorithm=display_name(args["exp_name"]),
        env_id=one_line(args["env_id"]),
        seed=int(args["seed"]),
        measures={"steps": steps, "seconds": sum(launch.seconds for launch in parts)},
        logs=Logs(checked(joined(parts, RETURN_TAG)), evaluations, metrics),
        state="finished" if finished else "unfinished",
        settings=as_settings({key: value for key, value in args.items() if key not in IDENTITY}),
        parallel=int(args.get("num_envs", 1)),
        reread=partial(_reread, source, list(launches)),
    )


def _reread(source: Path, files: Sequence[Path]) -> Record:
    return read_cleanrl(source, files)[0]


def read_cleanrl(source: Path, files: Sequence[Path]) -> list[Record]:
    """A run for each set of settings in the files. There is none if no file has CleanRL's table of settings."""
    launches = {file: read_launch(file, TAGS, "hyperparameters") for file in files}
    runs: list[tuple[Args, dict[Path, Launch]]] = []
    for file, launch in launches.items():
        if not launch.texts:
            continue
        args, *others = map(_args, launch.texts)
        if other := next((each for each in others if each != args), None):
            raise UsageError(f"{file.name} mixes two runs: {_named(args)}, and {_named(other)}")
        for known, parts in runs:
            if _continues(args, launch, known, next(iter(parts.values()))):
                known |= args
                parts[file] = launch
                break
        else:
            runs.append((args, {file: launch}))
    if len(runs) == 1:
        return [_record(source, runs[0][0], launches)]
    unnamed = [file for file, launch in launches.items() if not launch.texts and launch.points[RETURN_TAG]]
    if runs and unnamed:
        names = " or ".join(_named(args) for args, _ in runs)
        raise UsageError(f"{unnamed[0].name} could belong to {names}; give each run a folder of its own")
    return [_record(next(iter(parts)), args, parts) for args, parts in runs]
