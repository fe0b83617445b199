"""A saved model, playing through its own script's network, policy and environment."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import UsageError
from .format_1 import adapt
from .loader import load_script
from .options import PlayOptions

NAMES = ("FORMAT", "ALGORITHM", "ATARI", "UsageError", "make_env", "Agent")  # those that both formats have
NO_LIMIT = 2**62
# A backup learns the returns of the policy which picks its next action.
BACKUPS = {"ES-C51": "behaviour", "QL-C51": "greedy", "MWG": "greedy"}


class Game(NamedTuple):
    """An episode that has been played. The arrays have an entry for each step."""

    score: float
    rewards: np.ndarray
    """as the agent learns from them"""
    terminals: np.ndarray
    """for learning, so a lost life may be one"""
    cut_off: bool
    """by `max_steps`"""


class Player:
    """With `untimed`, episodes go on past `time_limit`."""

    def __init__(
        self, run: Path, path: Path, options: PlayOptions, render_mode: str | None = None, untimed: bool = False
    ) -> None:
        self.run, self.script = run, load_script(path, NAMES)
        if self.script.FORMAT == 1:
            self.script = adapt(self.script)
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        try:
            self.load(options, render_mode, untimed)
        except UsageError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, self.script.UsageError | RuntimeError) else repr(error)
            raise UsageError(f"{path.name} can't play {run}: {cause}") from error
        self.title = f"{self.script.ALGORITHM} on {self.args.env_id}"

    def load(self, options: PlayOptions, render_mode: str | None, untimed: bool) -> None:
        script = self.script
        self.steps, self.greedy_action = script.play, script.greedy_action
        model = script.read_tensors(self.run / "model.pt")
        if model["format"] > script.FORMAT:
            raise UsageError(f"{self.run} has format {model['format']}, and its script reads up to {script.FORMAT}")
        self.trained = script.load_args(model["args"])
        self.args = args = replace(self.trained, cuda=False, compile="off", seed=options.seed)
        module = args.env_id.rpartition(":")[0]
        if module and module not in options.imports:
            raise UsageError(f"the run's environment comes from the module {module}: allow it with --imports {module}")
        self.rng = script.seed_all(options.seed)
        self.env = script.make_env(args, render_mode)
        self.time_limit: int = args.max_episode_steps or getattr(self.env.env.spec, "max_episode_steps", 0) or NO_LIMIT
        if untimed and self.time_limit < NO_LIMIT:
            self.env = script.make_env(replace(args, max_episode_steps=NO_LIMIT), render_mode)
        self.agent = script.Agent(args, self.env)
        self.agent.online.load_state_dict(model["model_weights"])
        if "attributes" in model:  # format 1 has the online network alone
            self.agent.load_state_dict(model["other_layers"], strict=False)
            vars(self.agent).update(script.read_tensors(io.BytesIO(model["attributes"])))
        self.agent.eval()
        self.agent.level = float(model["level"])

    def policy_name(self, greedy: bool) -> str:
        level = "epsilon" if getattr(self.args, "exploration", "epsilon") == "epsilon" else "tau"
        return "greedy" if greedy else f"{level} {self.agent.level:.3g}"

    def backup_is_greedy(self, policy: str) -> bool:
        if policy == "auto" and self.script.ALGORITHM not in BACKUPS:
            raise UsageError(
                f"say whose returns {self.script.ALGORITHM} learns in {self.run}: --policy greedy if its backup takes "
                "the best next action, or --policy behaviour if it follows the policy that explores"
            )
        return (BACKUPS[self.script.ALGORITHM] if policy == "auto" else policy) == "greedy"

    def facts(self, greedy: bool) -> dict[str, Any]:
        """How a table's row begins. Runs with the same `settings` differ only in their seeds."""
        policy, args = "greedy" if greedy else f"behaviour, {self.policy_name(False)}", self.trained
        facts = {"run": str(self.run), "algorithm": self.script.ALGORITHM, "env_id": args.env_id, "policy": policy}
        housekeeping = {each.name for each in fields(self.script.RunArgs)}
        settings = [
            self.script.ALGORITHM,
            greedy,
            *(pair for pair in vars(args).items() if pair[0] not in housekeeping),
        ]
        digest = hashlib.sha256(repr(settings).encode()).hexdigest()[:8]
        return facts | {"gamma": args.gamma, "name": args.exp_name, "run_seed": args.seed, "settings": digest}

    @torch.no_grad()
    def play(self, greedy: bool, max_steps: int, look: Callable[[np.ndarray, int], Any]) -> Game:
        """Plays one episode. `look` sees each state and the action chosen in it, before that is taken."""

        def choose(obs: np.ndarray) -> int:
            action = self.greedy_action(self.agent, 0.0, self.rng, obs) if greedy else self.agent.act(obs, self.rng)
            look(obs, action)
            return action

        try:
            steps = self.steps(self.env, choose, max_steps)
            episode = next(steps)
            terminals = np.array([episode.terminated for _ in steps], bool)
        except FloatingPointError as error:
            raise UsageError(f"{self.run} can't be played: {error}") from error
        return Game(episode.score, np.array(episode.rewards, float), terminals, episode is self.env.episode)

    @torch.no_grad()
    def output(self, states: list[np.ndarray]) -> Tensor:
        return self.agent.online(torch.tensor(np.stack(states)))
