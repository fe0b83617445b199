"""The report command: runs to scores, to statistics, to tables, figures and one page."""

import base64
import sys
from pathlib import Path

import jinja2

from ..errors import one_line
from ..read.discover import discover, progress
from ..read.labels import Labels
from ..read.record import Remarks
from ..read.reference import read_reference
from ..scoring import aggregate, caveats, compare, stats
from ..scoring.pairs import Pair, choose_pairs
from ..scoring.selection import Selection, algorithms, select
from ..scoring.sensitivity import sensitivity
from ..scoring.suites import Suite, suites
from .figures import draw_figures
from .formats import FORMATS, Table, to_plain
from .options import ReportOptions
from .output import check_out, publish
from .style import Picture
from .tables import HEADINGS, left_out_table, published_tables, table

# Written even when empty, so that a script which reads them needn't ask whether they exist.
ALWAYS = ("comparison", "aggregate")


def _tables(selection: Selection, scaled: list[Suite], pairs: list[Pair], seed: int) -> dict[str, Table]:
    scores = selection.scores
    improvement = aggregate.improvement(scaled, pairs, seed)
    data = {
        "comparison": compare.compare_scores(scores, pairs),
        "summary": compare.summarise(scores),
        "aggregate": aggregate.with_improvement(aggregate.aggregate(scaled, seed), improvement),
        "sensitivity": sensitivity(scores, seed),
        "improvement": improvement,
        "runtime": compare.compare_times(scores, pairs),
        "diagnostics": compare.compare_diagnostics(scores, pairs),
        "scores": scores,
    }
    tables = [table(name, rows, selection.window) for name, rows in data.items()]
    return {each.name: each for each in [*tables, *published_tables(scores, seed)]}


def _page(
    selection: Selection, tables: list[Table], pictures: list[Picture], remarks: Remarks, options: ReportOptions
) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    jinja.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "one_line": one_line}
    return jinja.get_template("report.html.jinja").render(
        scores=selection.scores,
        algorithms=algorithms(selection.scores),
        window=selection.window,
        tables=tables,
        pictures=pictures,
        remarks=remarks,
        options=options,
        resamples=stats.RESAMPLES,
    )


def write_report(options: ReportOptions) -> None:
    # These come before the slow part, so that a mistake is told at once.
    inputs = [*options.runs, *filter(None, [options.reference])]
    check_out(options.out, ["report.html", *(f"{name}.csv" for name in ("scores", *ALWAYS))], inputs)
    labels = Labels(options.layout, options.algorithm, options.env_id, options.run_seed)
    reference = read_reference(options.reference) if options.reference else {}

    remarks = Remarks()
    selection = select(discover(options.runs, labels, remarks), options, remarks)
    scores = selection.scores
    pairs, scaled = choose_pairs(scores, options.baseline, options.pairs, remarks), list(suites(scores, reference))
    tables = _tables(selection, scaled, pairs, options.seed) | {"left_out": left_out_table(remarks)}
    comparison = tables["comparison"].data
    pictures = draw_figures(selection, scaled, comparison, tables["sensitivity"].data, options.seed)
    remarks.notes += caveats.run_notes(selection.runs)
    remarks.notes += caveats.cut_off_notes(scores)
    remarks.notes += caveats.pairing_notes(scores, pairs)
    remarks.notes += caveats.power_notes(comparison)
    remarks.notes += caveats.coverage_notes(scaled)
    if any(picture.lacks_glyphs for picture in pictures):
        remarks.note("The figures' font shows some characters as boxes. Name another as font.family in matplotlibrc.")

    filled = [tables[name] for name in HEADINGS if name in tables and len(tables[name].data)]
    texts = {f"{name}.csv": FORMATS["csv"](tables[name]) for name in ALWAYS}
    for each in progress("Writing", "table", filled):
        texts |= {f"{each.name}.{suffix}": render(each) for suffix, render in FORMATS.items()}
    texts["report.html"] = _page(selection, filled, pictures, remarks, options)
    files = {name: text.encode() for name, text in texts.items()}
    for picture in pictures:
        files |= {f"figures/{picture.name}.png": picture.png, f"figures/{picture.name}.pdf": picture.pdf}
    publish(options.out, files)

    print(to_plain(filled[0]), flush=True)
    counts = f"Runs used: {scores['score'].count()}; left out: {len(remarks.left_out)}."
    print(*remarks.lines(), one_line(f"Wrote {options.out / 'report.html'}. {counts}"), sep="\n", file=sys.stderr)
