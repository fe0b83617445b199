"""A saved model, playing through its own script's network, policy and environment."""

import importlib.util
import json
import statistics
import sys
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from ..errors import UsageError
from .options import EvaluateOptions, PlayOptions

ROOT = Path(__file__).parents[2]
SCRIPTS = ("es_c51.py", "ql_c51.py", "es_c51_atari.py", "ql_c51_atari.py", "mwg_atari.py")


def load_script(name: str, fork: Path | None) -> ModuleType:
    """A run folder only ever picks among our scripts. Any other code must be named on the command line."""
    if fork is None and name not in SCRIPTS:
        raise UsageError(f"this run was trained by {name}: give its path with --script")
    spec = importlib.util.spec_from_file_location("played_script", fork or ROOT / name)
    if spec is None or spec.loader is None:
        raise UsageError(f"{fork} is not a Python file")
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


class Player:
    def __init__(self, options: PlayOptions, render_mode: str | None = None) -> None:
        path = options.run / "model.pt"
        if not path.is_file():
            raise UsageError(f"{options.run} has no model.pt: name the folder of one finished run")
        try:
            name = json.loads((options.run / "config.json").read_bytes())["script"]
            model = torch.load(path, map_location="cpu", weights_only=True)
            settings, version = model["args"] | {"seed": options.seed}, model["format"]
        except Exception as error:
            raise UsageError(f"{options.run} has a damaged model.pt or config.json ({type(error).__name__})") from error
        self.script = script = load_script(name, options.script)
        if version != script.FORMAT:
            raise UsageError(f"{path} has format {version}, and {name} reads format {script.FORMAT}")
        self.args = script.Args(
            **{field.name: settings[field.name] for field in fields(script.Args) if field.name in settings}
        )
        module = self.args.env_id.rpartition(":")[0]
        if module and module not in options.imports:
            raise UsageError(f"the run's environment comes from the module {module}: allow it with --imports {module}")
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        try:
            self.env = script.make_env(self.args, render_mode)
            self.agent = script.Agent(self.args, self.env, script.Device("cpu"))
            self.agent.online.load_state_dict(model["model_weights"])
        except (script.UsageError, RuntimeError) as error:
            raise UsageError(f"{name} can't play {path}: {error}") from error
        by_epsilon = getattr(self.args, "exploration", "epsilon") == "epsilon"
        self.agent.level = model["level"] if not options.greedy else 0.0 if by_epsilon else 1e-20
        if options.greedy and hasattr(self.args, "acting"):
            self.args.acting = "exact-mean"
        self.policy = "greedy" if options.greedy else f"{'epsilon' if by_epsilon else 'tau'} {model['level']:.3g}"
        self.rng = np.random.default_rng([options.seed, 1])

    @torch.no_grad()
    def play(self, max_steps: int) -> Iterator[int]:
        """Plays one episode, and yields each action before it is taken. `episode` and `cut_off` then tell of it."""
        self.episode, self.cut_off = self.env.episode, False
        for _ in range(max_steps):
            action = self.agent.act(self.env.obs, self.rng)
            yield action
            outcome = self.env.step(action)
            if (outcome.terminated or outcome.truncated) and self.env.reset():
                return
        self.cut_off = True
        self.env.begin()


def evaluate(options: EvaluateOptions) -> None:
    player, scores = Player(options), []
    for number in range(1, options.episodes + 1):
        steps = sum(1 for _ in player.play(options.max_steps))
        scores.append(player.episode.score)
        print(f"episode {number}: return {scores[-1]:g} in {steps:,} steps" + ", cut off" * player.cut_off, flush=True)
    deviation = f", deviation {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
    print(
        f"{player.script.ALGORITHM} on {player.args.env_id}, {player.policy}: mean {statistics.fmean(scores):.2f}"
        f"{deviation}, from {min(scores):g} to {max(scores):g}"
    )
