"""What `submit` asks of SLURM, against stand-ins for its commands."""

import os
import shlex
import subprocess

import pytest

from scripts.study.slurm import SBATCH_SCRIPT


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Sets what a SLURM command does, as a line of shell."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def define(name, line):
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)

    define("sbatch", "printf '%s\\n' \"$@\" > sbatch.args; echo '7;cluster'")
    define("scontrol", "echo 'MaxArraySize            = 1001'")
    define("squeue", "")
    return define


def dry_run(study, *options):
    done = study.sweep("submit", "--dry-run", *options)
    assert done.returncode == 0, done.stderr
    assert not study.runs.exists()
    return [dict(word.split("=", 1) for word in shlex.split(line) if "=" in word) for line in done.stdout.splitlines()]


def test_only_atari_asks_for_a_gpu_and_can_share_it(study, program):
    study.grid(scripts=["toy_atari.py", "toy.py"], seeds=[1, 2, 3, 4, 5])
    shapes = [
        [array.get(key) for key in ("--array", "--gres", "--cpus-per-task", "--mem")]
        for array in dry_run(study, "--runs-per-gpu", "3")
    ]
    assert shapes == [["0-4", None, "1", "2G"], ["0-1", "gpu:1", "6", "30G"]]
    assert ["--gres" in array for array in dry_run(study, "--gres", "none")] == [False, False]


def test_runs_without_a_granted_gpu_use_the_cpu(study, program):
    study.grid(scripts=["toy_atari.py"])
    for options, words in (["--gres=none"], 1), (["--gres=none", "--", "--gpus=1"], 0), ([], 0):
        study.sweep("submit", *options)
        assert (study.runs / "sweep" / "slurm" / "7.job").read_text().count("--no-cuda") == words


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ("--mem-per-cpu=4G", "--mem"),
        ("--mem-per-gpu=4G", "--mem"),
        ("--cpus-per-gpu=2", "--cpus-per-task"),
        ("--gpus=1", "--gres"),
    ],
)
def test_the_users_option_replaces_its_rival(study, program, theirs, ours):
    study.grid(scripts=["toy_atari.py"])
    (study.folder / "site.sbatch").write_text(f"#!/bin/sh\n#SBATCH {theirs}\n")
    for options in ["--", theirs], ["--sbatch-script", "site.sbatch"]:
        assert {"--mem", "--cpus-per-task", "--gres"} - dry_run(study, *options)[0].keys() == {ours}


def test_a_site_with_a_submit_limit_gets_the_grid_in_parts(study, program):
    study.grid(seeds=[1, 2, 3, 4, 5])
    done = study.sweep("submit", "--max-tasks", "3")
    assert (done.stdout, done.stderr) == ("Submitted job 7: runs 3, tasks 3\n", "2 runs are left for a later submit\n")
    program("squeue", "echo 7_0; echo 7_1; echo 7_2")
    assert "runs 2" in study.sweep("submit", "--max-tasks", "3").stdout
    program("squeue", "")
    program("sbatch", "echo 'sbatch: error: AssocMaxSubmitJobLimit' >&2; exit 1")
    assert "--max-tasks" in study.refusal("submit")


def test_options_reach_sbatch_as_text(study, program):
    study.grid()
    wanted = {"--account": "it's $(ours)", "--partition": "gpu", "--time": "1-0", "--mem": "2G"}
    [array] = dry_run(study, *(f"{key}={value}" for key, value in wanted.items()), "--", "--qos=a b")
    assert array.items() >= (wanted | {"--qos": "a b"}).items()


@pytest.mark.parametrize("config", ["MaxArraySize = 2", "MaxArraySize = 99\nSchedulerParameters = max_array_tasks=2"])
def test_arrays_split_at_the_limit_and_keep_the_throttle(study, program, config):
    program("scontrol", f"echo '{config}'")
    study.grid(seeds=[1, 2, 3, 4, 5])
    arrays = dry_run(study, "--throttle", "2")
    assert [(array["--array"], "--dependency" in array) for array in arrays] == [
        ("0-1%2", False),
        ("0-1%2", True),
        ("0-0%2", True),
    ]


def test_a_repeat_leaves_out_what_is_still_queued(study, program):
    study.grid(seeds=[1, 2])
    assert study.sweep("submit").stdout == "Submitted job 7: runs 2, tasks 2\n"
    program("squeue", "echo 7_1; echo 8_0; echo 9_N/A")
    assert study.states() == {"Done__toy__1": "missing", "Done__toy__2": "queued"}
    assert study.sweep("run").returncode == 0
    assert [launch["seed"] for launch in study.launches()] == [1]
    assert study.sweep("submit").stderr == "Not starting: 1 finished, 1 queued\n"
    program("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    assert "Unable to contact" in study.refusal("submit")


def test_a_requeued_task_ignores_the_grid_and_its_crashed_run(study, program):
    study.grid("flags.note = 'before'", scripts=["toy_atari.py"], envs=["Crash", "Done"])
    study.sweep("submit", "--runs-per-gpu", "2")
    study.grid("flags.note = 'after'", scripts=["toy_atari.py"], envs=["Crash", "Done"])
    task = (study.folder / "sbatch.args").read_text().splitlines()[-4:]
    turns = ({"SLURM_ARRAY_TASK_ID": "0", "SLURM_RESTART_COUNT": count} for count in "01")
    codes = [subprocess.run(task, env=os.environ | turn).returncode for turn in turns]
    assert codes == [1, 0]
    assert [launch["note"] for launch in study.launches("Crash*")] == ["before"]
    study.sweep("submit")
    program("squeue", "echo 7_0")
    assert study.states() == {"Done__toy_atari__1": "finished", "Crash__toy_atari__1": "queued"}


def test_refusals(study, program, monkeypatch):
    study.grid(envs=["Refuse"])
    study.sweep("run")
    program("sbatch", "echo 'sbatch: error: invalid partition' >&2; exit 1")
    assert "invalid partition" in study.refusal("submit", "--partition", "nope")
    assert study.states() == {"Refuse__toy__1": "failed"}
    assert "no such sbatch script" in study.refusal("submit", "--sbatch-script", "nope")
    assert "backslash" in study.refusal("submit", "--log-dir", "a\\b")
    program("scontrol", "echo 'no controller' >&2; exit 1")
    assert "no controller" in study.refusal("submit")
    assert study.sweep("submit", "--dry-run").stdout.startswith("sbatch ")
    monkeypatch.setenv("PATH", "")
    assert "needs SLURM" in study.refusal("submit")
    assert study.sweep("submit", "--dry-run").stdout.startswith("sbatch ")


@pytest.mark.parametrize(
    ("code", "state", "count", "requeued"),
    [
        (75, "RUNNING None", 0, True),
        (75, "COMPLETING TimeLimit", 0, True),
        (137, "RUNNING None", 0, True),
        (75, "COMPLETING None", 0, False),
        (75, "RUNNING None", 500, False),
        (1, "RUNNING None", 0, False),
        (0, "RUNNING None", 0, False),
    ],
)
def test_when_the_sbatch_script_requeues(program, code, state, count, requeued):
    program("squeue", f"echo {state}")
    program("scontrol", 'echo "$@"')
    task = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2", "SLURM_RESTART_COUNT": str(count)}
    command = ["bash", SBATCH_SCRIPT, "sh", "-c", f"exit {code}"]
    done = subprocess.run(command, env=os.environ | task, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, "requeue 7_2\n" if requeued else "")
