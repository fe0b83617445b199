"""How experiments are named."""

import re
from collections.abc import Container, Iterable

from ..errors import one_line
from .record import Settings

UNSET = "unset"  # the value of a setting that a run doesn't have
OURS = re.compile(r"((?:es|ql)[_-]c51|mwg)(?:_atari)?(?:[- ](.+))?", re.IGNORECASE)


def display_name(exp_name: str) -> str:
    """es_c51_atari as ES-C51, and es_c51-adaptive as ES-C51 adaptive. Other names stay as they are."""
    name = one_line(exp_name)
    match = OURS.fullmatch(name)
    return f"{match[1].upper().replace('_', '-')} {match[2] or ''}".strip() if match else name


def with_settings(name: str, settings: Settings, keys: Iterable[str]) -> str:
    """The name of one part of an experiment: ES-C51 (gamma=0.9)."""
    shown = ", ".join(f"{key}={settings.get(key, UNSET)}" for key in keys)
    return one_line(f"{name} ({shown})") if shown else name


def without_settings(name: str, known: Container[str]) -> tuple[str, list[str]]:
    """Undoes `with_settings`: the experiment, and those of the `known` settings that its name shows."""
    for start in re.finditer(r" \((\w+)=", name):
        if start[1] in known and name.endswith(")"):
            keys = [start[1], *re.findall(r", (\w+)=", name[start.end() :])]
            return name[: start.start()], [key for key in keys if key in known]
    return name, []


def sides(name: str, baseline: str) -> tuple[str, str, str]:
    """Two names without the settings that both end in, and those settings."""
    (new, _, settings), (old, _, others) = name.rpartition(" ("), baseline.rpartition(" (")
    return (new, old, f" ({settings}") if new and old and settings == others else (name, baseline, "")


def versus(name: str, baseline: str) -> str:
    return "{} against {}{}".format(*sides(name, baseline))


def variant(name: str) -> tuple[str, str]:
    """The algorithm and its variant: what follows the first space, or in a foreign name the first hyphen."""
    head, *tail = re.split(" " if OURS.fullmatch(name) else "[- ]", name, maxsplit=1)
    return head, "".join(tail)


def name_order(name: str) -> tuple[list[str | float], str]:
    """Sorts the algorithms of one variant next to each other, and the values of a setting by size."""
    parts = re.split(r"(?<==)(-?\d+\.?\d*(?:e[-+]?\d+)?)", variant(name)[1])
    return [float(part) if index % 2 else part for index, part in enumerate(parts)], name
