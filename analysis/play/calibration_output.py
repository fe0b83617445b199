"""`calibrate`: the printed table and the files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import one_line
from .calibration import Calibration, Trial
from .calibration_figure import draw
from .console import note
from .mixture import join
from .options import CalibrateOptions
from .studies import Files, label, over_seeds, plans, printed_table, seed_groups

SHOWN = {
    "crps": ("CRPS", ".3g"),
    "bias": ("bias", "+.3g"),
    "coverage_50": ("in the 50% interval", ".0%"),
    "coverage_90": ("in the 90% interval", ".0%"),
    "start_return": ("return at the start", ".3g"),
}
BOUNDS = {"crps": (0, np.inf), "coverage_50": (0, 1), "coverage_90": (0, 1)}


def csv_row(result: Calibration) -> dict[str, Any]:
    row = dict(result.facts)
    for name, (value, low, high) in result.measures.items():
        row |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return row


def described(result: Calibration) -> str:
    lines = ["{run}", "{algorithm} on {env_id}, policy: {policy}", "{states:,} states of {episodes:,} episodes scored"]
    if result.facts["states_left_out"]:
        lines[-1] += "; {states_left_out:,} left out, as past the time limit or too near a cut-off"
    return "\n   ".join(one_line(line.format(**result.facts)) for line in lines)


def pooled(seeds: Sequence[Calibration]) -> Calibration:
    """Each seed counts once, however long its episodes."""
    if len(seeds) == 1:
        return seeds[0]
    measures = {
        name: over_seeds([each.measures[name].value for each in seeds], *BOUNDS.get(name, ())) for name in SHOWN
    }
    bins = zip(*(each.histogram for each in seeds), strict=True)
    histogram = [over_seeds([share.value for share in shares], 0, 1) for shares in bins]
    starts = join([each.start_predictions for each in seeds]), np.concatenate([each.start_returns for each in seeds])
    alike = len({each.facts["policy"] for each in seeds}) == 1  # an adaptive tau ends where it will
    return Calibration(seeds[0].facts | ({} if alike else {"policy": "behaviour"}), measures, histogram, *starts)


def calibrate(options: CalibrateOptions) -> None:
    runs, files, results = plans(options), Files("calibration", options.out, options.runs), []
    groups = seed_groups(
        [Trial(*plan, options).facts for plan in runs]
    )  # a fault in any run shows before one is played
    for number, plan in enumerate(runs, 1):
        results.append(result := Trial(*plan, options).run())
        print(f"{number}. {described(result)}", flush=True)
        if (crps := result.measures["crps"]).high - crps.low < 1e-6 * crps.value:
            note(f"all episodes of run {number} went alike, so its intervals say nothing; `watch` shows if it stalls")
    shown = {
        label(group[0] + 1, results[group[0]].facts, len(group)): pooled([results[each] for each in group])
        for group in groups
    }
    rows = [
        (name, {heading: result.measures[key].shown(form) for key, (heading, form) in SHOWN.items()})
        for name, result in shown.items()
    ]
    print(f"\n{printed_table(rows)}\n")
    print("Brackets are 95% intervals over episodes, or over seeds in a row of several.")
    print("Bias is the predicted mean less the return.")
    if len(results) > 1:
        print("Each run is scored on its own policy's returns: one that always fails has an easy CRPS.")
    if len({(result.facts["env_id"], result.facts["gamma"]) for result in results}) > 1:
        note("the runs differ in task or gamma, so their CRPS and bias are on different scales")
    files.write([csv_row(result) for result in results], draw(shown))
