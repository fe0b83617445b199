"""Reads a user's reference scores: for each environment, the returns that count as 0 and as 1."""

from pathlib import Path

from .sheet import Sheet

Reference = dict[str, tuple[float, float]]
ALIASES = {"env_id": ["env", "environment", "game"], "low": ["random", "min"], "high": ["human", "expert", "max"]}


def read_reference(path: Path) -> Reference:
    sheet = Sheet(path, ALIASES, lambda names: set(ALIASES) <= names, "env_id, low and high")
    reference: Reference = {}
    for (line, low, high), env_id in zip(
        sheet.numbers(["low", "high"]).itertuples(), sheet.text("env_id"), strict=True
    ):
        if not low < high:
            raise sheet.error(line, f"{env_id} needs a low score, and a high score above it")
        if reference.setdefault(env_id, (low, high)) != (low, high):
            raise sheet.error(line, f"{env_id} has other scores in an earlier row")
    return reference
