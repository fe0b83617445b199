"""The report command: runs to scores, to statistics, to tables, figures and one page."""

import base64
import sys
from pathlib import Path

import jinja2

from ..errors import one_line
from ..read.names import Pair, choose_pairs
from ..scoring import aggregate, compare, stats
from ..scoring.selection import Study, load_study
from .figures import draw_figures
from .formats import FORMATS, Table, to_plain
from .options import ReportOptions
from .output import check_out, publish
from .style import Picture
from .tables import HEADINGS, left_out_table, published_tables, summarise, table

# Written even when empty, so that a script which reads them needn't ask whether they exist.
ALWAYS = ("comparison", "aggregate")


def _tables(study: Study, pairs: list[Pair], seed: int) -> dict[str, Table]:
    scores = study.scores
    improvement = aggregate.improvement(scores, pairs, seed)
    data = {
        "comparison": compare.compare_scores(scores, pairs),
        "summary": summarise(scores),
        "aggregate": aggregate.with_improvement(aggregate.aggregate(scores, seed), improvement),
        "improvement": improvement,
        "runtime": compare.compare_times(scores, pairs),
        "diagnostics": compare.compare_diagnostics(scores, pairs),
        "scores": scores,
    }
    tables = [table(name, rows, study.window) for name, rows in data.items()]
    return {each.name: each for each in [*tables, *published_tables(scores, seed), left_out_table(study.left_out)]}


def _page(study: Study, tables: list[Table], pictures: list[Picture], notes: list[str], options: ReportOptions) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    jinja.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "one_line": one_line}
    return jinja.get_template("report.html.jinja").render(
        study=study, tables=tables, pictures=pictures, notes=notes, options=options, resamples=stats.RESAMPLES
    )


def write_report(options: ReportOptions) -> None:
    # Before the slow part, so that a clash is told at once.
    check_out(options.out, ["report.html", *(f"{name}.csv" for name in ("scores", *ALWAYS))], options.runs)
    notes: list[str] = []
    study = load_study(options, notes)
    pairs = choose_pairs(study.algorithms, options.baseline, options.pairs, notes)
    tables = _tables(study, pairs, options.seed)
    comparison = tables["comparison"].data
    notes += compare.power_notes(comparison)
    notes += compare.pairing_notes(study.scores, pairs)
    notes += aggregate.coverage_notes(study.scores)
    pictures = draw_figures(study, comparison, options.seed)

    filled = [tables[name] for name in HEADINGS if name in tables and len(tables[name].data)]
    texts = {f"{name}.csv": FORMATS["csv"](tables[name]) for name in ALWAYS}
    texts |= {f"{each.name}.{suffix}": render(each) for each in filled for suffix, render in FORMATS.items()}
    texts["report.html"] = _page(study, filled, pictures, notes, options)
    files = {name: text.encode() for name, text in texts.items()}
    for picture in pictures:
        files |= {f"figures/{picture.name}.png": picture.png, f"figures/{picture.name}.pdf": picture.pdf}
    publish(options.out, files)

    print(to_plain(filled[0]), flush=True)
    lines = [f"left out: {source}: {reason}" for source, reason in study.left_out]
    lines += [f"note: {note}" for note in notes]
    lines.append(f"Wrote {options.out / 'report.html'}. Runs used: {len(study.runs)}; left out: {len(study.left_out)}.")
    print("\n".join(map(one_line, lines)), file=sys.stderr)
