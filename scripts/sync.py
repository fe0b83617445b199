"""Keep the six scripts' shared code identical.

    python scripts/sync.py FILE    carry FILE's edits to the other scripts
    python scripts/sync.py         print what has drifted, and fail if anything has

A script's twin gets all of it but the definitions in OWN. The others get each top-level definition that they share
with it by name, and any new definition or import that those use.
"""

import ast
import difflib
import functools
import itertools
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
TWINS = (("es_c51.py", "ql_c51.py"), ("es_c51_atari.py", "ql_c51_atari.py"))
SCRIPTS = (*itertools.chain(*TWINS), "mwg.py", "mwg_atari.py")
OWN = {"__doc__", "ALGORITHM", "next_distribution"}  # the paper's idea: all that twins differ in
BY_TASK = {"ATARI", "Args", "make_env", "QNetwork", "MixtureNetwork", "Replay", "unranked", "Env", "replay_bytes"}
BY_DISTRIBUTION = {"Args", "make_env", "Agent", "train", "update_bytes"}  # C51's atoms, or MWG's mixture


class Definition(NamedTuple):
    lines: slice
    text: str
    uses: set[str]


@functools.cache
def definitions(source: str) -> dict[str, Definition]:
    """Top-level functions, classes, assignments and imports, by the name that they bind."""
    lines, found = source.splitlines(keepends=True), dict[str, Definition]()
    for node in ast.parse(source).body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names = [name]
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                names = [name]
            case ast.Import() | ast.ImportFrom():
                names = [f"import {alias.asname or alias.name.partition('.')[0]}" for alias in node.names]
            case ast.Expr(value=ast.Constant()):
                names = ["__doc__"]
            case _:
                continue
        span = slice(min(each.lineno for each in [node, *getattr(node, "decorator_list", [])]) - 1, node.end_lineno)
        uses = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        found |= dict.fromkeys(names, Definition(span, "".join(lines[span]), uses))
    return found


def is_shared(name: str, one: str, other: str) -> bool:
    if name in OWN:
        return name != "__doc__" and one[:2] == other[:2]
    if name == "epsilon_schedule":
        return "mwg_atari.py" not in (one, other)
    if name in BY_TASK and ("atari" in one) != ("atari" in other):
        return False
    if name in BY_DISTRIBUTION and ("mwg" in one) != ("mwg" in other):
        return False
    return not name.startswith("import ")


def substitute(source: str, old: Definition, text: str) -> str:
    lines = source.splitlines(keepends=True)
    lines[old.lines] = [text]
    return "".join(lines)


def carried(source: str, target: str, source_name: str, target_name: str) -> str:
    """What `target` becomes when the edits in `source` are carried to it."""
    theirs, ours = definitions(source), definitions(target)
    if any({source_name, target_name} == set(twins) for twins in TWINS):
        for name in OWN:
            source = substitute(source, definitions(source)[name], ours[name].text)
        return source
    edited = [name for name in theirs if name in ours and theirs[name].text != ours[name].text]
    pending = [name for name in edited if is_shared(name, source_name, target_name)]
    for name in pending:  # grows, as what is carried may need more
        target = substitute(target, definitions(target)[name], theirs[name].text)
        for used in sorted(theirs[name].uses):
            now = definitions(target)
            if used in theirs and used not in now:
                target = substitute(target, now[name], f"{theirs[used].text}\n\n{now[name].text}")
                pending.append(used)
            elif f"import {used}" in theirs and f"import {used}" not in now:
                first = next(each for key, each in now.items() if key.startswith("import "))
                target = substitute(target, first, theirs[f"import {used}"].text + first.text)
    return target


def drift(root: Path = ROOT) -> str:
    """A diff of all that should be identical and isn't."""
    texts, diff = {name: (root / name).read_text("utf-8") for name in SCRIPTS}, list[str]()
    for one, other in itertools.combinations(SCRIPTS, 2):
        synced = carried(texts[one], texts[other], one, other)
        diff += difflib.unified_diff(texts[other].splitlines(True), synced.splitlines(True), other, one)
    return "".join(diff)


def sync(path: Path) -> None:
    for name in SCRIPTS:
        if name != path.name:
            target = path.with_name(name)
            old = target.read_text("utf-8")
            if (new := carried(path.read_text("utf-8"), old, path.name, name)) != old:
                target.write_text(new, "utf-8")
                print(f"updated {name}")


def main() -> None:
    match sys.argv[1:]:
        case []:
            sys.exit(drift() or None)
        case [file] if Path(file).name in SCRIPTS and Path(file).is_file():
            sync(Path(file))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
