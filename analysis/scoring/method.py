"""The choices that decide a run's score."""

from dataclasses import dataclass
from typing import Literal, get_args

from ..errors import UsageError

Score = Literal["final", "auc", "eval", "eval-auc"]
Unit = Literal["episodes", "steps"]


@dataclass(frozen=True, kw_only=True)
class Method:
    score: Score = "final"
    """training returns at the end (final) or over all steps (auc), or the same of the evaluations (eval, eval-auc)"""
    last: float = 0.1
    """the final share of a run whose mean return is its score"""
    last_of: Unit = "episodes"
    """what that share is measured in"""
    unfinished: bool = False
    """take in unfinished runs, and compare each environment at the step that all its runs have reached"""
    survivors: bool = False
    """give means and tests over the seeds that have a score, though others diverged or never ended an episode"""

    def __post_init__(self) -> None:
        if not 0 < self.last <= 1:
            raise UsageError(f"--last is a share above 0 and at most 1, such as 0.1 for 10%, not {self.last:g}")
        for name, value, choices in (("score", self.score, Score), ("last_of", self.last_of, Unit)):
            if value not in get_args(choices):
                raise UsageError(f"{name} is one of {', '.join(get_args(choices))}, not {value!r}")

    @property
    def evaluates(self) -> bool:
        return self.score.startswith("eval")

    @property
    def window(self) -> str:
        """What a score is, to follow the word "mean"."""
        over = "all steps" if self.score.endswith("auc") else f"the last {100 * self.last:g}% of {self.last_of}"
        return f"{'evaluation ' * self.evaluates}return over {over}"
