"""Which script plays a run. A run folder only ever picks among the shipped scripts; other code must be named."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from .console import note
from .loader import ROOT, SHIPPED

# The scripts of each release, whose runs the shipped scripts of the same names still play.
RELEASED = {
    ("es_c51.py", "405ca235b478211376e22a592919c9e97987f730dca87605805ccb2eaa69fb64"),
    ("ql_c51.py", "3247178034de4e9d72bb3fe484c1e4c4911deec468d0bd74696981dfff38a895"),
    ("es_c51_atari.py", "3487a031348e5615144fdcd8484d2375b6e74a247969e7acc9b049e2ebbd5a14"),
    ("ql_c51_atari.py", "07e9f2628073ed38a9ea3ecddc9db20809d226b4b3e9d9775f5f45a0edec3d62"),
    ("mwg_atari.py", "8fa28f1a5199c83cd830f1991d7f1f22e7e9a04abb5d48f1c6582a2e2c3101a9"),
}


class Origin(NamedTuple):
    """The script that trained a run."""

    name: str
    sha256: str

    def is_file(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def read_origin(run: Path) -> Origin:
    if not (run / "model.pt").is_file():
        raise UsageError(f"{run} has no model.pt: name the folder of one finished run")
    try:
        config = json.loads((run / "config.json").read_bytes())
        return Origin(Path(config["script"]).name, str(config.get("script_sha256")))
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UsageError(f"{run / 'config.json'} is missing or damaged") from error


def match(origin: Origin, named: Sequence[Path]) -> Path | None:
    """The run's very script; or else its release's successor; or else the one named script with its file name."""
    shipped = [ROOT / origin.name] if origin.name in SHIPPED else []
    if same := [path for path in (*named, *shipped) if origin.is_file(path)]:
        return same[0]
    if origin in RELEASED:
        return shipped[0]
    meant = [path for path in named if path.name == origin.name]
    return meant[0] if len(meant) == 1 else None


def refusal(run: Path, origin: Origin) -> UsageError:
    nearby = [path for path in (Path(origin.name), ROOT / origin.name) if path.is_file()]
    if same := [path for path in nearby if origin.is_file(path)]:
        return UsageError(f"{run} was trained by a fork: allow it with --script {shlex.quote(str(same[0]))}")
    if not nearby:
        return UsageError(f"{run} was trained by {origin.name}: give its path with --script")
    return UsageError(
        f"{run} was trained by a fork or another version of {origin.name}: give that file with --script, "
        f"or play the run with the file as it is now with --script {shlex.quote(str(nearby[0]))}"
    )


def choose_scripts(runs: Sequence[Path], named: Sequence[Path]) -> list[Path]:
    """A script for each run. A lone named script that matches none is for the runs that lack one, or else for all."""
    for path in named:
        if not path.is_file():
            raise UsageError(f"--script {path} is not a file")
    origins, scripts = [read_origin(run) for run in runs], []
    matches = [match(origin, named) for origin in origins]
    if len(named) == 1 and named[0] not in matches:
        matches = [each or named[0] for each in matches] if None in matches else [named[0]] * len(runs)
    for run, origin, script in zip(runs, origins, matches, strict=True):
        if script is None:
            raise refusal(run, origin)
        if not origin.is_file(script):
            note(
                f"{run} was trained by {'the released' if origin in RELEASED else 'another'} {origin.name}, "
                f"and is played by {script}"
            )
        scripts.append(script.resolve())
    return scripts
