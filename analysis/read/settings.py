"""Settings in one spelling, so that those of different files and formats can be compared."""

import json
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from .record import MEASURES, Record, Settings, Value, grouped

# The columns that tables of runs have of their own. A setting of such a name gets a prefix.
RESERVED = {"run", "algorithm", "env_id", "seed", "source", "tool", "state", "scored", "stray", "script", "code"}
RESERVED |= {"notes", "parallel", *MEASURES}
WORDS = {"true": True, "false": False, "null": None}


def parsed(value: Any) -> Any:
    """With numbers and truth values as themselves, though they were saved as text, and 1e6 the same as 1000000."""
    if isinstance(value, dict):
        return {str(key): parsed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [parsed(each) for each in value]
    if isinstance(value, str):
        if value.lower() in WORDS:
            return WORDS[value.lower()]
        try:
            number = int(value) if value.isdecimal() else float(value)
        except ValueError:
            return value
        value = value if "_" in value else number
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 1e15 else value if math.isfinite(value) else str(value)
    return value


def plain(value: Any) -> Value:
    """Fit for one cell of a table."""
    value = parsed(value)
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True, ensure_ascii=False)
    return "None" if value is None else value


def as_settings(given: Mapping[str, Any]) -> Settings:
    return {f"setting_{key}" if key in RESERVED else key: plain(value) for key, value in given.items()}


def with_defaults[R: Record](records: list[R]) -> list[R]:
    """A flag that an older run lacks counts as its default, as the first run to have that flag recorded it."""
    kinships: list[Callable[[Record], Hashable]] = [
        lambda record: (record.tool, record.script, record.settings.get("script_algorithm")),
        lambda record: (record.tool, record.algorithm, record.env_id),  # a script may have been renamed
    ]
    for kinship in kinships:
        defaults: dict[Hashable, Settings] = {}
        for kin in grouped(records, kinship):
            newest_first = sorted(kin, key=lambda record: record.launch, reverse=True)
            defaults[kinship(kin[0])] = {key: value for each in newest_first for key, value in each.defaults.items()}
        records = [replace(record, settings=defaults[kinship(record)] | record.settings) for record in records]
    return records
