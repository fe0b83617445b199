"""What an environment's id says: its game and its Atari protocol."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from ale_py.roms import get_all_rom_ids

CLASSIC = {"Acrobot", "CartPole", "MountainCar", "MountainCarContinuous", "Pendulum"}
# Keyed by the id without its game.
PROTOCOLS = {
    "-v0": "Atari stochastic (v0)",
    "-v4": "Atari random skip (v4)",
    "NoFrameskip-v4": "Atari deterministic (NoFrameskip-v4)",
    "NoFrameskip-v0": "Atari sticky (NoFrameskip-v0)",
    "ALE/-v5": "Atari sticky (ALE v5)",
}
DOPAMINE_PROTOCOLS = {PROTOCOLS["NoFrameskip-v0"], PROTOCOLS["ALE/-v5"]}
GAMES = {rom.replace("_", "") for rom in get_all_rom_ids()}


class Env(NamedTuple):
    """Sorts with Atari last, and with a game's variants next to each other."""

    atari: bool
    game: str
    variant: int
    group: str
    id: str


@cache
def describe(env_id: str) -> Env:
    match = re.fullmatch(r"(ALE/)?(\w+?)((?:NoFrameskip|Deterministic)?-v\d)", env_id)
    if not match or match[2].lower() not in GAMES:
        return Env(False, env_id, 0, "Classic control" if match and match[2] in CLASSIC else "Other", env_id)
    key = (match[1] or "") + match[3]
    group = PROTOCOLS.get(key, f"Atari ({key.lstrip('-')})")
    return Env(True, match[2].lower(), [*PROTOCOLS, key].index(key), group, env_id)


def read_data(name: str) -> pd.DataFrame:
    """A table of published figures, with any game spelled as `describe` spells it."""
    table = pd.read_csv(Path(__file__).parents[1] / "data" / f"{name}.csv")
    return table.assign(game=table["game"].str.replace("_", "")) if "game" in table else table


def human_normalised(scores: pd.DataFrame) -> pd.Series:
    """0 is random play and 1 is human. NaN where no human score is known."""
    reference = read_data("atari_human_random").set_index("game")
    games = scores["env_id"].map(lambda env_id: describe(env_id).game if describe(env_id).atari else "")
    random, human = games.map(reference["random"]), games.map(reference["human"])
    return (scores["score"] - random) / (human - random)
