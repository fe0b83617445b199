"""Reads one of our run folders (docs/runs.md), from its JSON and CSV files."""

import io
import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import UsageError, one_line
from .envs import describe, task_name
from .events import event_files, last_step_of
from .names import display_name
from .record import RETURN_TAG, Logs, Record, Series, checked, finite, within_limit
from .settings import as_settings, parsed

FORMAT = 2
FILES = ("config.json", "status.json", "episodes.csv", "eval.csv", "metrics.csv")
LARGEST_JSON = 2**24
DIVERGED = re.compile(r"\b(nan|inf)\b|finite|diverge", re.IGNORECASE)
EVALUATION = ("eval_epsilon", "eval_max_steps")


def _mentions(path: Path, *keys: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(LARGEST_JSON)
    return all(f'"{key}"'.encode() in start for key in keys)


def is_ours(folder: Path) -> bool:
    """Any one sign is enough, so that a damaged folder or a later format isn't taken for another tool's."""
    config, status = folder / "config.json", folder / "status.json"
    named = re.fullmatch(r".+__.+__\d+__\d+", folder.name) and config.exists() and status.exists()
    return bool(named) or _mentions(config, "script_sha256") or _mentions(status, "state", "step", "seconds")


def _json(path: Path, *keys: str) -> dict[str, Any]:
    try:
        content = json.loads(within_limit(path, LARGEST_JSON).read_bytes())
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error
    if lacking := [key for key in keys if not isinstance(content, dict) or key not in content]:
        raise ValueError(f"{path.name} has no {lacking[0]}")
    return content


def _columns(path: Path, finished: bool, *needed: str) -> dict[str, np.ndarray]:
    """A run that is under way, or was killed, may have written part of a row."""
    rows, _, cut_short = within_limit(path).read_bytes().rpartition(b"\n")
    if cut_short and finished:
        raise ValueError(f"{path.name} is cut short")
    if not rows:
        return dict.fromkeys(needed, np.empty(0))
    try:
        table = pd.read_csv(io.BytesIO(rows), dtype=float, index_col=False)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error
    if lacking := [name for name in needed if name not in table]:
        raise ValueError(f"{path.name} has no column {lacking[0]}")
    return dict(zip(table.columns, table.to_numpy().T, strict=True))


def _episodes(path: Path, finished: bool) -> Series:
    columns = _columns(path, finished, "step", "return")
    return checked(Series(columns["step"], columns["return"], columns.get("length"), columns.get("cut_off")))


def _check_whole(folder: Path, episodes: Series, status: dict[str, Any]) -> None:
    """Format 2 counts its episodes. In format 1, the events have each of them too."""
    rows = len(episodes.steps)
    if "episodes" in status:
        if rows < status["episodes"]:
            raise ValueError(f"episodes.csv is cut short: it has {rows:,} of {status['episodes']:,} episodes")
        if rows > status["episodes"]:
            raise ValueError(f"episodes.csv has {rows:,} episodes, and the run played {status['episodes']:,}")
    elif (files := event_files(folder)) and (last := last_step_of(files[-1], RETURN_TAG)) > episodes.end:
        raise ValueError(f"episodes.csv is cut short: it ends at step {episodes.end:,.0f}, and the events at {last:,}")


def _implied(algorithm: str, env_id: str) -> dict[str, Any]:
    """What a script did where it had no flag for it."""
    atari = describe(env_id).atari
    implied = {"env_kwargs": {}, "max_episode_steps": 0, "init_from": None}
    if algorithm == "MWG":
        recipe = {"double_q": True, "priorities": True, "reward_transform": "sqrt", "protocol": "dopamine"}
    elif algorithm in ("ES-C51", "QL-C51"):
        recipe = {"double_q": False, "priorities": False, "reward_transform": "sign" if atari else "none"}
        recipe |= {"n_step": 1, "protocol": "dqn"}
    else:
        recipe = {}
    return implied | {key: value for key, value in recipe.items() if atari or key != "protocol"}


def read_ours(folder: Path) -> Record:
    config = _json(folder / "config.json", "format")
    if config["format"] > FORMAT:
        raise UsageError(f"format {config['format']} is newer than this version reads ({FORMAT}); upgrade distrl")
    status, args = _json(folder / "status.json", "state", "step", "seconds"), config["args"]
    state, notes = "unfinished", [one_line(str(note)) for note in status.get("notes", [])]
    if status["state"] == "finished":
        state = "finished"
    elif status["state"] == "failed":
        failure = one_line(f"failed at step {status['step']:,}: {status['error']}")
        if not DIVERGED.search(failure):
            raise UsageError(failure)
        state, notes = "diverged", [failure]

    finished = state == "finished"
    episodes, evaluations, metrics = _episodes(folder / "episodes.csv", finished), Series(), {}
    if finished:
        _check_whole(folder, episodes, status)
    if (folder / "eval.csv").exists():
        evaluations = _episodes(folder / "eval.csv", finished)
    if (folder / "metrics.csv").exists():
        columns = _columns(folder / "metrics.csv", finished, "step")
        logged = checked(Series(columns["step"], columns.pop("step")))
        if finished and len(logged.steps) > 1 and status["step"] - logged.end > 3 * np.diff(logged.steps).max():
            notes.append(f"metrics.csv is cut short: it ends at step {logged.end:,.0f}, so it isn't used")
        else:
            metrics = finite({tag: Series(logged.steps, values) for tag, values in columns.items()})

    learning = _implied(config["algorithm"], str(args["env_id"])) | config["learning"]
    learning |= {"script_algorithm": config["algorithm"], "extra_timesteps": args.get("extra_timesteps", 0)}
    return Record(
        source=str(folder),
        tool="distrl",
        algorithm=display_name(str(args["exp_name"])),
        env_id=task_name(str(args["env_id"]), parsed(learning["env_kwargs"]), learning["max_episode_steps"]),
        seed=int(args["seed"]),
        # While a run goes on, its episodes can be ahead of its status.
        measures={"steps": max(float(status["step"]), episodes.end), "seconds": float(status["seconds"])},
        logs=Logs(episodes, evaluations, metrics),
        state=state,
        settings=as_settings(learning),
        details=as_settings({key: args[key] for key in EVALUATION if key in args and len(evaluations.steps)}),
        defaults=as_settings(config.get("defaults", {})),
        script=str(config.get("script", "")),
        code=str(config["script_sha256"]),
        notes=tuple(notes),
        reread=partial(read_ours, folder),
    )
