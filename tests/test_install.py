"""scripts/run and the wheel."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]
# Stands in for the system's and for the venv's python, and logs each call.
PYTHON = """#!/bin/sh
echo "$*" >> "$CALLS"
case "$*" in
  "-m venv"*) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" && cp "$0" "$4/bin/pip" ;;
  "-m pip"*) cat >> "$CALLS"; exit "${PIP_FAILS:-0}" ;;
  --version) case "$0" in */.venv/*) echo "Python ${IN_VENV:-3.14.8}" ;; *) echo "Python ${SYSTEM:-3.14.8}" ;; esac ;;
esac
"""
SMI = '#!/bin/sh\ncase "$1" in *driver*) echo "${DRIVER:-580.65.06}" ;; *) echo "${CARDS:?}" ;; esac'


@pytest.fixture
def run(tmp_path):
    clone = tmp_path / "a clone"
    (clone / "scripts").mkdir(parents=True)
    shutil.copy(ROOT / "scripts" / "run", clone / "scripts")
    shutil.copy(ROOT / "requirements.txt", clone)
    shutil.copy(ROOT / ".python-version", clone)
    for name, text in {"python3.14": PYTHON, "nvidia-smi": SMI}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def run(**variables):
        calls = tmp_path / "calls"
        calls.write_text("")
        variables |= {"PATH": f"{tmp_path}:{os.defpath}", "CALLS": str(calls)}
        subprocess.run([shutil.which("bash"), clone / "scripts" / "run", "train.py", "--seed", "3"], env=variables)
        return calls.read_text()

    run.requirements = clone / "requirements.txt"
    return run


def test_run_installs_only_when_missing_or_stale(run):
    assert "train.py" not in run(PIP_FAILS="1")
    first = run()
    assert "-m pip install" in first and first.endswith("train.py --seed 3\n") and "cu126" not in first
    assert run() == "train.py --seed 3\n"
    run.requirements.write_text("torch==2.16.1\n")
    assert "-m pip install" in run()


def test_a_venv_of_another_python_is_remade_but_only_with_the_right_one(run):
    run()
    run.requirements.write_text("torch==2.16.1\n")
    refused = run(IN_VENV="3.11.7", SYSTEM="3.15.1")
    assert "--clear" not in refused and "train.py" not in refused
    assert "--clear" in run(IN_VENV="3.11.7")
    assert "torch==2.16.1+cpu" in (kept := run(TORCH_BUILD="cpu")) and "--clear" not in kept


def test_run_picks_the_build_that_a_p100_needs_and_keeps_it(run):
    assert "cu126" not in run(CARDS="9.0\n12.0")
    install = run(CARDS="8.0\n6.0")
    assert "torch==2.14.1+cu126" in install and install.count("torch==") == 1 and "numpy==" in install
    assert run() == "train.py --seed 3\n"  # back on the login node


def test_run_picks_a_build_that_the_driver_can_run(run):
    assert "cu126" not in run(CARDS="12.0", DRIVER="570.86.15")  # which that build has no kernels for
    assert "torch==2.14.1+cu126" in run(CARDS="8.0", DRIVER="535.104.05")


def test_the_wheels_commands_work_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"distrl"}
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "-t", site, wheel], check=True
    )
    commands = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert {path.name for path in (site / "bin").iterdir()} == set(commands)

    def output(command, *words):
        variables = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([site / "bin" / command, *words], cwd=tmp_path, env=variables, text=True)

    assert "Finished 300 steps" in output("es-c51", "--total-timesteps", "300")
    assert "Finished 300 steps" in output("mwg", "--total-timesteps", "300", "--log-dir", "other")
    assert "1 of 1 runs needed nothing" in output("distrl-upgrade", "runs")
    assert "ES-C51" in output("distrl-analysis", "report", "runs")
    assert "mean" in output("distrl-analysis", "evaluate", *map(str, tmp_path.glob("runs/CartPole*")))
    assert str(site / "distrl" / "ql_c51.py") in output("distrl-sweep", "list", "quick")
