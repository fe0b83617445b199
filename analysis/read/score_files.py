"""Reads a CSV file with a row for each run, or for each episode."""

import math
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import UsageError
from .labels import FLAGS, Labels
from .names import UNSET, display_name, without_settings
from .record import MEASURES, Logs, Record, Series, Settings, grouped
from .settings import RESERVED, plain
from .sheet import Sheet

KEYS = list(FLAGS)
ALIASES = {
    "algorithm": ["algo", "agent", "exp_name"],
    "env_id": ["env", "environment", "game"],
    "score": ["return", "episodic_return", "episode_return", "episode_reward", "reward"],
    "step": ["timestep", "timesteps", "global_step", "env_step", "env_steps"],
}
WANTED = "algorithm, env_id, seed and score, or step and return"


def _is_header(names: set[str]) -> bool:
    return "score" in names and bool(names & {*KEYS, "step"})


def _keys(sheet: Sheet, labels: Labels) -> pd.DataFrame:
    """Each row's algorithm, environment and seed."""
    found = {key: sheet.whole_numbers(key) if key == "seed" else sheet.text(key) for key in KEYS if key in sheet}
    try:
        keys = labels.fill(sheet.path, found)
    except UsageError as error:
        raise UsageError(str(error).replace(": nothing gives", ": foreign: no column gives")) from error
    table = pd.DataFrame(keys | ({} if "seed" in found else {"seed": int(keys["seed"])}), sheet.cells.index)[KEYS]
    return table.assign(algorithm=table["algorithm"].map({n: display_name(n) for n in table["algorithm"].unique()}))


def _crowded(keys: pd.DataFrame, scores: pd.Series) -> tuple | None:
    """A run with many different scores, unless they look like a few runs that were done again."""
    counts = scores.groupby([keys[key] for key in KEYS], sort=False).nunique()
    return counts.idxmax() if counts.max() > 2 or (counts > 1).mean() > 0.5 else None


def _settings(sheet: Sheet, names: pd.Series) -> tuple[dict[str, pd.Series], set[str]]:
    """The columns of settings that a report's scores.csv has, and those of them that its algorithms' names show."""
    others = {heading: name for heading, name in zip(sheet.headings, sheet.cells, strict=True) if name not in RESERVED}
    others |= {name: name for name in others.values()}
    telling = {key: others[key] for name in names.unique() for key in without_settings(name, others)[1]}
    shown = {name: name for name in others.values() if name and name not in telling.values() and "scored" in sheet}
    return {key: sheet.text(name, required=False) for key, name in (telling | shown).items()}, set(telling)


def _setting(cell: str, separator: str) -> bool | int | float | str:
    """Where commas don't part the cells, one may be a decimal mark."""
    number = plain(cell.replace(",", "."))
    return number if separator != "," and not isinstance(number, str) else plain(cell)


def _scores(sheet: Sheet, keys: pd.DataFrame) -> list[Record]:
    """A run for each row. One with a missing score has no "score" among its measures."""
    columns, telling = _settings(sheet, keys["algorithm"])
    shown = pd.DataFrame(columns, keys.index).to_dict("index")
    numbers = sheet.numbers(MEASURES).to_dict("index")
    scored, stray = (sheet.text(name, required=False).to_dict() for name in ("scored", "stray"))
    records = []
    for line, name, env_id, seed in keys.itertuples():
        details: Settings = {key: _setting(cell, sheet.separator) for key, cell in shown[line].items() if cell}
        record = Record(
            source=f"{sheet.path}, line {line}",
            tool="CSV",
            algorithm=name,
            env_id=env_id,
            seed=seed,
            measures={key: number for key, number in numbers[line].items() if not math.isnan(number)},
            settings={key: details.get(key, UNSET) for key in telling},
            details=details,
            scored=scored[line].lower(),
            stray=plain(stray[line]) is True,
        )
        records.append(record)
    return records


def _check_one_run(sheet: Sheet, steps: pd.Series, name: str) -> None:
    """Two runs under one name show as steps that go back, or as steps that repeat for each value of a column."""
    if (back := steps.diff() < 0).any():
        cause = f"the steps of {name} go back; sort each run by step, and give each run its own name or seed"
        raise sheet.error(back.idxmax(), cause)
    if steps.duplicated(keep=False).mean() > 0.5 and steps.nunique() > 1:
        for column, cells in sheet.cells.loc[steps.index].items():
            by_step = cells.groupby(steps).nunique()
            counts_episodes = column in ("score", "length") or "episode" in str(column)
            if not counts_episodes and 1 < cells.nunique() == by_step.median():
                cause = f"{name} has rows for several values of {column}; give each its own algorithm name"
                raise sheet.error(steps.index[0], cause)


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _episodes(sheet: Sheet, keys: pd.DataFrame, step: str) -> list[Record]:
    for key in ("algorithm", "env_id"):
        for first, *others in grouped(keys[key].unique(), _loosely):
            if others:  # a slip in one row would take that episode out of its run
                raise sheet.error(
                    (keys[key] == others[0]).idxmax(), f"{others[0]} and {first} may be one {key}; spell them alike"
                )
    numbers = sheet.numbers([step, "score"])
    if (bad := numbers.isna().any(axis=1) | (numbers[step] < 0)).any():
        raise sheet.error(bad.idxmax(), "an episode needs a finite return, and a step of 0 or more")
    records = []
    for (algorithm, env_id, seed), rows in numbers.groupby([keys[key] for key in KEYS], sort=False):
        if not rows[step].is_monotonic_increasing and rows[step].is_monotonic_decreasing:
            rows = rows[::-1]
        _check_one_run(sheet, rows[step], f"{algorithm} on {env_id} with seed {seed}")
        episodes = Series(rows[step].to_numpy(), rows["score"].to_numpy())
        record = Record(
            source=f"{sheet.path}, from line {rows.index.min()}",
            tool="CSV",
            algorithm=algorithm,
            env_id=env_id,
            seed=int(seed),
            measures={"steps": episodes.end},
            logs=Logs(episodes, Series(), {}),
            state="unmarked",
        )
        records.append(record)
    return records


def read_csv(path: Path, labels: Labels) -> list[Record]:
    sheet = Sheet(path, ALIASES, _is_header, WANTED)
    keys = _keys(sheet, labels)
    if "step" in sheet and keys.duplicated().any():
        return _episodes(sheet, keys, "step")
    if not (crowded := _crowded(keys, sheet.text("score", required=False).replace("", np.nan))):
        return _scores(sheet, keys)
    # In a score file, `steps` is a run's length. It is an episode's step only where it grows from row to row.
    if "steps" in sheet and not keys.assign(steps=sheet.cells["steps"]).duplicated().any():
        return _episodes(sheet, keys, "steps")
    raise UsageError(
        "{}: {} on {} with seed {} has several scores. If the rows are episodes, add a column named step; if they are"
        " runs, give each its own algorithm name or seed".format(path, *crowded)
    )
