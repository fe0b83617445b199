"""Read a grid's TOML file and expand it into checked runs."""

import dataclasses
import difflib
import hashlib
import itertools
import json
import math
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from . import ROOT, SHIPPED, UsageError, load_script
from .job import Job

GRIDS = ROOT / "scripts" / "grids"
MAX_RUNS, MAX_SETTINGS, MAX_BYTES = 100_000, 10_000, 2_000_000
BLOCK_KEYS = ("scripts", "envs", "seeds", "flags", "variants")
SET_BY_SWEEP = {
    "env_id": "`envs`",
    "seed": "`seeds`",
    "exp_name": "the variant's name",
    "log_dir": "--log-dir",
    "resume": "the sweep",
}
SCRIPT_NAMES = (
    *("FORMAT", "ATARI", "Args", "UsageError", "make_env"),
    *("parse_args", "check_args", "replay_bytes", "learning_settings", "find_run", "read_status"),
)
OVERHEAD_BYTES = {False: 3 * 2**29, True: 3 * 2**30}  # torch and the compiler, or torch and CUDA's libraries

Table = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    script: ModuleType
    args: Any  # the script's own Args
    variant: str
    job: Job

    @property
    def length(self) -> int:
        return self.args.total_timesteps + getattr(self.args, "extra_timesteps", 0)

    def memory_bytes(self, gpu: bool) -> int:
        return self.script.replay_bytes(self.args) + OVERHEAD_BYTES[gpu]


class Part(NamedTuple):
    """One script and variant of a block. Each flag has its list of values."""

    path: Path
    variant: str
    envs: list[str]
    seeds: list[int]
    flags: dict[str, list[Any]]


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return UsageError(f"unknown {kind} {name!r}; {hint}")


def shipped_grids() -> list[str]:
    return sorted(path.stem for path in GRIDS.glob("*.toml"))


