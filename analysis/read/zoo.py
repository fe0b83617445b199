"""What RL Zoo saves about a run beside SB3's logs, in LOG_FOLDER/ALGO/ENV_NUMBER/ENV/."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from .envs import task_name
from .record import LARGEST_FILE, Settings, within_limit
from .settings import as_settings, parsed

ALGOS = {"a2c", "ars", "crossq", "ddpg", "dqn", "ppo", "ppo_lstm", "qrdqn", "sac", "td3", "tqc", "trpo"}
LARGEST_YAML, MOST_ALIASES = 2**20, 10


class Zoo(NamedTuple):
    labels: dict[str, Any]
    settings: Settings
    total: float
    """the steps that the run was meant to take"""
    reached: float | None
    """the steps of its final model, if that is there"""
    frame_skip: int
    """the steps of the monitored environment in one step of the agent"""


def _pairs(path: Path) -> dict[str, Any]:
    """Zoo dumps an OrderedDict under a Python tag. BaseLoader ignores tags, and builds only text, lists and dicts."""
    text = within_limit(path, LARGEST_YAML).read_text(encoding="utf-8")
    if sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)) > MOST_ALIASES:
        raise ValueError(f"{path.name} has more than {MOST_ALIASES} aliases")
    content = yaml.load(text, yaml.BaseLoader)
    return parsed(content if isinstance(content, dict) else dict(content[0]))


def _model_steps(path: Path) -> float | None:
    """From the JSON in the model's archive. The pickles in it are left alone."""
    if not path.is_file():
        return None
    with zipfile.ZipFile(path) as archive, archive.open("data") as data:
        return json.loads(data.read(LARGEST_FILE))["num_timesteps"]


def _frame_skip(wrappers: Any) -> int:
    text = json.dumps(wrappers)
    if "AtariWrapper" not in text:
        return 1
    given = re.search(r'"frame_skip": (\d+)', text)
    return max(int(given[1]), 1) if given else 4


def read_zoo(folder: Path) -> Zoo | None:
    path = next(folder.glob("*/args.yml"), None)
    if path is None:
        return None
    args, config = _pairs(path), _pairs(path.with_name("config.yml"))
    config |= args.get("hyperparams") or {}
    env_kwargs = config.pop("env_kwargs", None)
    if args["n_timesteps"] > 0:
        config["n_timesteps"] = args["n_timesteps"]
    total = config.pop("n_timesteps")
    return Zoo(
        labels={
            "algorithm": str(args["algo"]).upper(),
            "env_id": task_name(str(args["env"]), args.get("env_kwargs") or env_kwargs),
            "seed": args["seed"],
        },
        settings=as_settings(config | {"total_timesteps": total, "init_from": args.get("trained_agent") or None}),
        total=total,
        reached=_model_steps(folder / f"{path.parent.name}.zip"),
        frame_skip=_frame_skip(config.get("env_wrapper")),
    )


def env_in_name(name: str) -> dict[str, str]:
    """Zoo names a folder for an id, with a hyphen for any slash."""
    return {"env_id": re.sub("^(ALE|MinAtar)-", r"\1/", name)} if re.fullmatch(r"[\w-]+-v\d+", name) else {}


def in_layout(folder: Path) -> dict[str, Any]:
    """What ALGO/ENV_NUMBER says, for a run without its args.yml."""
    folder = folder.absolute()
    match = re.fullmatch(r"(.+-v\d+)_(\d+)(_[0-9a-f-]{36})?", folder.name)
    if not match or folder.parent.name not in ALGOS:
        return {}
    return {"algorithm": folder.parent.name.upper(), "number": match[2], **env_in_name(match[1])}
