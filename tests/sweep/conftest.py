import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from slurm_cluster import PROGRAMS, running_cluster

from scripts.study.cli import main

HERE = Path(__file__).parent
SWEEP = HERE.parents[1] / "scripts" / "sweep.py"


class Study:
    """A working folder with an awkward name, the toy scripts and one grid, `grid.toml`."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.processes = folder, capsys, []
        self.runs = folder / "runs" / "grid"

    def grid(self, text="", **keys):
        keys = {"scripts": ["toy.py"], "envs": ["Done"], "seeds": [1]} | keys
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        (self.folder / "grid.toml").write_text("\n".join([*lines, text]))

    def sweep(self, command, *options, grid="grid.toml"):
        self.capsys.readouterr()
        code = main([command, grid, *options])
        return subprocess.CompletedProcess(command, code, *self.capsys.readouterr())

    def refusal(self, command, *options, grid="grid.toml"):
        done = self.sweep(command, *options, grid=grid)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done
        return done.stderr

    def start(self, command, *options):
        words = [sys.executable, SWEEP, command, "grid.toml", *options]
        self.processes.append(subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True))
        return self.processes[-1]

    def states(self):
        return {line.split()[1]: line.split()[0] for line in self.sweep("status").stdout.splitlines()[:-1]}

    def launches(self, pattern="*"):
        files = sorted(self.runs.glob(f"{pattern}/launches.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]


@pytest.fixture
def study(tmp_path, monkeypatch, capsys):
    folder = tmp_path / """it's "my" $(touch oops) 100%a study"""
    folder.mkdir()
    for name in "toy.py", "toy_atari.py":
        shutil.copy(HERE / "toy_trainer.py", folder / name)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    study = Study(folder, capsys)
    yield study
    for process in study.processes:
        process.terminate()
        process.communicate()


@pytest.fixture
def cluster():
    absent = [program for program in PROGRAMS if not shutil.which(program)]
    if absent or os.geteuid():
        reason = f"needs slurm-wlm and munge: no {', '.join(absent)}" if absent else "starting SLURM needs root"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with running_cluster():
        yield
