"""What the training tests share."""

import json
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import es_c51
import es_c51_atari
import mwg
import mwg_atari
import ql_c51
import ql_c51_atari
from analysis.play.loader import load_script

SCRIPTS = (es_c51, ql_c51, es_c51_atari, ql_c51_atari, mwg_atari, mwg)
KINDS = (es_c51, es_c51_atari, mwg_atari, mwg)


needs_minatar = pytest.mark.skipif(not find_spec("minatar"), reason="needs `pip install minatar`")


def name_of(value):
    return getattr(value, "__name__", None)


def short(script, log_dir, **flags):
    """Settings for a quick run that learns, copies its target network and wraps its replay."""
    if script.ATARI:
        quick = {"total_timesteps": 320, "learning_starts": 200, "buffer_size": 150, "batch_size": 4}
        quick |= {"env_id": "Qbert-v0", "target_network_frequency": 50}
    else:
        quick = {"total_timesteps": 2000, "learning_starts": 500, "buffer_size": 700, "batch_size": 16}
    return script.Args(**({"log_dir": str(log_dir), "cuda": False, "threads": 1} | quick | flags))


def fork(script, path, *edits):
    """A copy of a script with each (old, new) edit made, as a user would."""
    text = Path(script.__file__).read_text()
    for old, new in edits:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    path.write_text(text)
    return load_script(path, ())


def launch(script, flags, folder, **options):
    command = [sys.executable, script.__file__, *flags.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, **(pipes | options))


def only_run(log_dir):
    (config,) = Path(log_dir).glob("*/config.json")
    return config.parent


def status(folder):
    return json.loads((folder / "status.json").read_text())


def weights(folder):
    return torch.load(folder / "model.pt", weights_only=True)["model_weights"]


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()


def curve(folder, tag):
    return [(event.step, event.value) for event in events(folder).Scalars(tag)]


def assert_same_run(one, other):
    for name in ("episodes.csv", "eval.csv"):
        assert (one / name).read_text() == (other / name).read_text()
    for tag in ("charts/episodic_return", "losses/loss"):
        assert curve(one, tag) == curve(other, tag)
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


class Crash(BaseException):
    """Like kill -9, it leaves the status at `running` and the logs ahead of the checkpoint."""


def crash(run):
    raise Crash


def train_with(script, args, happenings):
    """Trains, and calls `happenings[step](run)` just before that step."""
    steps = script.Run.steps

    def watched(run):
        for step in steps(run):
            happenings.get(step, lambda run: None)(run)
            yield step

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(script.Run, "steps", watched)
        return script.train(args)


def stop_at(script, args, step):
    with pytest.raises(SystemExit) as stop:
        train_with(script, args, {step: lambda run: signal.raise_signal(signal.SIGTERM)})
    assert stop.value.code == 75
    return script.find_run(args)
