"""Read a grid's TOML file and expand it into checked runs."""

import contextlib
import dataclasses
import difflib
import functools
import importlib.util
import itertools
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from . import SweepError
from .job import Job

ROOT = Path(__file__).resolve().parents[2]
GRIDS = ROOT / "scripts" / "grids"
BLOCK_KEYS = ("scripts", "envs", "seeds", "flags", "variants")
SET_BY_SWEEP = {
    "env_id": "`envs`",
    "seed": "`seeds`",
    "exp_name": "the variant's name",
    "log_dir": "--log-dir",
    "resume": "the sweep",
}
SCRIPT_INTERFACE = ("Args", "ATARI", "UsageError", "parse_args", "check_args", "find_run", "replay_bytes")
OVERHEAD_BYTES = {False: 2**30, True: 3 * 2**30}  # an allowance for all but the replay: classic control, Atari

Table = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Run:
    script: ModuleType
    args: Any  # the script's own Args
    variant: str
    job: Job

    @property
    def memory_bytes(self) -> int:
        return self.script.replay_bytes(self.args) + OVERHEAD_BYTES[self.script.ATARI]


def unknown(kind: str, name: str, known: Iterable[str]) -> SweepError:
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return SweepError(f"unknown {kind} {name!r}; {hint}")


def shipped_grids() -> list[str]:
    return sorted(path.stem for path in GRIDS.glob("*.toml"))


def find_grid(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    if (stem := name.removesuffix(".toml")) in shipped_grids():
        return GRIDS / f"{stem}.toml"
    raise unknown("grid", name, shipped_grids())


def load_grid(path: Path, log_dir: Path) -> list[Run]:
    try:
        grid = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        runs = [run for block in read_blocks(grid) for run in expand(block, path.parent, log_dir)]
    except (SweepError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SweepError(f"{path}: {error}") from error
    [(name, count)] = Counter(run.job.name for run in runs).most_common(1)
    if count > 1:
        raise SweepError(f"{path}: {count} runs are named {name}; drop the repeat, or give each its own variant")
    return runs


def read_blocks(grid: Table) -> Iterator[Table]:
    """Yield each block with the top level's keys filled in. A grid without blocks is one block."""
    check_keys(grid, (*BLOCK_KEYS, "block"))
    for block in list_of(dict, "block", grid.get("block", [{}])):
        check_keys(block, BLOCK_KEYS)
        flags = flag_table("flags", grid.get("flags", {})) | flag_table("flags", block.get("flags", {}))
        yield grid | block | {"flags": flags}


def check_keys(table: Table, known: tuple[str, ...]) -> None:
    for key in table:
        if key not in known:
            raise unknown("key", key, known)


def list_of(kind: type, key: str, value: Any) -> list[Any]:
    if not (isinstance(value, list) and value and all(type(item) is kind for item in value)):
        example = {str: '["a", "b"]', int: "[1, 2, 3]", dict: "[[block]] sections"}[kind]
        raise SweepError(f"`{key}` must be given as a list, such as {example}")
    return value


def table(key: str, value: Any) -> Table:
    if not isinstance(value, dict):
        raise SweepError(f"`{key}` must be a table, {{ name = value }}, not {value!r}")
    return value


def flag_table(key: str, value: Any) -> Table:
    return {name.lstrip("-").replace("-", "_"): setting for name, setting in table(key, value).items()}


def expand(block: Table, folder: Path, log_dir: Path) -> Iterator[Run]:
    paths = [find_script(name, folder) for name in list_of(str, "scripts", block.get("scripts"))]
    envs, seeds = list_of(str, "envs", block.get("envs")), list_of(int, "seeds", block.get("seeds"))
    variants = table("variants", block.get("variants", {})) or {"default": {}}
    for path, variant in itertools.product(paths, variants):
        script = import_script(path)
        try:
            flags = block["flags"] | flag_table(f"variants.{variant}", variants[variant])
            if not script.ATARI:  # its small network isn't worth a GPU, and dozens of runs would fill one
                flags.setdefault("cuda", False)
            words = flag_words(script, flags)
            if variant != "default":
                words += option("exp_name", f"{path.stem}-{variant}")
            words += [*option("log_dir", log_dir), "--resume"]
            shared = script.parse_args(words)
            for env_id, seed in itertools.product(envs, seeds):
                args = dataclasses.replace(shared, env_id=env_id, seed=seed)
                script.check_args(args)
                name = re.sub(r"[^\w.+=-]", "-", f"{env_id}__{args.exp_name}__{seed}")
                command = [sys.executable, str(path), *option("env_id", env_id), *option("seed", seed), *words]
                yield Run(script, args, variant, Job(name, command, log_dir))
        except (SweepError, script.UsageError) as error:
            raise SweepError(f"{path.name}, variant {variant!r}: {error}") from error


def flag_words(script: ModuleType, flags: Table) -> list[str]:
    known = {field.name for field in dataclasses.fields(script.Args)} - SET_BY_SWEEP.keys()
    for name in flags:
        if name in SET_BY_SWEEP:
            raise SweepError(f"the flag {name!r} is set by {SET_BY_SWEEP[name]}")
        if name not in known:
            raise unknown("flag", name, known)
    return [word for name, value in flags.items() for word in option(name, value)]


def option(name: str, value: object) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, dict | list):
        raise SweepError(f"the flag {name!r} takes one value; to try several, make a variant for each")
    if "\n" in str(value):
        raise SweepError(f"the flag {name!r} has a line break in its value, {value!r}")
    # Joined to its flag, a value with a leading dash can't be taken for another flag.
    return [f"--{flag}={value}"] if str(value).startswith("-") else [f"--{flag}", str(value)]


def find_script(name: str, folder: Path) -> Path:
    """A name ending in .py is first a path from the grid's folder; otherwise it names a shipped script."""
    if name.endswith(".py") and (fork := folder / Path(name).expanduser()).is_file():
        return fork.resolve()
    shipped = {path.stem: path for path in ROOT.glob("*.py")}
    if (stem := name.removesuffix(".py")) not in shipped:
        raise unknown("script", name, shipped)
    return shipped[stem]


@functools.cache
def import_script(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"sweep_script_{path.stem}", path)
    assert spec and spec.loader  # true of every .py path
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # a fork may import its neighbours, as it can when run
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout belongs to `list`
            spec.loader.exec_module(script)
    except Exception as error:
        raise SweepError(f"can't import {path}: {error!r}") from error
    if missing := [name for name in SCRIPT_INTERFACE if not hasattr(script, name)]:
        raise SweepError(f"{path} is not a fork of a training script: it lacks {', '.join(missing)}")
    return script
