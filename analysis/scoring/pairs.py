"""Which algorithms are compared with which."""

import re
from collections.abc import Sequence
from typing import Literal, get_args

import pandas as pd

from ..errors import UsageError
from ..read.names import display_name, variant, without_settings
from ..read.record import Remarks, listing
from .selection import algorithms

DEFAULT_BASELINE = "QL-C51"
MOST_PAIRS = 5000

Pair = tuple[str, str]  # (algorithm, baseline)
Pairing = Literal["baseline", "variant", "all"]


def _named(wanted: str, names: Sequence[str], within_variants: bool) -> list[str]:
    # A name that was split by its settings, as in "QL-C51 (gamma=0.9)", stands for all its parts.
    return [
        name
        for name in names
        if name == wanted
        or re.match(rf"{re.escape(wanted)} \(\w+=", name)
        or (within_variants and variant(name)[0] == wanted)
    ]


def _like_with_like(pairs: list[Pair], scores: pd.DataFrame, named_parts: set[str]) -> list[Pair]:
    """In a study of a setting, two experiments meet at equal values, and a lone one meets itself a setting apart."""
    experiment, shown = {}, {}
    for row in scores.drop_duplicates("algorithm").to_dict("records"):
        experiment[row["algorithm"]], keys = without_settings(row["algorithm"], scores)
        shown[row["algorithm"]] = {key: str(row[key]) for key in keys}

    def apart(name: str, baseline: str) -> int:
        return sum(value != shown[baseline].get(key, value) for key, value in shown[name].items())

    meetings = {pair: (experiment[pair[0]], experiment[pair[1]]) for pair in pairs}
    nearest: dict[tuple[str, str], int] = {}
    for pair, meeting in meetings.items():
        nearest[meeting] = min(apart(*pair), nearest.get(meeting, apart(*pair)))
    rivals = any(new != old for new, old in nearest)
    return [
        pair
        for pair, (new, old) in meetings.items()
        if (pair[1] in named_parts and shown[pair[1]]) or (apart(*pair) == nearest[new, old] and (new != old) == rivals)
    ]


def choose_pairs(scores: pd.DataFrame, wanted: Sequence[str], mode: Pairing, remarks: Remarks) -> list[Pair]:
    """Each pair once, with a baseline second wherever the pair has one."""
    if mode not in get_args(Pairing):
        raise UsageError(f"pairs is one of {', '.join(get_args(Pairing))}, not {mode!r}")
    scores = scores[~scores["stray"]]
    names, baselines = algorithms(scores), []
    for name in wanted or [DEFAULT_BASELINE]:
        found = _named(display_name(name), names, mode == "variant")
        if wanted and not found:
            raise UsageError(f"--baseline {name} has no usable runs; choose from: {listing(names, 1000)}")
        baselines += found
    # In a pair without a baseline, a variant of the default one plays that part.
    ordered = list(dict.fromkeys([*baselines, *_named(DEFAULT_BASELINE, names, True), *names]))
    if baselines and mode != "all":
        firsts = ordered[: len(set(baselines))]
    else:
        firsts = ordered
        if mode == "baseline" and len(names) > 1:
            remarks.note(f"There is no {DEFAULT_BASELINE} and no --baseline, so every pair is compared.")
    too_many = UsageError(f"{len(names):,} algorithms make over {MOST_PAIRS:,} pairs; name one --baseline in full")
    if len(firsts) * len(names) > 200 * MOST_PAIRS:
        raise too_many
    pairs = [(name, baseline) for index, baseline in enumerate(firsts) for name in ordered[index + 1 :]]
    if mode == "variant":
        variants = {name: variant(without_settings(name, scores)[0])[1] for name in names}
        pairs = [(name, baseline) for name, baseline in pairs if variants[name] == variants[baseline]]
    if mode != "all":
        pairs = _like_with_like(pairs, scores, set(map(display_name, wanted)))
    if len(pairs) > MOST_PAIRS:
        raise too_many
    return pairs
