"""The command line. Each command imports its work when called, so that --help is quick."""

import io
import sys
from typing import Annotated

import tyro

from .errors import UserError
from .options import EvaluateOptions, ReportOptions, WatchOptions
from .text import one_line


def report(options: Annotated[ReportOptions, tyro.conf.arg(name="")]) -> None:
    """Turn run folders and score files into tables, figures and report.html."""
    from .report import write_report

    write_report(options)


def evaluate(options: Annotated[EvaluateOptions, tyro.conf.arg(name="")]) -> None:
    """Play seeded episodes with a run's saved model, and report the returns."""
    from .player import evaluate

    evaluate(options)


def watch(options: Annotated[WatchOptions, tyro.conf.arg(name="")]) -> None:
    """Film a run's agent beside each action's predicted return distribution."""
    from .film import watch

    watch(options)


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a cluster's ASCII locale can't print ±
    try:
        tyro.extras.subcommand_cli_from_dict({"report": report, "evaluate": evaluate, "watch": watch}, args=argv)
    except (UserError, OSError) as error:
        print(f"error: {one_line(str(error))}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
