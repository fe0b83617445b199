"""Commands that play a saved model. Each imports its work when called, so that --help is quick."""

from typing import Annotated

import tyro

from .options import CalibrateOptions, EvaluateOptions, ExactOptions, WatchOptions


def evaluate(options: Annotated[EvaluateOptions, tyro.conf.arg(name="")]) -> None:
    """Play seeded episodes with a run's saved model, and report the returns."""
    from .evaluation import evaluate

    evaluate(options)


def watch(options: Annotated[WatchOptions, tyro.conf.arg(name="")]) -> None:
    """Film a run's agent beside each action's predicted return distribution."""
    from .film import watch

    watch(options)


def calibrate(options: Annotated[CalibrateOptions, tyro.conf.arg(name="")]) -> None:
    """Set the return distributions that runs predict against the returns that follow."""
    from .calibration_output import calibrate

    calibrate(options)


def exact(options: Annotated[ExactOptions, tyro.conf.arg(name="")]) -> None:
    """Set runs' action values against those of dynamic programming, on a task such as FrozenLake or CliffWalking."""
    from .exact_output import exact

    exact(options)


COMMANDS = {"evaluate": evaluate, "watch": watch, "calibrate": calibrate, "exact": exact}
