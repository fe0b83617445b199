"""The algorithm, environment and seed of a run whose files don't hold them all."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import UsageError, one_line
from .names import display_name
from .record import Remarks

FLAGS = {"algorithm": "--algorithm", "env_id": "--env-id", "seed": "--run-seed"}
PIECES = {
    "{algorithm}": "(?P<algorithm>[^/]+?)",
    "{env_id}": "(?P<env_id>(?:(?:ALE|MinAtar)/)?[^/]+?)",
    "{seed}": r"(?P<seed>\d+)",
    "*": "[^/]*",
}
MOST_PIECES = 8


@cache
def _pattern(layout: str) -> re.Pattern[str]:
    parts = re.split(r"(\{[^{}]*\}|\*)", layout.strip("/"))
    pieces = parts[1::2]
    fields = [piece for piece in pieces if piece != "*"]
    if not fields or set(fields) - set(PIECES) or len(set(fields)) < len(fields) or len(pieces) > MOST_PIECES:
        raise UsageError(
            f"--layout {layout}: use {{algorithm}}, {{env_id}} or {{seed}}, each at most once, and a few *"
        )
    return re.compile("/" + "".join(PIECES.get(part) or re.escape(part) for part in parts) + "$")


@dataclass(frozen=True)
class Labels:
    layouts: tuple[str, ...] = ()
    algorithm: str | None = None
    env_id: str | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        for layout in self.layouts:
            _pattern(layout)

    def _matched(self, path: Path, for_files: bool) -> dict[str, str]:
        """What the first layout to match the end of this path says. A layout for files has a dot in its last part."""
        layouts = [layout for layout in self.layouts if not for_files or "." in layout.rpartition("/")[2]]
        matches = (_pattern(layout).search(path.absolute().as_posix()) for layout in layouts)
        return next((match.groupdict() for match in matches if match), {})

    def in_name(self, file: Path) -> dict[str, str]:
        return self._matched(file, for_files=True)

    def in_path(self, path: Path) -> dict[str, str]:
        return self._matched(path, False) if path.is_dir() else self.in_name(path) or self._matched(path.parent, False)

    def fill(self, path: Path, found: Mapping[str, Any], usual: Mapping[str, Any] = {}) -> dict[str, Any]:
        """What the file holds comes first, then --layout, then the tool's `usual` layout, then the other options."""
        labels = {key: value for key in FLAGS if (value := getattr(self, key)) is not None}
        labels |= {**usual, **self.in_path(path), **found}
        if lacking := [key for key in FLAGS if key not in labels]:
            flags = " and ".join(FLAGS[key] for key in lacking)
            example = "'{algorithm}/{env_id}/seed{seed}'"
            raise UsageError(
                f"{path}: nothing gives its {' or '.join(lacking)}; give {flags}, or a --layout like {example}"
            )
        return labels

    def of_run(
        self, path: Path, found: Mapping[str, Any], usual: Mapping[str, Any], remarks: Remarks
    ) -> tuple[str, str, int]:
        """As `fill`. Where nothing gives the seed, the "number" that the tool's layout gave the run stands in."""
        labels = self.fill(path, found, {"seed": self.seed, **usual} if "number" in usual else usual)
        if labels["seed"] is None:
            labels["seed"] = usual["number"]
            remarks.note("SB3 numbers its folders and saves no seed in them, so a folder's number stands for its seed.")
        return display_name(labels["algorithm"]), one_line(labels["env_id"]), int(labels["seed"])
