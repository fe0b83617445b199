"""Gives a fork of a format-1 script the names that tools use in a format-2 one."""

import copy
from dataclasses import field, fields, make_dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .loader import ROOT, load_script

BORROWED = ("UsageError", "seed_all", "read_tensors", "play")  # these know nothing of an algorithm


class Env:
    def __init__(self, old: Any) -> None:
        self.old = old

    def __getattr__(self, name: str) -> Any:
        return getattr(self.old, name)

    def step(self, action: int) -> Any:
        outcome = self.old.step(action)
        vars(self.episode).setdefault("rewards", []).append(outcome.reward)
        self.episode.terminated = outcome.terminated
        return outcome

    def render(self) -> Any:
        return self.env.render()


class Agent:
    """Format 1 has no `q`, so action values are read off the method that the fork acts with. NaN is unknown."""

    def __init__(self, script: ModuleType, args: Any, env: Env) -> None:
        self.script, self.old, self.n_actions = script, script.Agent(args, env.old, script.Device("cpu")), env.n_actions
        self.online, self.eval, self.level = self.old.online, self.old.online.eval, 0.0
        self.acting, self.obs = getattr(args, "acting", None), torch.tensor(env.obs)

    def act(self, obs: np.ndarray, rng: np.random.Generator, greedy: bool = False) -> int:
        coldest = 0.0 if getattr(self.old.args, "exploration", "epsilon") == "epsilon" else 1e-20
        self.old.level, self.old.args.acting = (coldest, "exact-mean") if greedy else (self.level, self.acting)
        return self.old.act(obs, rng)

    def q(self, output: Tensor) -> Tensor:
        return torch.stack([self.values(row) for row in output.split(1)])

    def values(self, output: Tensor) -> Tensor:
        seen, spy = list[Tensor](), copy.copy(self.old)
        spy.online = lambda _: output
        if hasattr(spy, "pi"):  # C51 hands its action values to its policy
            spy.policy = lambda q, level: seen.append(q) or self.old.policy(q, level)  # type: ignore[func-returns-value]
            spy.pi(self.obs, torch.tensor(self.level))
        elif hasattr(spy, "best_action") and hasattr(self.script, "mixture_mean"):  # MWG tells only the best one
            q = self.script.mixture_mean(self.distribution(output))
            seen += [q] if q.argmax() == spy.best_action(self.obs)[0] else []
        return seen[0].flatten() if seen else torch.full((self.n_actions,), torch.nan)

    def distribution(self, output: Tensor) -> Any:
        """As the released scripts read their outputs. The caller checks this against `q`."""
        if hasattr(self.script, "mixture_head"):
            return self.script.mixture_head(output)
        return self.old.atoms.expand_as(output), torch.zeros_like(output), output.softmax(2)


def adapt(script: ModuleType) -> Any:
    shipped = load_script(ROOT / "es_c51.py", BORROWED)

    def load_args(settings: dict[str, Any]) -> Any:
        own = {each.name for each in fields(script.Args)}
        added = [] if "max_episode_steps" in own else [("max_episode_steps", int, field(default=0))]
        return make_dataclass("Args", added, bases=(script.Args,))(**{k: settings[k] for k in own & settings.keys()})

    def make_env(args: Any, render_mode: str | None) -> Env:
        env = Env(script.make_env(args, render_mode))
        if args.max_episode_steps:
            env.env.set_wrapper_attr("_max_episode_steps", args.max_episode_steps)  # TimeLimit's
        return env

    names = {name: getattr(shipped, name) for name in BORROWED}
    names |= {name: getattr(script, name) for name in ("FORMAT", "ALGORITHM", "ATARI", "RunArgs")}
    return SimpleNamespace(
        **names | {"UsageError": shipped.UsageError | script.UsageError},
        load_args=load_args,
        make_env=make_env,
        Agent=lambda args, env: Agent(script, args, env),
        greedy_action=lambda agent, epsilon, rng, obs: agent.act(obs, rng, greedy=True),
    )
