"""Reads the JSON files of Dopamine's published baselines: each run's mean training return in each iteration."""

import json
from pathlib import Path

import pandas as pd

from ..errors import UsageError
from .envs import GAMES, game_name
from .labels import Labels
from .names import display_name
from .record import Logs, Record, Remarks, Series, checked, within_limit

ITERATION_STEPS = 250_000  # Runner.training_steps in its Atari configurations


def is_dopamine(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1000)
    return start.lstrip().startswith(b"[") and all(key in start for key in (b'"Iteration"', b'"Value"', b'"Agent"'))


def _runs(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """One agent's runs. They follow each other, or else each iteration lists them all in one order."""
    if not rows["Iteration"].is_monotonic_increasing:
        return [run for _, run in rows.groupby((rows["Iteration"].diff() <= 0).cumsum())]
    # Where an iteration lacks a run, nothing says which.
    counts = rows.groupby("Iteration")["Value"].transform("size")
    whole = rows[counts == counts.max()]
    return [run for _, run in whole.groupby(whole.groupby("Iteration").cumcount())]


def read_dopamine(path: Path, labels: Labels, remarks: Remarks) -> list[Record]:
    """A file is named GAME.json or GAME_NETWORK.json."""
    name, network = (path.stem, "") if game_name(path.stem) in GAMES else path.stem.rpartition("_")[::2]
    usual = {"env_id": f"ALE/{GAMES[game_name(name)]}-v5"} if game_name(name) in GAMES else {}
    if not usual and not labels.env_id and "env_id" not in labels.in_path(path):
        raise UsageError(f"{path}: has Dopamine's form, but isn't named for an Atari game; give --env-id or --layout")
    env_id = labels.fill(path, {"algorithm": "", "seed": 0}, usual)["env_id"]
    table = pd.DataFrame(json.loads(within_limit(path).read_bytes())).astype({"Iteration": int, "Value": float})
    remarks.note(
        "Dopamine publishes no seeds, so its runs are numbered from 1 in the order of the file."
        f" An iteration is taken as {ITERATION_STEPS:,} steps, and its mean return as one episode."
    )
    records = []
    for agent, rows in table.groupby("Agent", sort=False):
        for number, run in enumerate(_runs(rows), 1):
            series = checked(Series((run["Iteration"].to_numpy(float) + 1) * ITERATION_STEPS, run["Value"].to_numpy()))
            record = Record(
                source=f"{path}, {agent}, run {number}",
                tool="Dopamine",
                algorithm=display_name(f"{agent} {network if usual else ''}"),
                env_id=env_id,
                seed=number,
                measures={"steps": series.end},
                logs=Logs(series, Series(), {}),
                state="unmarked",
            )
            records.append(record)
    return records
