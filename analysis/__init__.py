"""From run folders to tables, figures and a report. From Python: `load`, then `score`, `compare` and `aggregate`."""

from typing import TYPE_CHECKING, Any

from .errors import UsageError

if TYPE_CHECKING:
    from .api import aggregate, compare, load, score

__all__ = ["UsageError", "aggregate", "compare", "load", "score"]


def __getattr__(name: str) -> Any:
    """Imports pandas and the rest on first use, because the sweep and --help import this package too."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import api

    return getattr(api, name)
