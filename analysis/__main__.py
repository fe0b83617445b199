"""The command line."""

import io
import sys
from typing import Any

import tyro

from . import play, report
from .errors import UsageError, one_line


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a cluster's ASCII locale can't print ±
    commands: dict[str, Any] = {**report.COMMANDS, **play.COMMANDS}
    try:
        tyro.extras.subcommand_cli_from_dict(commands, args=argv)
    except (UsageError, OSError) as error:
        print(f"error: {one_line(str(error))}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
