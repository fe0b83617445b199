"""Commands that play a saved model. Each imports its work when called, so that --help is quick."""

from typing import Annotated

import tyro

from .options import EvaluateOptions, WatchOptions


def evaluate(options: Annotated[EvaluateOptions, tyro.conf.arg(name="")]) -> None:
    """Play seeded episodes with a run's saved model, and report the returns."""
    from .player import evaluate

    evaluate(options)


def watch(options: Annotated[WatchOptions, tyro.conf.arg(name="")]) -> None:
    """Film a run's agent beside each action's predicted return distribution."""
    from .film import watch

    watch(options)


COMMANDS = {"evaluate": evaluate, "watch": watch}
