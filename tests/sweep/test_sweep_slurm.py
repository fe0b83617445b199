"""The whole of `submit` on a real cluster. The cases share one test because most of it is waiting for SLURM's clock."""

import json
import re
from pathlib import Path

import psutil
import pytest
import torch
from slurm_cluster import slurm, wait_for

LEARNERS = """
scripts = ["es_c51"]
envs = ["sweep_slow_env:SlowPole-v0"]
seeds = [1, 2, 3]
flags = { total_timesteps = 3000, learning_starts = 20, buffer_size = 100, checkpoint_minutes = 0.02 }
"""


def submit(study, *options, grid="grid.toml"):
    done = study.sweep("submit", *options, grid=grid)
    assert done.returncode == 0, done.stderr
    return re.findall(r"Submitted job (\d+)", done.stdout)


def restarts(task):
    return int(re.search(r"Restarts=(\d+)", slurm("scontrol", "show", "job", task))[1])


def checkpoint_step(log_dir, seed):
    return sum(json.loads(path.read_text())["checkpoint_step"] for path in log_dir.glob(f"*__{seed}__*/status.json"))


def trainer(log_dir, seed):
    """The process of one of this test's runs."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if str(log_dir) in words and "--seed" in words and words[words.index("--seed") + 1] == str(seed):
            return process
    raise AssertionError(f"seed {seed} isn't running")


@pytest.mark.slurm
def test_a_study_survives_the_cluster(study, cluster, monkeypatch):
    slow, runs, unbroken = study.folder / "slow", study.folder / "runs" / "learners", study.folder / "unbroken"
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("SLOW_WHILE", str(slow))
    Path("learners.toml").write_text(LEARNERS)
    slow.touch()

    # Seed 1 is warned of its time limit. Seed 2 gets no usable warning, only the limit's SIGTERM. Seed 3 is pre-empted.
    [warned] = submit(study, "--seed=1", "--time=1", "--", "--signal=B:USR1@10", grid="learners.toml")
    [unwarned] = submit(study, "--seed=2", "--time=1", "--", "--signal=B:CONT@10", grid="learners.toml")
    [preempted] = submit(study, "--partition=spare", "--mem=40G", grid="learners.toml")
    assert submit(study, grid="learners.toml") == []
    Path("learners.toml").write_text(LEARNERS.replace("3000", "5000"))  # too late to reach the queued jobs

    study.grid(envs=["Crash", "Die", "Wait", "Done"])
    toys, _ = submit(study)  # the cluster's arrays hold 3 tasks
    expected = {
        "Done__toy__1": "finished",
        "Wait__toy__1": "running",
        "Crash__toy__1": "failed",
        "Die__toy__1": "failed",
    }
    wait_for(lambda: study.states() == expected and study.launches("Wait*"), 60)
    slurm("scancel", toys)
    expected["Wait__toy__1"] = "stopped"
    wait_for(lambda: study.states() == expected)

    wait_for(lambda: checkpoint_step(runs, 3) > 40, 60)
    trainer(runs, 3).kill()
    killed_at = checkpoint_step(runs, 3)
    wait_for(lambda: checkpoint_step(runs, 3) > killed_at + 40, 60)
    assert restarts(f"{preempted}_0") == 0
    slurm("sbatch", "--mem=40G", "--output=/dev/null", "--wrap=true")  # the node has room for only one such job

    Path("learners.toml").write_text(LEARNERS)
    monkeypatch.setenv("SLOW_WHILE", "")
    assert study.sweep("run", "--log-dir", str(unbroken), grid="learners.toml").returncode == 0

    for array in preempted, warned, unwarned:
        wait_for(lambda array=array: restarts(f"{array}_0"), 120)
    slow.unlink()
    wait_for(lambda: not slurm("squeue", "--noheader"), 120)

    assert "TIME LIMIT" not in (runs / "sweep" / "slurm" / f"{warned}_0.out").read_text()
    assert "TIME LIMIT" in (runs / "sweep" / "slurm" / f"{unwarned}_0.out").read_text()
    assert study.sweep("status", grid="learners.toml").stdout.endswith(": 3 finished\n")
    for seed in 1, 2, 3:
        [broken], [whole] = (list(folder.glob(f"*__{seed}__*/")) for folder in (runs, unbroken))
        assert len(list(broken.glob("events.*"))) > 1
        assert (broken / "episodes.csv").read_text() == (whole / "episodes.csv").read_text()
        weights = (torch.load(folder / "model.pt", weights_only=True)["model_weights"] for folder in (broken, whole))
        torch.testing.assert_close(*weights, rtol=0, atol=0)

    assert study.states() == expected
    assert [len(study.launches(f"{env}*")) for env in ("Crash", "Die", "Wait")] == [1, 3, 1]
    assert not list(study.folder.rglob("oops"))
