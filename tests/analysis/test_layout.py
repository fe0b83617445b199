"""Imports run one way through the stages, and importing the package costs nothing."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STAGES = ["errors", "read", "scoring", "report", "play"]


def imported(path):
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", node.level) for alias in node.names)


@pytest.mark.parametrize("stage", STAGES[1:])
def test_a_stage_imports_only_earlier_stages_and_by_relative_names(stage):
    ours = {
        (name.split(".")[1], level > 0)
        for path in (ROOT / "analysis" / stage).rglob("*.py")
        for name, level in imported(path)
        if name.startswith("analysis.")
    }
    assert ours and ours <= {(earlier, True) for earlier in STAGES[: STAGES.index(stage) + 1]}


def test_the_command_line_loads_no_heavy_library_until_it_works():
    code = "import sys, analysis.__main__; print({'pandas', 'matplotlib', 'scipy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"
