"""Stage 3: tables, figures and a page. The command imports its work when called, so that --help is quick."""

from typing import Annotated

import tyro

from .options import ReportOptions


def report(options: Annotated[ReportOptions, tyro.conf.arg(name="")]) -> None:
    """Turn run folders and result files into tables, figures and report.html."""
    from .command import write_report

    write_report(options)


COMMANDS = {"report": report}
