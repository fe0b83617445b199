"""Which runs may be averaged together, and the name that each such group goes by."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import median_high

from ..read.envs import describe
from ..read.names import UNSET, with_settings, without_settings
from ..read.record import Remarks, Settings, grouped, listing
from .measure import Entry

LENGTH = {"total_timesteps", "extra_timesteps"}


def pool(run: Entry) -> tuple[str, str]:
    """What has to share its settings: an algorithm's runs in one environment, or in one Atari protocol."""
    env = describe(run.env_id)
    return run.algorithm, env.group if env.atari else env.id


def apart_by_tool(runs: list[Entry]) -> list[Entry]:
    """Two tools' DQN are two algorithms."""
    tools = {same[0].algorithm: {run.tool for run in same} - {"CSV"} for same in grouped(runs, lambda r: r.algorithm)}
    return [
        replace(run, algorithm=f"{run.algorithm} {run.tool}")
        if len(tools[run.algorithm]) > 1 and run.tool not in ("distrl", "CSV")
        else run
        for run in runs
    ]


def rows_rejoined(runs: list[Entry]) -> list[Entry]:
    """Rows of a score file keep their names, unless their experiment has folders too and must be split afresh."""
    with_folders = {pool(run) for run in runs if run.tool != "CSV"}
    rejoined = [replace(run, algorithm=without_settings(run.algorithm, run.settings)[0], stray=False) for run in runs]
    return [
        new if run.tool == "CSV" and pool(new) in with_folders else run for run, new in zip(runs, rejoined, strict=True)
    ]


def judged_by_length(runs: list[Entry]) -> list[Entry]:
    """Where the files don't say how long a run was meant to be, its fellow seeds do."""
    judged = [run for run in runs if run.state != "unmarked"]
    for seeds in grouped((run for run in runs if run.state == "unmarked"), lambda run: (run.algorithm, run.env_id)):
        usual = median_high(run.steps for run in seeds)
        slack = 0.1 * usual + 2 * median_high(run.longest_gap * run.parallel for run in seeds)
        if len({run.episodes for run in seeds}) == 1:  # they were given a number of episodes, not of steps
            slack = float("inf")
        longer = any(run.steps > usual + slack for run in seeds)
        for run in seeds:
            length = {"total_timesteps": round(run.steps if run.steps > usual + slack else usual)} if longer else {}
            state = "unfinished" if run.steps < usual - slack else "finished"
            judged.append(replace(run, state=state, settings=run.settings | length))
    return judged


def _differing(runs: Iterable[Entry]) -> list[str]:
    """A CSV row has only some of its settings, so what it lacks doesn't count."""
    runs = list(runs)
    return [
        key
        for key in sorted({key for run in runs for key in run.settings})
        if len({run.settings.get(key, UNSET) for run in runs if run.tool != "CSV" or key in run.settings}) > 1
    ]


def _fewest(keys: list[str], known: list[Settings]) -> list[str]:
    """As few of the keys as still tell all the settings apart, to keep names short."""

    def kinds(keys: list[str]) -> int:
        return len({tuple(settings.get(key, UNSET) for key in keys) for settings in known})

    every = kinds(keys)
    for key in keys:
        if kinds(fewer := [other for other in keys if other != key]) == every:
            keys = fewer
    return keys


def _named(runs: list[Entry]) -> list[Entry]:
    """With the settings that tell them apart added to their names."""
    keys = _differing(runs)
    in_rows = [key for key in keys if any(run.tool == "CSV" and key in run.settings for run in runs)]
    telling = {*_fewest(keys, [run.settings for run in runs if run.tool != "CSV"])}
    telling |= {*_fewest(in_rows, [run.settings for run in runs if run.settings])}

    def name(run: Entry) -> str:
        shown = [key for key in sorted(telling) if run.tool != "CSV" or key in run.settings]
        return with_settings(run.algorithm, run.settings, shown)

    return [replace(run, algorithm=name(run)) for run in runs]


def _strays_from(part: list[Entry], other: list[Entry]) -> bool:
    """One seed beside three or more runs, or a few that differ from twice as many only in their length."""
    envs, seeds = {run.env_id for run in part}, {run.seed for run in part}
    if not envs <= {run.env_id for run in other}:
        return False
    if len(seeds) == 1 and len({(run.env_id, run.seed) for run in other}) >= 3 * len(envs):
        return True
    return 2 * len(seeds) <= len({run.seed for run in other}) and set(_differing([part[0], other[0]])) <= LENGTH


def split_by_settings(runs: list[Entry], remarks: Remarks) -> list[Entry]:
    """One pool's runs, named so that no name covers two sets of settings. A stray run doesn't rename the rest."""
    name, scope = pool(runs[0])
    if not _differing(runs):
        if 0 < sum(run.tool == "CSV" for run in runs) < len(runs):
            remarks.note(f"{name} in {scope} pools run folders with CSV rows, whose settings can't be checked.")
        return runs
    named = _named(runs)
    parts = grouped(named, lambda run: run.algorithm)
    sizes = [len({(run.env_id, run.seed) for run in part}) for part in parts]
    largest = [part for part, size in zip(parts, sizes, strict=True) if size == max(sizes)]
    strays = {
        part[0].algorithm
        for part, size in zip(parts, sizes, strict=True)
        if size < max(sizes) and part[0].algorithm != name and any(_strays_from(part, other) for other in largest)
    }
    for part in parts:
        if part[0].algorithm in strays:
            remarks.note(
                f"{part[0].algorithm} strays from the other runs of {name} in {scope}, so it is scored and not"
                f" compared: {listing(run.source for run in part)}."
            )
    usual = [run for run, renamed in zip(runs, named, strict=True) if renamed.algorithm not in strays]
    if keys := _differing(usual):
        remarks.note(f"Runs named {name} differ in {listing(keys)}, so they are reported apart.")
    return _named(usual) + [replace(run, stray=True) for run in named if run.algorithm in strays]
