"""Sets the return distribution predicted at each visited state against the discounted return that followed."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..errors import UsageError
from .console import progress
from .forecast import Forecast, NoDistribution
from .mixture import Mixture, crps, join, pit
from .options import CalibrateOptions
from .player import Game, Player
from .studies import Estimate

MOST_STATES, MOST_STARTS = 10_000_000, 2_000
PIT_BINS = 10


@dataclass(frozen=True)
class Calibration:
    facts: dict[str, Any]
    """what was played and scored"""
    measures: dict[str, Estimate]
    histogram: list[Estimate]
    """the share of the PIT in each bin"""
    start_predictions: Mixture
    start_returns: np.ndarray


def discounted_returns(game: Game, gamma: float) -> np.ndarray:
    returns, later = np.zeros(len(game.rewards)), 0.0
    for step in reversed(range(len(returns))):
        returns[step] = later = game.rewards[step] + (0.0 if game.terminals[step] else gamma * later)
    return returns


def horizon(gamma: float, tail: float) -> float:
    """The steps after which the discount is down to `tail`."""
    return math.inf if gamma >= 1 else 1 if gamma <= 0 else math.ceil(math.log(tail) / math.log(gamma) - 1e-9)


def estimate(episodes: list[np.ndarray], lowest: float = -math.inf, highest: float = math.inf) -> Estimate:
    """The mean over all states, and a t interval that treats only episodes as independent.

    A mean of the episodes' means would be biased, as an episode's length depends on how it turned out.
    """
    sums, counts = np.array([(values.sum(dtype=float), len(values)) for values in episodes]).T
    value = sums.sum() / counts.sum()
    margin = stdtrit(len(sums) - 1, 0.975) * np.std(sums - value * counts, ddof=1) / counts.mean() / len(sums) ** 0.5
    return Estimate(*np.clip([value, value - margin, value + margin], lowest, highest).tolist())


def score_states(predicted: Mixture, returns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows of the CRPS, the mean's error and the PIT, with a column for each return."""
    scores, size = np.zeros((3, len(returns)), np.float32), max(1, 2**18 // predicted.means.shape[1])
    for start in range(0, len(returns), size):
        part = slice(start, min(start + size, len(returns)))
        mixture, observed = predicted[part], returns[part]
        scores[:, part] = crps(mixture, observed), mixture.mean - observed, pit(mixture, observed, rng)
    return scores


class Trial:
    """One run's calibration. Making one checks all that can be checked without playing."""

    def __init__(self, run: Path, script: Path, policy: str, options: CalibrateOptions) -> None:
        self.options, self.player = options, Player(run, script, options, untimed=not options.keep_time_limit)
        first = Forecast(self.player, options.trust_distribution)
        first.add(self.player.env.obs, 0)
        self.distribution(first)
        self.gamma, self.greedy = self.player.args.gamma, self.player.backup_is_greedy(policy)
        self.facts = self.player.facts(self.greedy)
        self.horizon = horizon(self.gamma, options.tail)
        self.max_steps = int(min(options.max_steps, self.player.time_limit + self.horizon - 1))

    def distribution(self, forecast: Forecast) -> Mixture:
        try:
            return forecast.distribution()
        except NoDistribution as lack:
            raise UsageError(f"{self.player.run} has no return distribution to score, as {lack}") from lack

    def play(self, bar: Any) -> tuple[Game, Mixture]:
        forecast = Forecast(self.player, self.options.trust_distribution, taken_only=True)

        def look(obs: np.ndarray, action: int) -> None:
            forecast.add(obs, action)
            bar.update(0)  # keeps the clock going through a long game

        return self.player.play(self.greedy, self.max_steps, look), self.distribution(forecast)

    def steps_before(self, game: Game) -> int:
        """How many of each episode's first states are far enough from where this one was cut off."""
        steps = len(game.rewards)
        if steps >= self.horizon:
            return steps - int(self.horizon) + 1
        cause = f"--max-steps {steps}" if game.cut_off else f"a time-out after {steps:,} steps"
        ways = ["raise --max-steps"] if game.cut_off else ["drop --keep-time-limit"] * self.options.keep_time_limit
        if (tail := 1.1 * self.gamma ** max(9 * steps // 10, 1)) < 0.9:
            ways.append(f"accept short returns with --tail {tail:.2g}")
        needs = "a terminal" if self.horizon == math.inf else f"a terminal or {self.horizon:,} steps"
        raise UsageError(
            f"{self.player.run} has no state to score: {cause} cut an episode off, and a return with gamma "
            f"{self.gamma:g} needs {needs}" + (f"; {' or '.join(ways)}" if ways else "")
        )

    def run(self) -> Calibration:
        """A cut-off shortens the window of scored steps in every episode alike, those that ended before it included.

        Keeping a state because its episode happened to end in time would favour short returns.
        """
        player, options, rng = self.player, self.options, np.random.default_rng([self.options.seed, 2])
        episodes = options.episodes or (10 if player.script.ATARI else 100)
        window, steps, cut_off, scores, starts, start_returns = player.time_limit, 0, 0, [], [], []
        with progress(player.title, "episode", episodes) as bar:
            for number in range(episodes):
                game, predicted = self.play(bar)
                if game.cut_off or not game.terminals[-1]:
                    window, cut_off = min(window, self.steps_before(game)), cut_off + 1
                if (steps := steps + len(game.rewards)) > MOST_STATES:
                    raise UsageError(f"{player.run} passes {MOST_STATES:,} steps: lower --episodes or --max-steps")
                returns = discounted_returns(game, self.gamma)
                scores.append(score_states(predicted, returns[:window], rng))
                start_returns.append(returns[0])
                if number < MOST_STARTS:
                    starts.append(predicted[:1])
                bar.update()
        crpss, errors, pits = ([each[row, :window] for each in scores] for row in range(3))
        states, bins = sum(map(len, pits)), [np.minimum(each * PIT_BINS, PIT_BINS - 1).astype(np.int8) for each in pits]
        facts = self.facts | {"seed": options.seed, "episodes": episodes, "cut_off": cut_off}
        facts |= {"states": states, "states_left_out": steps - states}
        measures = {"crps": estimate(crpss, 0), "bias": estimate(errors)}
        measures |= {f"coverage_{p}": estimate([abs(each - 0.5) <= p / 200 for each in pits], 0, 1) for p in (50, 90)}
        measures["start_return"] = estimate([np.array([each]) for each in start_returns])
        histogram = [estimate([each == index for each in bins], 0, 1) for index in range(PIT_BINS)]
        return Calibration(facts, measures, histogram, join(starts), np.array(start_returns))
