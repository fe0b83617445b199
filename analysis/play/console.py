"""What the commands say besides their results. It all goes to stderr."""

import sys
from typing import Any

from tqdm import tqdm

from ..errors import one_line


def note(text: str) -> None:
    tqdm.write(f"note: {one_line(text)}", file=sys.stderr)


def progress(label: str, unit: str, total: int | None = None) -> Any:
    """A bar that appears only once the work proves long, and that a log file gets twice a minute."""
    wait, every = (2, 0.2) if sys.stderr.isatty() else (30, 30)
    return tqdm(desc=one_line(label), unit=unit, total=total, delay=wait, mininterval=every, miniters=0, leave=False)
