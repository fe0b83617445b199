"""`calibrate`: the printed table and the files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..errors import UsageError, one_line
from ..report.markup import csv_text
from .calibration import Calibration, Trial
from .calibration_figure import draw
from .console import note
from .options import CalibrateOptions
from .origin import choose_scripts

FILES = ("calibration.csv", "calibration.png", "calibration.pdf")
HEADER = b"run,algorithm,env_id,policy,gamma,"  # how an earlier calibration.csv begins
SHOWN = {
    "crps": ("CRPS", ".3g"),
    "bias": ("bias", "+.3g"),
    "coverage_50": ("in the 50% interval", ".0%"),
    "coverage_90": ("in the 90% interval", ".0%"),
}


def check_out(out: Path) -> None:
    table = out / FILES[0]
    earlier = table.is_file() and table.read_bytes().startswith(HEADER)
    for path in (out / name for name in FILES):
        if path.is_symlink() or (path.exists() and not earlier):
            raise UsageError(f"{path} isn't from an earlier calibration and would be replaced; choose another --out")
    if not (nearest := next(path for path in (out, *out.absolute().parents) if path.exists())).is_dir():
        raise UsageError(f"--out {out}: {nearest} is a file, not a folder")


def csv_table(results: Sequence[Calibration]) -> pd.DataFrame:
    rows = [dict(result.facts) for result in results]
    for row, result in zip(rows, results, strict=True):
        for name, (value, low, high) in result.measures.items():
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(rows)


def described(result: Calibration) -> str:
    lines = ["{run}", "{algorithm} on {env_id}, policy: {policy}", "{states:,} states of {episodes:,} episodes scored"]
    if result.facts["states_left_out"]:
        lines[-1] += "; {states_left_out:,} left out, as past the time limit or too near a cut-off"
    lines.append(f"mean discounted return at the start: {result.measures['start_return'].value:.3g}")
    return "\n   ".join(one_line(line.format(**result.facts)) for line in lines)


def printed_table(results: Sequence[Calibration]) -> str:
    width = max(len(result.facts["algorithm"]) for result in results)

    def cells(number: int, result: Calibration) -> dict[str, str]:
        row = {"": f"{number}. {one_line(result.facts['algorithm']):{width}}"}
        for name, (heading, form) in SHOWN.items():
            row[heading] = " {} ({} to {})".format(*(format(each, form) for each in result.measures[name]))
        return row

    return pd.DataFrame([cells(number, result) for number, result in enumerate(results, 1)]).to_string(index=False)


def calibrate(options: CalibrateOptions) -> None:
    scripts = choose_scripts(options.runs, options.script)
    check_out(out := options.out or (options.runs[0] if len(options.runs) == 1 else Path("calibration")))
    policies = options.policy * (len(options.runs) // len(options.policy))
    plans, results = list(zip(options.runs, scripts, policies, strict=True)), []
    for plan in plans[1:]:  # a fault in the last run shows before the first is played
        Trial(*plan, options)
    for number, plan in enumerate(plans, 1):
        results.append(result := Trial(*plan, options).run())
        print(f"{number}. {described(result)}", flush=True)
        if (crps := result.measures["crps"]).high - crps.low < 1e-6 * crps.value:
            note(f"all episodes of run {number} went alike, so its intervals say nothing; `watch` shows if it stalls")
    print(f"\n{printed_table(results)}\n")
    print("Brackets are 95% intervals over episodes. Bias is the predicted mean less the return.")
    if len(results) > 1:
        print("Each run is scored on its own policy's returns: one that always fails has an easy CRPS.")
    if len({(result.facts["env_id"], result.facts["gamma"]) for result in results}) > 1:
        note("the runs differ in task or gamma, so their CRPS and bias are on different scales")
    picture = draw(results)
    out.mkdir(parents=True, exist_ok=True)
    for name, content in zip(FILES, (csv_text(csv_table(results)).encode(), picture.png, picture.pdf), strict=True):
        (out / name).write_bytes(content)
    print(f"Wrote {out / FILES[0]}, with the figure beside it as {FILES[1]} and {FILES[2]}")
