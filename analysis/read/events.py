"""A quick reader of TensorBoard event files. It decodes only the records that it needs."""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.util.tensor_util import make_ndarray

from .record import Series

# A record is an 8-byte length, its checksum, the event, and the event's checksum.
HEADER, FOOTER = 12, 4
RESTART_BYTES = 24  # a restart marker is a time, a step and a status, so it is no longer than this
TAIL = 200  # the last records show how far the run got, even with an evaluation logged after it


@dataclass
class Log:
    scalars: dict[str, Series]
    text: str = ""
    last_step: int = 0
    seconds: float = 0.0


def _checked(data: bytes, start: int, end: int) -> bytes:
    crc = google_crc32c.value(data[start:end])
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != int.from_bytes(data[end : end + 4], "little"):
        raise ValueError(f"an event file fails its checksum at byte {start}")
    return data[start:end]


def _boundaries(data: bytes) -> list[int]:
    """Where each whole record starts, and where the last one ends. A killed run may leave part of another."""
    bounds, position, size, unpack = [0], 0, len(data), struct.Struct("<Q").unpack_from
    while position + HEADER <= size:
        position += HEADER + FOOTER + unpack(data, position)[0]
        if position > size:
            _checked(data, bounds[-1], bounds[-1] + 8)  # tells a record that was cut short from a corrupt length
            break
        bounds.append(position)
    return bounds


def _events(data: bytes, tags: Sequence[str]) -> Iterator[Event]:
    """The events that mention a tag, the restart markers, the first event and the last few."""
    bounds = _boundaries(data)
    count = len(bounds) - 1
    wanted = {0, *range(max(count - TAIL, 0), count)}
    wanted.update(np.flatnonzero(np.diff(bounds) <= HEADER + RESTART_BYTES + FOOTER).tolist())
    for tag in tags:
        wanted.update(bisect_right(bounds, hit.start()) - 1 for hit in re.finditer(re.escape(tag.encode()), data))
    for index in sorted(wanted - {count}):
        yield Event.FromString(_checked(data, bounds[index] + HEADER, bounds[index + 1] - FOOTER))


def _number(value: Summary.Value) -> float:
    return make_ndarray(value.tensor).item() if value.HasField("tensor") else value.simple_value


def _series(points: list[tuple[int, float]]) -> Series:
    return Series(*np.array(sorted(points, key=lambda point: point[0]), float).reshape(-1, 2).T)


def read_events(files: Sequence[Path], tags: Sequence[str], text_tag: str) -> Log:
    """Every point of `tags`, from files in launch order. A restart replaces what was logged from its step on."""
    log = Log({})
    points: dict[str, list[tuple[int, float]]] = {tag: [] for tag in tags}

    def purge(tag: str, step: int) -> None:
        points[tag] = [point for point in points[tag] if point[0] < step]

    for file in files:
        times, seen, last_step = [], set(), 0
        for event in _events(file.read_bytes(), [*tags, text_tag]):
            times.append(event.wall_time)
            last_step = max(last_step, event.step)
            if event.session_log.status == SessionLog.START:
                for tag in tags:
                    purge(tag, event.step)
            for value in event.summary.value:
                if value.tag in points:
                    if value.tag not in seen:  # a fork that restarts without purge_step leaves no marker
                        seen.add(value.tag)
                        purge(value.tag, event.step)
                    points[value.tag].append((event.step, _number(value)))
                elif value.tag.removesuffix("/text_summary") == text_tag:
                    log.text = b"".join(value.tensor.string_val).decode()
        log.last_step = last_step or log.last_step
        log.seconds += times[-1] - times[0] if times else 0
    log.scalars = {tag: _series(points[tag]) for tag in tags}
    return log
