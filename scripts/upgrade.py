"""Bring stopped runs of format 1 to today's format, so that they resume: `python scripts/upgrade.py DIR`.

DIR is one run's folder, or a folder to search. A search passes over the runs of forks, since a fork of a format-1
script still reads format 1. Finished runs need no upgrade. It is safe to interrupt, and to repeat.
"""

import argparse
import csv
import json
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock
import numpy as np
import torch
import zstandard

if __package__:  # installed, as distrl.scripts.upgrade
    from .study import ROOT, SHIPPED, UsageError, load_script
else:
    from study import ROOT, SHIPPED, UsageError, load_script  # type: ignore[no-redef]

State = dict[str, Any]


def adam_state(learner: State, args: Any) -> State:
    """Format 1 kept the moments in one list, and in a layout that fused Adam would misread today."""
    moments = [moment.contiguous() for moment in learner["moments"]]
    means, squares = moments[: len(moments) // 2], moments[len(moments) // 2 :]
    optimizer = torch.optim.Adam(
        means, args.learning_rate, eps=getattr(args, "adam_eps", 0.01 / args.batch_size), fused=True
    )
    for mean, square in zip(means, squares, strict=True):
        optimizer.state[mean] = {"step": torch.tensor(float(learner["updates"])), "exp_avg": mean, "exp_avg_sq": square}
    return optimizer.state_dict()


def atari_replay(script: ModuleType, args: Any, state: State, folder: Path) -> State:
    """Compresses the frames one by one, and moves all to a ring of --buffer-size, however short the run."""
    old, prioritised = state["replay"], "ranked" in state["replay"]
    replay = (script.PrioritisedReplay if prioritised else script.Replay)(args, state["obs"].numpy())
    old_size = len(old["columns"][0])
    positions = np.arange(max(old["count"] - old_size, 0), old["count"])
    lost = int(positions[0]) if len(positions) and old_size < replay.size else 0  # a larger ring has no place for these
    replay.count, slots = old["count"] - lost, (positions - lost) % replay.size
    for column, saved in zip(replay.columns, old["columns"], strict=False):
        column[slots] = saved.numpy()[positions % old_size]
    if lost:
        replay.kind[:3], replay.history[:3] = replay.NO_STEP, 0  # their stacks began with lost frames
    for name in old["files"]:
        try:
            frames = np.frombuffer(zstandard.decompress((folder / name).read_bytes()), np.uint8).reshape(-1, 84, 84)
        except (zstandard.ZstdError, ValueError, OSError) as error:
            raise UsageError(f"{folder / name} is missing or damaged") from error
        for position, frame in enumerate(frames, int(Path(name).stem) - len(frames)):
            if position >= positions[0]:
                replay.frames[(position - lost) % replay.size] = frame
    if prioritised:
        priorities = old["columns"][4].numpy().ravel()[positions % old_size] * (replay.kind[slots] != replay.NO_STEP)
        for start in range(0, len(slots), 4096):
            replay.tree.set(slots[start : start + 4096], priorities[start : start + 4096])
        replay.ranked, replay.highest = max(old["ranked"] - lost, 0), old["highest"]
    return replay.save(folder)


def metric_rows(path: Path, size: int) -> list[dict[str, float]]:
    if size and not (path.exists() and path.stat().st_size >= size):
        raise UsageError(f"{path} is missing or damaged: it has lost rows since the checkpoint")
    rows = csv.DictReader(path.read_bytes()[:size].decode().splitlines() if size else [])
    return [{tag: float(value) for tag, value in row.items()} | {"step": int(row["step"])} for row in rows]


def upgraded(script: ModuleType, args: Any, state: State, folder: Path) -> State:
    learner, run, episode = state["learner"], state["run"], state["episode"]
    script.seed_all(args.seed)
    torch.set_rng_state(state["torch_rng"])
    start = (episode["start"] if script.ATARI else {"rng": episode["start"]}) | {"globals": script.random_states()}
    layers = {f"{net}.{name}": tensor for net in ("online", "target") for name, tensor in learner[net].items()}
    untried = {name: {"setup": ""} for name in ("fast_pi", "fast_values", "backward")}
    metrics = metric_rows(folder / "metrics.csv", state["sizes"]["metrics"])
    if script.ATARI:
        replay = atari_replay(script, args, state, folder / "checkpoint")
    else:
        replay = state["replay"] | {"growing": 0}
    return {
        "step": run["step"],
        "episodes": run["episodes"],
        "evaluated": 0,
        "recent": [(score, 0.0, 0.0) for score in run["returns"]],
        "metrics": metrics,
        "window": {},
        "notes": {},
        "sizes": {"episodes": state["sizes"]["episodes"], "eval": 0},
        "seconds": state["seconds"],
        "parts": untried | {"agent": layers, "optimizer": adam_state(learner, args)},
        "attributes": {"level": state["level"]},
        "replay": replay,
        "episode": (start, episode["actions"], state["obs"].numpy()),
        "random": (state["rng"], script.random_states()),
        "script_sha256": state["script_sha256"],
    }


def upgrade(folder: Path, forks: bool = True) -> str | None:
    """Says what it did, if there was anything to do. The old checkpoint stands until the new one replaces it."""
    script, checkpoint = load_script(ROOT / "es_c51.py", ()), folder / "checkpoint" / "state.pt"
    try:
        config = script.read_json(folder / "config.json", "format", "script", "algorithm", "args")
        if config["format"] != 1:
            return None
        if not checkpoint.exists():
            return mend_status(script, folder)
        if not forks and config["script"] not in SHIPPED:
            return f"left alone, as {config['script']} is a fork; name this folder once the fork is of today's format"
        with filelock.FileLock(folder / "lock", timeout=2), script.lease(folder / "lease", timeout=40):
            if (state := script.read_tensors(checkpoint))["format"] != 1:
                return None
            if "ale" in state["episode"]["start"]:
                script = load_script(ROOT / ("mwg_atari.py" if "ranked" in state["replay"] else "es_c51_atari.py"), ())
            script.write_tensors(checkpoint, upgraded(script, script.load_args(config["args"]), state, folder))
            for path in checkpoint.parent.glob("*.zst"):
                path.unlink()
    except filelock.Timeout as error:
        raise UsageError(f"another process is training {folder}") from error
    except script.UsageError as error:
        raise UsageError(str(error)) from error
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{checkpoint} is not as a released script wrote it: {error!r}") from error
    return "upgraded"


def mend_status(script: ModuleType, folder: Path) -> str | None:
    """Format 1 marked a finished run as failed if its last line couldn't be printed."""
    if not (folder / "model.pt").exists() or (status := script.read_json(folder / "status.json"))["state"] != "failed":
        return None
    script.write_file(folder / "status.json", json.dumps(status | {"state": "finished", "error": None}).encode())
    return "marked as finished"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("top", metavar="DIR", type=Path)
    top, outcomes = parser.parse_args(argv).top, Counter[str]()
    if not (
        folders := [path.parent for path in sorted(top.rglob("config.json")) if (path.parent / "status.json").exists()]
    ):
        parser.error(f"there is no run in {top}")
    for folder in folders:
        try:
            if outcome := upgrade(folder, forks=folder == top):
                print(f"{folder}: {outcome}", flush=True)
            outcomes["done" if outcome else "current"] += 1
        except (UsageError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
    print(f"{outcomes['current']} of {len(folders)} runs needed nothing")
    return 0 if outcomes.total() == len(folders) else 2


if __name__ == "__main__":
    sys.exit(main())
