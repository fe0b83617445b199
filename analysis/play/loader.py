"""The one way in which a tool imports a training script. docs/forking.md lists the names that tools use."""

import contextlib
import functools
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from ..errors import UsageError

ROOT = Path(__file__).resolve().parents[2]
# Named one by one, as a user's forks may lie beside them.
SHIPPED = ("es_c51.py", "ql_c51.py", "mwg.py", "es_c51_atari.py", "ql_c51_atari.py", "mwg_atari.py")


@functools.cache
def load_script(path: Path, names: tuple[str, ...]) -> ModuleType:
    """Imports a script, which must define `names`."""
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{abs(hash((path, names)))}", path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path} is not a Python file")
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # a fork may import its neighbours, as it can when run
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout belongs to the tool
            spec.loader.exec_module(script)
    except Exception as error:
        raise UsageError(f"can't import {path}: {error!r}") from error
    if missing := [name for name in names if not hasattr(script, name)]:
        raise UsageError(f"{path} is not a fork of a training script: it lacks {', '.join(missing)}")
    return script
