"""Reads what Stable-Baselines3 saves: Monitor's CSV files, EvalCallback's evaluations.npz, and its events."""

import json
import re
import tempfile
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UsageError
from .envs import describe
from .events import joined, read_launch
from .labels import Labels
from .record import LARGEST_FILE, Logs, Record, Remarks, Series, checked, listing, within_limit
from .zoo import ALGOS, env_in_name, in_layout, read_zoo

MONITOR, EVALUATIONS = "monitor.csv", "evaluations.npz"
RUNNING_MEAN, EVAL_MEAN = "rollout/ep_rew_mean", "eval/mean_reward"
EVENT_NAMES = {*ALGOS, "recurrentppo", "maskableppo"}  # each algorithm's default tb_log_name


def _opening(file: Path) -> tuple[dict[str, Any], float]:
    """A monitor's header, and the time at which its first episode ended."""
    with file.open(encoding="utf-8") as lines:
        first, _, episode = (lines.readline(2**16) for _ in range(3))
    if not first.startswith("#"):
        raise ValueError(f"{file.name} doesn't start with Monitor's line of JSON")
    header = json.loads(first[1:])
    return header, header["t_start"] + float(episode.split(",")[2]) if episode.endswith("\n") else np.inf


def is_one_run(monitors: Sequence[Path]) -> bool:
    """A vector's environments are numbered from 0, and are all made before any of them takes a step."""
    if len(monitors) < 2:
        return True
    if {file.name for file in monitors} != {f"{rank}.{MONITOR}" for rank in range(len(monitors))}:
        return False
    headers, first_ends = zip(*map(_opening, monitors), strict=True)
    same_env = len({header.get("env_id") for header in headers}) == 1
    return same_env and max(header["t_start"] for header in headers) <= min(first_ends)


def _monitored(monitors: Sequence[Path]) -> tuple[Series, float]:
    """The episodes over the monitored environments' steps, and the seconds to the last."""
    try:
        from stable_baselines3.common.monitor import load_results  # it brings torch, which takes seconds
    except ImportError as error:
        raise UsageError("Monitor files are read with SB3's own reader: pip install stable-baselines3") from error
    # That reader takes every monitor in a folder, and would take a row that is still being written.
    with tempfile.TemporaryDirectory() as scratch:
        for rank, file in enumerate(monitors):
            rows, newline, _ = within_limit(file).read_bytes().rpartition(b"\n")
            Path(scratch, f"{rank}.{MONITOR}").write_bytes(rows + newline)
        returns, lengths, seconds = load_results(scratch)[["r", "l", "t"]].to_numpy(float).T
    return checked(Series(lengths.cumsum(), returns, lengths)), seconds.max(initial=0)


def _evaluations(file: Path) -> Series:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > LARGEST_FILE:
            raise UsageError(f"{file}: unpacks to more than the limit of {LARGEST_FILE // 2**20:,} MB")
    with np.load(file, allow_pickle=False) as arrays:
        if not {"timesteps", "results"} <= set(arrays):
            raise UsageError(f"{file}: holds the arrays {listing(arrays)}, and isn't SB3's {EVALUATIONS}")
        steps, returns = arrays["timesteps"].astype(float), arrays["results"].astype(float)
        lengths = arrays["ep_lengths"].astype(float).ravel() if "ep_lengths" in arrays else None
    if steps.ndim != 1 or returns.shape[:1] != steps.shape:
        raise ValueError(f"{file.name} has no row of results for each timestep")
    return checked(Series(steps.repeat(returns[:1].size), returns.ravel(), lengths))


def read_sb3(source: Path, monitors: Sequence[Path], npz: Path | None, labels: Labels, remarks: Remarks) -> Record:
    """One run, from its folder or from a single file of it."""
    folder = source if source.is_dir() else source.parent
    zoo = read_zoo(folder)
    found = zoo.labels if zoo else {}
    if not zoo and monitors and (monitored := _opening(monitors[0])[0].get("env_id")) not in (None, "None"):
        found = {"env_id": str(monitored)}
    algorithm, env_id, seed = labels.of_run(source, found, in_layout(folder), remarks)
    episodes, seconds = _monitored(monitors) if monitors else (Series(), np.nan)
    evaluations = _evaluations(npz) if npz else Series()

    # Monitor sits inside AtariWrapper, so it counts the steps of the game and not those of the agent.
    skip = zoo.frame_skip if zoo else 4 if describe(env_id).atari and "NoFrameskip" in env_id else 1
    if skip > 1 and monitors:
        episodes = episodes._replace(steps=np.ceil(episodes.steps / skip))
        remarks.note(f"SB3's Monitor counts Atari's frames. They are taken as {skip} to an agent step.")
    steps, state = max(episodes.end, evaluations.end), "unmarked"
    if zoo:
        # Zoo saves its model after Ctrl-C too. With no model, each environment may be one episode short of the end.
        unlogged = 2 * (episodes if monitors else evaluations).longest_gap * max(len(monitors), 1)
        finished = (steps + unlogged if zoo.reached is None else zoo.reached) >= zoo.total
        steps, state = (max(zoo.total, steps), "finished") if finished else (steps, "unfinished")
    return Record(
        source=str(source),
        tool="SB3",
        algorithm=algorithm,
        env_id=env_id,
        seed=seed,
        measures={"steps": steps, "seconds": seconds},
        logs=Logs(episodes, evaluations, {}),
        state=state,
        parallel=max(len(monitors), 1),
        settings=zoo.settings if zoo else {},
        reread=partial(read_sb3, source, monitors, npz, labels, remarks),
    )


def _events_layout(folder: Path) -> dict[str, Any]:
    """SB3 writes to NAME_NUMBER. Zoo puts that under the id, and with --track under ENV__ALGO__SEED__TIME too."""
    usual: dict[str, Any] = env_in_name(folder.parent.name)
    if match := re.fullmatch(r"(.+)_(\d+)", folder.name):
        usual |= {"number": match[2]} | ({"algorithm": match[1]} if match[1].lower() in EVENT_NAMES else {})
    if tracked := re.search(r"__(\d+)__\d+$", folder.parent.parent.name):
        usual["seed"] = tracked[1]
    return usual


def read_sb3_events(source: Path, files: Sequence[Path], labels: Labels, remarks: Remarks) -> Record:
    launches = [read_launch(file, [RUNNING_MEAN, EVAL_MEAN], "hyperparameters") for file in files]
    starts = [min(steps) for each in launches if (steps := [at[0][0] for at in each.points.values() if at])]
    if not starts:
        raise UsageError(f"foreign: its events have no hyperparameters text, as CleanRL's do, and no {RUNNING_MEAN}")
    if starts != sorted(set(starts)) or any(start < 2 * starts[0] for start in starts[1:]):
        raise UsageError(f"{listing(file.name for file in files)} each start a run; give each a folder of its own")
    folder = (source if source.is_dir() else source.parent).absolute()
    algorithm, env_id, seed = labels.of_run(source, {}, _events_layout(folder), remarks)
    return Record(
        source=str(source),
        tool="SB3 events",
        algorithm=algorithm,
        env_id=env_id,
        seed=seed,
        measures={"steps": launches[-1].last_step, "seconds": sum(launch.seconds for launch in launches)},
        logs=Logs(checked(joined(launches, RUNNING_MEAN)), checked(joined(launches, EVAL_MEAN)), {}),
        state="unmarked",
        notes=("SB3's events hold no episodes: their training return is a mean of the last 100, which lags",),
    )
