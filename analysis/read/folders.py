"""Reads a run folder: ours (docs/runs.md) from its JSON and CSV files, and CleanRL's from its events."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
from google.protobuf.message import DecodeError

from ..errors import one_line
from .events import read_events
from .names import display_name
from .record import DIAGNOSTICS, RETURN_TAG, Record, Series, Unusable

FORMAT = 1
EVENTS = "events.out.tfevents.*"
# The settings of CleanRL and its forks that don't shape learning.
BOOKKEEPING = re.compile(
    r"env_id|exp_name|run_name|seed|cuda|device|torch_deterministic|track|resume|capture_video|upload_model"
    r"|(wandb|hf|save|checkpoint)_.*|.*_(dir|path)"
)


def is_ours(folder: Path) -> bool:
    """Any one sign is enough, so that a damaged folder or a later format isn't taken for CleanRL's."""
    config = folder / "config.json"
    if (folder / "status.json").exists() or (folder / "episodes.csv").exists():
        return True
    return config.is_file() and b'"script_sha256"' in config.read_bytes()


def is_run(folder: Path) -> bool:
    return any(folder.glob(EVENTS)) or is_ours(folder)


def read_folder(folder: Path) -> Record:
    try:
        run = _read_ours(folder) if is_ours(folder) else _read_cleanrl(folder)
    except KeyError as error:
        raise Unusable(f"damaged: {error} is missing") from error
    except (OSError, ValueError, TypeError, DecodeError) as error:
        raise Unusable(f"damaged: {error}") from error
    steps, returns = run.series["score"]
    if not len(returns):
        raise Unusable("empty: no finished episode")
    if not np.isfinite([steps, returns]).all():
        raise Unusable("damaged: an episode has no finite return")
    if (np.diff(steps) < 0).any():
        raise Unusable("damaged: the episodes' steps go backwards")
    return run


def _json(path: Path) -> dict:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error


def _log(path: Path, columns: dict[str, str], finished: bool) -> dict[str, Series]:
    """The columns that the file has, by their new names."""
    rows, _, cut_short = path.read_bytes().rpartition(b"\n")
    if cut_short and finished:
        raise ValueError(f"{path.name} is cut short")
    if not rows:
        return {}
    try:
        table = pd.read_csv(io.BytesIO(rows), dtype=float)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error
    steps = table["step"].to_numpy(copy=True)
    return {name: Series(steps, table[key].to_numpy(copy=True)) for name, key in columns.items() if key in table}


def _finite(series: dict[str, Series]) -> dict[str, Series]:
    return {
        key: Series(s.steps[keep], s.values[keep]) for key, s in series.items() if (keep := np.isfinite(s.values)).any()
    }


def _read_ours(folder: Path) -> Record:
    config = _json(folder / "config.json")
    if config["format"] > FORMAT:
        raise Unusable(f"format {config['format']} is newer than this version reads ({FORMAT}); upgrade distrl")
    status, args = _json(folder / "status.json"), config["args"]
    if status["state"] == "failed":
        raise Unusable(f"failed at step {status['step']:,}: {status['error']}")
    finished = status["state"] == "finished"
    series = {"score": Series(np.empty(0), np.empty(0))} | _log(folder / "episodes.csv", {"score": "return"}, finished)
    if (folder / "metrics.csv").exists():
        series |= _finite(_log(folder / "metrics.csv", DIAGNOSTICS, finished))
    # While a run goes on, its episodes can be ahead of its status.
    steps = max(float(status["step"]), series["score"].steps.max(initial=0))
    return Record(
        source=str(folder),
        algorithm=display_name(str(args["exp_name"])),
        env_id=one_line(str(args["env_id"])),
        seed=int(args["seed"]),
        measures={"steps": steps, "seconds": float(status["seconds"])},
        series=series,
        settings={key: str(value) for key, value in {"algorithm": config["algorithm"], **config["learning"]}.items()},
        code=str(config["script_sha256"]),
        finished=finished,
    )


def _read_cleanrl(folder: Path) -> Record:
    log = read_events(sorted(folder.glob(EVENTS)), [RETURN_TAG, *DIAGNOSTICS.values()], "hyperparameters")
    if not log.text:
        raise Unusable("not a CleanRL run: its events have no hyperparameters text")
    args = dict(re.findall(r"^\|([^|]+)\|(.*)\|$", log.text, re.MULTILINE)[2:])  # after the header and its rule
    total = float(args["total_timesteps"])
    # CleanRL marks no end. It logs every 100 steps or every batch, and forks less often.
    finished = total - log.last_step <= max(total / 100, 100, float(args.get("batch_size", 0)))
    return Record(
        source=str(folder),
        algorithm=display_name(args["exp_name"]),
        env_id=one_line(args["env_id"]),
        seed=int(args["seed"]),
        measures={"steps": total if finished else log.last_step, "seconds": log.seconds},
        series={"score": log.scalars[RETURN_TAG]}
        | _finite({key: log.scalars[tag] for key, tag in DIAGNOSTICS.items()}),
        settings={key: value for key, value in args.items() if not BOOKKEEPING.fullmatch(key)},
        finished=finished,
    )