def find_grid(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    if (stem := name.removesuffix(".toml")) in shipped_grids():
        return GRIDS / f"{stem}.toml"
    raise unknown("grid", name, shipped_grids())


def load_grid(path: Path, log_dir: Path) -> list[PlannedRun]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"a grid's file may have up to {MAX_BYTES:,} bytes")
        grid = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        parts = within_limits(part for block in read_blocks(grid) for part in read_parts(block, path.parent))
        runs = [run for part in parts for run in expand(part, log_dir)]
    except (UsageError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: {error}") from error
    [(name, count)] = Counter(run.job.name for run in runs).most_common(1)
    if count > 1:
        raise UsageError(f"{path}: {count} runs are named {name}; drop the repeat, or give each its own variant")
    return runs


def within_limits(parts: Iterable[Part]) -> list[Part]:
    kept, settings, runs = [], 0, 0
    for part in parts:
        combinations = math.prod(map(len, part.flags.values()))
        settings, runs = settings + combinations, runs + combinations * len(part.envs) * len(part.seeds)
        if runs > MAX_RUNS or settings > MAX_SETTINGS:
            limits = f"{MAX_RUNS:,} runs, and {MAX_SETTINGS:,} combinations of script and flags"
            raise UsageError(f"this has at least {runs:,} runs, and a grid may have up to {limits}")
        kept.append(part)
    return kept


def read_blocks(grid: Table) -> Iterator[Table]:
    """Yield each block with the top level's keys filled in. A grid without blocks is one block."""
    check_keys(grid, (*BLOCK_KEYS, "block"))
    for block in list_of(dict, "block", grid.get("block", [{}])):
        check_keys(block, BLOCK_KEYS)
        flags = flag_table("flags", grid.get("flags", {})) | flag_table("flags", block.get("flags", {}))
        yield grid | block | {"flags": flags}


def read_parts(block: Table, folder: Path) -> Iterator[Part]:
    envs, seeds = list_of(str, "envs", block.get("envs")), list_of(int, "seeds", whole(block.get("seeds")))
    variants = table("variants", block.get("variants", {})) or {"default": {}}
    for name, variant in itertools.product(list_of(str, "scripts", block.get("scripts")), variants):
        flags = block["flags"] | flag_table(f"variants.{variant}", variants[variant])
        yield Part(find_script(name, folder), variant, envs, seeds, flags)


def check_keys(table: Table, known: tuple[str, ...]) -> None:
    for key in table:
        if key not in known:
            raise unknown("key", key, known)


def whole(value: Any) -> Any:
    """TOML reads 1e6 as a float."""
    if isinstance(value, list):
        return list(map(whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e19 else value


def list_of(kind: type, key: str, value: Any) -> list[Any]:
    if not (isinstance(value, list) and value and all(type(item) is kind for item in value)):
        example = {str: '["a", "b"]', int: "[1, 2, 3]", dict: "[[block]] sections"}[kind]
        raise UsageError(f"`{key}` must be given as a list, such as {example}")
    return value


def table(key: str, value: Any) -> Table:
    if not isinstance(value, dict):
        raise UsageError(f"`{key}` must be a table, {{ name = value }}, not {value!r}")
    return value


def flag_table(key: str, value: Any) -> dict[str, list[Any]]:
    flags = {}
    for name, setting in table(key, value).items():
        if setting == []:
            raise UsageError(f"the flag {name!r} has an empty list, which would make no run")
        flags[name.lstrip("-").replace("-", "_")] = whole(setting if isinstance(setting, list) else [setting])
    return flags


def expand(part: Part, log_dir: Path) -> Iterator[PlannedRun]:
    script = load_script(part.path, SCRIPT_NAMES)
    own = [] if part.variant == "default" else option("exp_name", f"{part.path.stem}-{part.variant}")
    # A small network isn't worth a GPU. Scripts of format 1 would take one.
    flags = ({} if script.ATARI else {"cuda": [False]}) | part.flags
    listed, seen = [name for name, values in flags.items() if len(values) > 1], set()
    try:
        for values in itertools.product(*flags.values()):
            chosen = dict(zip(flags, values, strict=True))
            words = [*flag_words(script, chosen), *own, *option("log_dir", log_dir), "--resume"]
            shared, suffix = parse(script, words), name_suffix({name: chosen[name] for name in listed})
            if (settings := repr(script.learning_settings(shared))) in seen:
                raise UsageError(f"the lists of {', '.join(listed)} repeat a run; a list must vary what is learnt")
            seen.add(settings)
            for env_id, seed in itertools.product(part.envs, part.seeds):
                args = dataclasses.replace(shared, env_id=env_id, seed=seed)
                script.check_args(args)
                command = [sys.executable, str(part.path), *option("env_id", env_id), *option("seed", seed), *words]
                name = plain_name(f"{env_id}__{args.exp_name}__{seed}") + suffix
                yield PlannedRun(script, args, part.variant, Job(name, command, log_dir))
    except (UsageError, script.UsageError) as error:
        raise UsageError(f"{part.path.name}, variant {part.variant!r}: {error}") from error


def check_envs(runs: list[PlannedRun]) -> None:
    """Makes each environment once, which takes too long for `status`."""
    kinds = {(run.script.ATARI, run.args.env_id, repr(getattr(run.args, "env_kwargs", {}))): run for run in runs}
    for run in kinds.values():
        try:
            run.script.make_env(run.args)
        except run.script.UsageError as error:
            raise UsageError(f"{run.job.name}: {error}") from error


def parse(script: ModuleType, words: list[str]) -> Any:
    try:
        return script.parse_args(words)
    except SystemExit as error:
        raise UsageError("the script refuses these flags, for the reason above") from error


def plain_name(text: str) -> str:
    return re.sub(r"[^\w.+=-]", "-", text)


def name_suffix(chosen: Table) -> str:
    """Tells apart the runs that lists make. Where it must shorten or alter a value, a hash does so."""
    text = "".join(f"@{name}={value}" for name, value in chosen.items())
    plain = "@".join(map(plain_name, text.split("@")))[:100]
    return plain if plain == text else f"{plain}@{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def flag_words(script: ModuleType, flags: Table) -> list[str]:
    known = {field.name for field in dataclasses.fields(script.Args)} - SET_BY_SWEEP.keys()
    for name in flags:
        if name in SET_BY_SWEEP:
            raise UsageError(f"the flag {name!r} is set by {SET_BY_SWEEP[name]}")
        if name not in known:
            raise unknown("flag", name, known)
    return [word for name, value in flags.items() for word in option(name, value)]


def option(name: str, value: object) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):  # in a list of lists, for a fork's flag that takes several values
        return [f"--{flag}", *map(str, value)]
    text = json.dumps(value, default=str) if isinstance(value, dict) else str(value)
    if "\n" in text:
        raise UsageError(f"the flag {name!r} has a line break in its value, {value!r}")
    # Joined to its flag, a value with a leading dash can't be taken for another flag.
    return [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]


def find_script(name: str, folder: Path) -> Path:
    """A name ending in .py is first a path from the grid's folder; otherwise it names a script beside ours."""
    if name.endswith(".py") and (fork := folder / Path(name).expanduser()).is_file():
        return fork.resolve()
    if not (path := ROOT / f"{Path(name).name.removesuffix('.py')}.py").is_file() or Path(name).name != name:
        raise unknown("script", name, (Path(each).stem for each in SHIPPED))
    return path
