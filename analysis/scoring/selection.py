"""Decides which runs count and under which names, and makes the table of their scores."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import pandas as pd

from ..errors import UsageError
from ..read.discover import naming_damage, progress
from ..read.envs import describe
from ..read.names import UNSET, name_order, without_settings
from ..read.record import DIAGNOSTICS, Record, Remarks, grouped, listing
from ..read.settings import RESERVED, with_defaults
from .groups import apart_by_tool, judged_by_length, pool, rows_rejoined, split_by_settings
from .measure import Entry, measured, measured_until
from .method import Method

COLUMNS = ["algorithm", "env_id", "seed", "score", "steps", "seconds", *DIAGNOSTICS, "source"]
COLUMNS += ["from_step", "to_step", "cut_off", "scored", "stray"]
ZOO_NAMES = {"RECURRENTPPO": "PPO_LSTM"}


@dataclass(frozen=True)
class Selection:
    runs: list[Entry]
    scores: pd.DataFrame
    """a row for each run, in the order of environment, algorithm and seed"""
    window: str
    """what a score is, for captions"""


def setting_columns(scores: pd.DataFrame) -> list[str]:
    return [column for column in scores if column not in RESERVED]


def algorithms(scores: pd.DataFrame) -> list[str]:
    return sorted(scores["algorithm"].unique(), key=name_order)


def _without(runs: list[Entry], reason: Callable[[Entry], str], remarks: Remarks) -> list[Entry]:
    """The runs that there is no reason to leave out."""
    reasons = [reason(run) for run in runs]
    remarks.left_out += [(run.source, why) for run, why in zip(runs, reasons, strict=True) if why]
    return [run for run, why in zip(runs, reasons, strict=True) if not why]


def _admitted(runs: list[Entry], method: Method, remarks: Remarks) -> list[Entry]:
    def sb3_key(run: Entry) -> tuple[str, str]:
        return ZOO_NAMES.get(run.algorithm.upper(), run.algorithm.upper()), run.env_id.partition(" (")[0]

    monitored = {sb3_key(run) for run in runs if run.tool == "SB3"}
    kinds = {run.scored for run in runs if run.scored}

    def reason(run: Entry) -> str:
        if run.tool == "SB3 events" and sb3_key(run) in monitored:
            return "SB3's events may repeat the runs whose monitors or evaluations were read"
        if run.state == "unfinished" and not method.unfinished:
            return f"unfinished at step {run.steps:,.0f}; --unfinished takes it in"
        if len(kinds) > 1 and run.scored not in ("", method.score):
            return f"its score is from --score {run.scored}, and this report's are from --score {method.score}"
        return run.unusable

    return _without(judged_by_length(runs), reason, remarks)


def _merit(run: Entry) -> tuple:
    """The latest folder wins a tie. Rows keep their order, below folders."""
    progressed = ["diverged", "unfinished", "finished"].index(run.state)
    return (progressed, True, run.steps, run.launch) if run.tool != "CSV" else (progressed, False, not run.unscored)


def _without_duplicates(runs: list[Entry], remarks: Remarks) -> list[Entry]:
    kept = []
    for same in grouped(runs, lambda run: (run.algorithm, run.env_id, run.seed)):
        *others, best = sorted(same, key=_merit)
        remarks.left_out += [(run.source, f"duplicate of {best.source}") for run in others]
        kept.append(best)
    return kept


def _at_common_step(runs: list[Entry], method: Method, remarks: Remarks) -> list[Entry]:
    """Where an environment has an unfinished run, all its runs are cut to the shortest that has an episode."""
    cuts: list[tuple[Entry, float]] = []
    kept = [run for run in runs if run.stray or run.state == "diverged"]
    for env in grouped((run for run in runs if not run.stray and run.state != "diverged"), lambda run: run.env_id):
        shortest = min((run for run in env if run.episodes), key=lambda run: run.steps, default=None)
        if shortest is None or all(run.state == "finished" or run.steps < shortest.steps for run in env):
            early = [run for run in env if run.state != "finished"]
            kept += [run for run in env if run.state == "finished"]
        else:
            step = shortest.steps
            remarks.note(
                f"{shortest.env_id} is unfinished, and compared at step {step:,.0f}, set by {shortest.source}."
            )
            early = [run for run in env if run.logged and run.steps < step]
            cuts += [(run, step) for run in env if not (run.logged and run.steps < step)]
        remarks.left_out += [(run.source, f"empty: no finished episode by step {run.steps:,.0f}") for run in early]
    for run, step in progress("Cutting", "run", cuts):
        with remarks.leaving_out(run.source), naming_damage(run.source):
            kept.append(measured_until(run, step, method))
    return _without(kept, lambda run: run.unusable, remarks)


def _table(runs: list[Entry]) -> pd.DataFrame:
    """With a column for each setting that varies, or that a name shows."""
    known = [run.details | run.settings for run in runs]
    settings = pd.DataFrame(
        {key: [each.get(key, math.nan) for each in known] for key in set().union(*known)}, dtype=object
    )
    settings = settings.mask(settings == UNSET)
    shown = {key for name in {run.algorithm for run in runs} for key in without_settings(name, settings)[1]}
    varying = {key for key in settings if settings[key].nunique() > 1} - {"script_algorithm"}
    scores = pd.DataFrame([vars(run) | run.measures for run in runs], columns=COLUMNS)
    return scores.join(settings[sorted(shown | varying)])


def select(records: Iterable[Record], method: Method, remarks: Remarks) -> Selection:
    runs = with_defaults([measured(record, method) for record in records])
    if method.evaluates:  # how a run was evaluated then shapes its score
        runs = [run if run.tool == "CSV" else replace(run, settings=run.details | run.settings) for run in runs]
    else:
        runs = [run if run.tool == "CSV" else replace(run, details={}) for run in runs]
    runs = rows_rejoined(apart_by_tool(_admitted(runs, method, remarks)))
    runs = [run for same in grouped(runs, pool) for run in split_by_settings(same, remarks)]
    runs = _at_common_step(_without_duplicates(runs, remarks), method, remarks)
    scored = _without(runs, lambda run: run.unscored, remarks)
    if not scored:
        causes = [f"{source}: {reason}" for source, reason in remarks.left_out] or remarks.notes
        more = f" (and {len(causes) - 3} more)" if len(causes) > 3 else ""
        raise UsageError(f"no usable runs. {' | '.join(causes[:3])}{more}")
    for cell in grouped((run for run in runs if run.unscored), lambda run: (run.algorithm, run.env_id)):
        lost = f"{cell[0].algorithm} in {cell[0].env_id} has no score for seed {listing(run.seed for run in cell)}"
        if method.survivors:
            remarks.note(f"{lost}. Its figures rest on the other seeds alone.")
        else:
            remarks.note(f"{lost}, so it gets no mean, winner, test or aggregate. --survivors uses the other seeds.")
    runs = scored if method.survivors else runs
    for same in grouped(runs, pool):
        if len({run.code for run in same if run.code}) > 1:
            remarks.note("{} in {} pools runs from different versions of its script.".format(*pool(same[0])))
    runs.sort(key=lambda run: (describe(run.env_id), name_order(run.algorithm), run.seed))
    logged = any(run.logged for run in runs)
    return Selection(runs, _table(runs), method.window if logged else "score, as the score file gives it")
