"""One run, whatever it was read from."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

RETURN_TAG = "charts/episodic_return"
DIAGNOSTICS = {"churn": "charts/policy_churn", "action_gap": "charts/action_gap", "entropy": "charts/policy_entropy"}
MEASURES = ("score", "steps", "seconds", *DIAGNOSTICS)


class Unusable(Exception):
    """Why a run is left out of the report."""


class Series(NamedTuple):
    steps: np.ndarray
    values: np.ndarray

    def until(self, step: float) -> "Series":
        return Series(self.steps[self.steps <= step], self.values[self.steps <= step])


@dataclass(frozen=True)
class Record:
    source: str
    algorithm: str
    env_id: str
    seed: int
    measures: dict[str, float]
    """those of MEASURES that are known"""
    series: dict[str, Series] = field(default_factory=dict)
    """the returns, under "score", and any diagnostics; a row of a score file has none"""
    settings: dict[str, str] = field(default_factory=dict)
    code: str = ""
    finished: bool = True

    @property
    def steps(self) -> float:
        return self.measures.get("steps", math.nan)

    def until(self, step: float) -> "Record":
        """The run as it stood at `step`. Its time up to there isn't known."""
        if not self.series:
            raise Unusable(f"a bare score can't be cut to the common step {step:,.0f}")
        return replace(self, measures={"steps": step}, series={k: s.until(step) for k, s in self.series.items()})

    def scored(self, share: float, unit: str) -> "Record":
        """With the mean return of the last `share` of its episodes or steps, and the mean of each diagnostic."""
        if not self.series:
            return self
        steps, returns = self.series["score"]
        # Rounded first, because 0.1 * 30 is a little over 3.
        if unit == "episodes":
            final = returns[-math.ceil(round(share * len(returns), 9)) :]
        else:
            final = returns[steps > round((1 - share) * self.steps, 3)]
        if not len(final):
            raise Unusable(f"empty: no episode ends in the scored window, up to step {self.steps:,.0f}")
        means = {key: float(series.values.mean()) for key, series in self.series.items() if len(series.values)}
        return replace(self, measures=self.measures | means | {"score": float(final.mean())})
