"""What an environment's id says: its game, its suite and its time limit."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import pandas as pd
from ale_py.roms import get_all_rom_ids

from ..errors import one_line

CLASSIC = {"Acrobot", "CartPole", "MountainCar", "MountainCarContinuous", "Pendulum"}
# Keyed by the id without its game.
PROTOCOLS = {
    "-v0": "Atari stochastic (v0)",
    "-v4": "Atari random skip (v4)",
    "NoFrameskip-v4": "Atari deterministic (NoFrameskip-v4)",
    "NoFrameskip-v0": "Atari sticky (NoFrameskip-v0)",
    "ALE/-v5": "Atari sticky (ALE v5)",
    "": "Atari (protocol unknown)",
}
DOPAMINE_PROTOCOLS = {PROTOCOLS["NoFrameskip-v0"], PROTOCOLS["ALE/-v5"]}
GAMES = {rom.replace("_", ""): rom.title().replace("_", "") for rom in get_all_rom_ids()}
ATARI_ID = re.compile(r"(?:[\w.]+:)?(ALE[/-])?([\w ]+?)((?:-ram)?(?:NoFrameskip|Deterministic)?-v[0345])?", re.I)
ATARI_FRAMES = 108_000  # at which every id ends a game


class Env(NamedTuple):
    """Sorts with Atari last, and with a game's variants next to each other."""

    atari: bool
    game: str
    variant: int
    group: str
    id: str


def task_name(env_id: str, env_kwargs: dict[str, Any] | None = None, max_episode_steps: int | None = None) -> str:
    """The id, with the options that make it another task: FrozenLake-v1 (is_slippery=false)."""
    options = (env_kwargs or {}) | ({"max_episode_steps": max_episode_steps} if max_episode_steps else {})
    shown = [f"{key}={json.dumps(options[key], sort_keys=True, ensure_ascii=False)}" for key in sorted(options)]
    return one_line(f"{env_id} ({', '.join(shown)})" if shown else env_id)


def game_name(text: str) -> str:
    return re.sub("[_ ]", "", text).lower()


@cache
def describe(task: str) -> Env:
    env_id, bracket, options = task.partition(" (")
    match = ATARI_ID.fullmatch(env_id)
    if not match or game_name(match[2]) not in (GAMES if match[3] else human_scores()):
        name = env_id.rpartition(":")[2].rpartition("-v")[0]
        group = "Classic control" if name in CLASSIC else "MinAtar" if name.startswith("MinAtar/") else "Other"
        return Env(False, env_id, 0, group, task)
    key = "ALE/" * bool(match[1]) + (match[3] or "")
    group = PROTOCOLS.get(key, f"Atari ({key.lstrip('-')})") + bracket + options
    return Env(True, game_name(match[2]), [*PROTOCOLS, key].index(key), group, task)


def time_limit(task: str) -> float:
    """The most steps that an episode can take, as far as the id says."""
    if given := re.search(r"[( ]max_episode_steps=(\d+)", task):
        return int(given[1])
    if describe(task).atari:
        return ATARI_FRAMES
    spec = gymnasium.registry.get(describe(task).game)
    return (spec and spec.max_episode_steps) or float("inf")


def read_data(name: str) -> pd.DataFrame:
    """A table of published figures, with any game spelled as `describe` spells it."""
    table = pd.read_csv(Path(__file__).parents[1] / "data" / f"{name}.csv")
    return table.assign(game=table["game"].map(game_name)) if "game" in table else table


@cache
def human_scores() -> dict[str, tuple[float, float]]:
    """Each game's random and human score."""
    return {game: (random, human) for game, random, human in read_data("atari_human_random").itertuples(index=False)}
