"""How experiments are named, and which are compared with which."""

import re
from collections.abc import Sequence
from itertools import combinations

from ..errors import UsageError, one_line

DEFAULT_BASELINE = "QL-C51"
OURS = re.compile(r"((?:es|ql)[_-]c51|mwg)(?:_atari)?(?:[- ](.+))?", re.IGNORECASE)

Pair = tuple[str, str]  # (algorithm, baseline)


def display_name(exp_name: str) -> str:
    """es_c51_atari as ES-C51, and es_c51-adaptive as ES-C51 adaptive. Other names stay as they are."""
    name = one_line(exp_name)
    match = OURS.fullmatch(name)
    return f"{match[1].upper().replace('_', '-')} {match[2] or ''}".strip() if match else name


def _variant(name: str) -> tuple[str, str]:
    """The algorithm and its variant: what follows the first space, or in a foreign name the first hyphen."""
    head, *tail = re.split(" " if OURS.fullmatch(name) else "[- ]", name, maxsplit=1)
    return head, "".join(tail)


def name_order(name: str) -> tuple[str, str]:
    """Sorts the algorithms of one variant next to each other."""
    return _variant(name)[1], name


def _named(wanted: str, algorithms: Sequence[str], within_variants: bool) -> list[str]:
    # A name that was split by its settings, as in "QL-C51 (gamma=0.9)", stands for all its parts.
    return [
        name
        for name in algorithms
        if name == wanted or name.startswith(f"{wanted} (") or (within_variants and _variant(name)[0] == wanted)
    ]


def choose_pairs(algorithms: Sequence[str], wanted: Sequence[str], mode: str, notes: list[str]) -> list[Pair]:
    """Each pair once, with a baseline second wherever the pair has one."""
    baselines: list[str] = []
    for name in wanted or [DEFAULT_BASELINE]:
        found = _named(display_name(name), algorithms, mode == "variant")
        if wanted and not found:
            raise UsageError(f"--baseline {name} has no usable runs; choose from: {', '.join(algorithms)}")
        baselines += found
    # In a pair without a baseline, a variant of the default one plays that part.
    ordered = dict.fromkeys([*baselines, *_named(DEFAULT_BASELINE, algorithms, True), *algorithms])
    pairs = [(name, baseline) for baseline, name in combinations(ordered, 2)]
    if baselines and mode != "all":
        pairs = [pair for pair in pairs if pair[1] in baselines]
    elif mode == "baseline" and pairs:
        notes.append(f"There is no {DEFAULT_BASELINE} and no --baseline, so every pair is compared.")
    if mode == "variant":
        pairs = [(name, baseline) for name, baseline in pairs if _variant(name)[1] == _variant(baseline)[1]]
    return pairs
