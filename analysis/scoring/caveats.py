"""What a reader must know before trusting the tables. Each kind of caveat is said once, with where it applies."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ..read.names import versus, without_settings
from ..read.record import grouped, listing
from ..read.settings import plain
from . import stats
from .compare import PAIR, Side, meetings
from .measure import Entry
from .pairs import Pair
from .suites import Suite

# What surrounds a learning rule, and would be mistaken for it in a comparison.
PROTOCOL = (
    *("n_step", "double_q", "priorities", "reward_transform", "protocol", "gamma", "buffer_size", "batch_size"),
    *("learning_starts", "train_frequency", "target_network_frequency", "learning_rate", "adam_eps", "init_from"),
    *("eval_epsilon", "eval_max_steps"),
)
UNSCALED = {
    "reference": "The reference file has no scores for {}",
    "human": "No human score is known for {}",
    "range": "There is no range to normalise {} by, as its runs all tie or an algorithm has none",
}


def run_notes(runs: Sequence[Entry]) -> Iterator[str]:
    """What the runs said of themselves: one example of each kind in each environment."""
    said = [(run, note) for run in runs for note in run.notes]
    for same in grouped(said, lambda each: (each[0].env_id, re.sub(r"[-\d.,]+", "", each[1].partition(":")[0]))):
        first, note = same[0]
        count = len({id(run) for run, _ in same})
        who = f"{count} runs of {listing(run.algorithm for run, _ in same)}" if count > 1 else first.algorithm
        example = f", such as {first.algorithm} with seed {first.seed}" if count > 1 else f" with seed {first.seed}"
        yield f"{first.env_id}, {who}{example}: {note.rstrip('.')}."


def cut_off_notes(scores: pd.DataFrame) -> Iterator[str]:
    for env_id, runs in scores.groupby("env_id", sort=False):
        shares = runs.groupby("algorithm", sort=False)["cut_off"].mean()
        if told := [f"{100 * share:.3g}% for {name}" for name, share in shares.items() if share > 0]:
            yield f"In {env_id}, some scored episodes were cut off at --eval-max-steps: {listing(told)}."


def _caveats(pair: Pair, new: Side, old: Side) -> Iterator[str]:
    seeds = set(new["seed"].tolist()), set(old["seed"].tolist())
    shared = seeds[0] & seeds[1]
    if not shared:
        yield "no seed is shared, so the means cover all seeds and there is no test"
    elif unpaired := [
        f"{listing(sorted(own - shared))} ({name})" for name, own in zip(pair, seeds, strict=True) if own - shared
    ]:
        yield f"unpaired seeds are left out of the comparison: {' and '.join(unpaired)}"
    if (len(shared) or min(map(len, seeds))) == 1:
        yield "one seed can't name a winner"
    lengths = np.concatenate([new["steps"], old["steps"]])
    if (shortest := np.fmin.reduce(lengths)) < 0.99 * (longest := np.fmax.reduce(lengths)):
        yield f"the runs' lengths differ, from {shortest:,.0f} to {longest:,.0f} steps"
    named = {key for name in pair for key in without_settings(name, new)[1]}
    firsts = {key: (new[key][0], old[key][0]) for key in PROTOCOL if key in new and key not in named}
    if apart := [
        f"{key} {plain(a)} against {plain(b)}" for key, (a, b) in firsts.items() if a == a and b == b and a != b
    ]:
        yield f"they ran under different protocols, which may explain a difference: {', '.join(apart)}"


def pairing_notes(scores: pd.DataFrame, pairs: Sequence[Pair]) -> Iterator[str]:
    """What the comparison leaves out, and where its two sides didn't meet on equal terms."""
    compared = set()
    places: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (name, baseline), env_id, new, old in meetings(scores, pairs):
        compared |= {(name, env_id), (baseline, env_id)}
        for caveat in _caveats((name, baseline), new, old):
            places[caveat][versus(name, baseline)].append(env_id)
    for caveat, where in places.items():
        for same in grouped(where.items(), lambda each: tuple(each[1])):
            yield f"{listing(pair for pair, _ in same)} in {listing(same[0][1])}: {caveat}."
    scores = scores[~scores["stray"]]
    if scores["algorithm"].nunique() > 1:
        alone = {
            name: tuple(env_id for env_id in env_ids.unique() if (name, env_id) not in compared)
            for name, env_ids in scores.groupby("algorithm", sort=False)["env_id"]
        }
        for names in grouped(filter(alone.get, alone), alone.get):
            verb = "is" if len(names) == 1 else "are"
            yield f"{listing(names)} {verb} compared with nothing in {listing(alone[names[0]])}."


def power_notes(comparison: pd.DataFrame) -> Iterator[str]:
    """Where the test can't reach significance, whatever the scores."""
    limits = defaultdict(list)
    for (name, baseline), rows in comparison.dropna(subset="p_value").groupby(PAIR, sort=False):
        best = rows["seeds"].map(stats.smallest_p)
        pair = versus(name, baseline)
        if (weak := best >= stats.ALPHA).any():
            where = "" if weak.all() else f" in {listing(rows['env_id'][weak])}"
            limits[f"{where}, as p < {stats.ALPHA} takes 6 paired seeds"].append(pair)
        if not weak.all() and best.min() * len(rows) >= stats.ALPHA:
            limits[f" after Holm's correction over {len(rows)} environments"].append(pair)
    for limit, pairs in limits.items():
        yield f"There are too few seeds for any result to be significant{limit}: {listing(pairs)}."


def coverage_notes(suites: Sequence[Suite]) -> Iterator[str]:
    for suite in suites:
        if suite.unscaled and len(suite.runs) > 1:
            yield (
                UNSCALED[suite.normalised_by].format(listing(suite.unscaled))
                + "; the normalised figures leave that out."
            )
        every = set(suite.runs["env_id"])
        lacking = {name: tuple(sorted(every - set(own))) for name, own in suite.strata("score").items()}
        for names in grouped(filter(lacking.get, lacking), lacking.get):
            if uneven := [env_id for env_id in lacking[names[0]] if env_id not in suite.unscaled]:
                yield (
                    f"There are no runs of {listing(names)} in {listing(uneven)}. So the aggregates for"
                    f" {suite.name} cover different environments, and the best count leaves these out."
                )
