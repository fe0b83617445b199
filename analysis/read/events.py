"""Reads TensorBoard event files. It decodes only the records that it needs, which TensorBoard's own loader can't."""

import mmap
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.util.tensor_util import make_ndarray

from .record import Series, within_limit

EVENTS = "events.out.tfevents."
# A record is an 8-byte length, its checksum, the event, and the event's checksum.
HEADER, FOOTER = 12, 4
RESTART_BYTES = 24  # a restart marker is a time, a step and a status, so it is no longer than this
LEAD_BYTES = 64  # nor does a scalar's tag come further than this into its record
TAIL = 200  # the last records show how far the run got, even with an evaluation logged after it
LARGEST_EVENTS = 2**33

Points = list[tuple[int, float]]


@dataclass
class Launch:
    """One event file."""

    points: dict[str, Points]
    texts: list[str] = field(default_factory=list)
    restart: int | None = None
    """the step from which it replaces earlier launches, if it says"""
    last_step: int = 0
    seconds: float = 0.0


def event_files(folder: Path) -> list[Path]:
    """In the order of their launch."""
    return sorted(folder.glob(f"{EVENTS}*"))


def _mapped(file: Path) -> mmap.mmap:
    with within_limit(file, LARGEST_EVENTS).open("rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)


def _intact(data: mmap.mmap, start: int, end: int) -> bool:
    crc = google_crc32c.value(data[start:end])
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF == int.from_bytes(data[end : end + FOOTER], "little")


def _checked(data: mmap.mmap, start: int, end: int) -> bytes:
    if not _intact(data, start, end):
        raise ValueError(f"an event file fails its checksum at byte {start}")
    return data[start:end]


def _boundaries(data: mmap.mmap) -> list[int]:
    """Where each whole record starts, and where the last one ends. A killed run may leave part of another."""
    bounds, position, size, unpack = [0], 0, len(data), struct.Struct("<Q").unpack_from
    while position + HEADER <= size:
        position += HEADER + FOOTER + unpack(data, position)[0]
        if position > size:
            _checked(data, bounds[-1], bounds[-1] + 8)  # tells a record that was cut short from a corrupt length
            break
        bounds.append(position)
    return bounds


def _events(data: mmap.mmap, tags: Sequence[str]) -> Iterator[Event]:
    """The events that mention a tag, the restart markers, the first event and the last few."""
    bounds = _boundaries(data)
    count = len(bounds) - 1
    wanted = {0, *range(max(count - TAIL, 0), count)}
    wanted.update(np.flatnonzero(np.diff(bounds) <= HEADER + RESTART_BYTES + FOOTER).tolist())
    for tag in tags:
        hit = -1
        while (hit := data.find(tag.encode(), hit + 1)) >= 0:
            wanted.add(bisect_right(bounds, hit) - 1)
    for index in sorted(wanted - {count}):
        yield Event.FromString(_checked(data, bounds[index] + HEADER, bounds[index + 1] - FOOTER))


def _number(value: Summary.Value) -> float:
    return make_ndarray(value.tensor).item() if value.HasField("tensor") else value.simple_value


def read_launch(file: Path, tags: Sequence[str], text_tag: str) -> Launch:
    launch, times = Launch({tag: [] for tag in tags}), []
    if not file.stat().st_size:
        return launch
    with _mapped(file) as data:
        for event in _events(data, [*tags, text_tag]):
            times.append(event.wall_time)
            launch.last_step = max(launch.last_step, event.step)
            if event.session_log.status == SessionLog.START:
                launch.restart = event.step
            for value in event.summary.value:
                if value.tag in launch.points:
                    launch.points[value.tag].append((event.step, _number(value)))
                elif value.tag.removesuffix("/text_summary") == text_tag:
                    launch.texts.append(b"".join(value.tensor.string_val).decode())
    launch.seconds = times[-1] - times[0] if times else 0
    return launch


def joined(launches: Sequence[Launch], tag: str) -> Series:
    """A restart replaces what was logged from its step on. Without a marker, its first point tells that step."""
    points: Points = []
    for launch in launches:
        starts = [step for step, _ in launch.points[tag][:1]] + ([] if launch.restart is None else [launch.restart])
        points = [point for point in points if not starts or point[0] < min(starts)] + launch.points[tag]
    steps, values = np.array(sorted(points, key=lambda point: point[0]), float).reshape(-1, 2).T
    return Series(steps, values)


def last_step_of(file: Path, tag: str) -> int:
    """The step of a tag's last point, found from the file's end. It is 0 if there is none."""
    if not file.stat().st_size:
        return 0
    with _mapped(file) as data:
        hit = data.rfind(tag.encode())
        for start in range(max(hit - LEAD_BYTES, 0), hit):
            end = start + HEADER + int.from_bytes(data[start : start + 8], "little")
            if end > hit and _intact(data, start, start + 8) and _intact(data, start + HEADER, end):
                event = Event.FromString(data[start + HEADER : end])
                return event.step if any(value.tag == tag for value in event.summary.value) else 0
    return 0
