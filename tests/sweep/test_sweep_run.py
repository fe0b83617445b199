"""`run` and `status`."""

import json
import os
import signal
import socket
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from slurm_cluster import wait_for

from scripts.study import local, pool
from scripts.study.grid import load_grid
from scripts.study.job import lease
from scripts.study.status import sha256


def test_a_repeat_starts_only_what_is_left(study):
    study.grid(seeds=[1, 2, 3])
    assert study.sweep("run", "--seed", "2").returncode == 0
    assert study.states() == {"Done__toy__1": "missing", "Done__toy__2": "finished", "Done__toy__3": "missing"}
    assert study.sweep("run").returncode == 0
    assert study.sweep("run").stderr == "Not starting: 3 finished\n"
    assert [launch["seed"] for launch in study.launches()] == [1, 2, 3]


def test_failures_are_named_with_their_logs_and_spare_the_rest(study):
    study.grid(envs=["Crash", "Refuse", "Die", "Done"])
    done = study.sweep("run", "--jobs", "1")
    assert done.returncode == 1
    for report in done.stderr, study.sweep("status").stdout:
        assert "1 finished, 3 failed" in report
        for env, reason in ("Crash", "the loss is NaN"), ("Refuse", "not enough memory"), ("Die", "signal 9"):
            log = study.runs / "sweep" / "logs" / f"{env}__toy__1.log"
            assert any(reason in line and line.endswith(str(log)) for line in report.splitlines())
            assert log.exists()
    assert study.sweep("run", "--env", "Crash").returncode == 1
    assert (len(study.launches("Crash*")), len(study.launches("Die*"))) == (2, 1)


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGUSR2)]
)
def test_a_signal_saves_the_runs_and_the_same_command_continues(study, send, number):
    study.grid(envs=["Wait"], seeds=[1, 2, 3])
    sweep = study.start("run", "--jobs", "2")
    wait_for(lambda: study.sweep("status").stdout.count(" 25%") == 2)
    assert list(study.states().values()) == ["running", "running", "missing"]
    send(sweep.pid, number)
    assert sweep.wait(10) == 75
    assert "Traceback" not in sweep.stderr.read()
    assert "stopped   Wait__toy__2   50%  50/100  return 12.5\n" in study.sweep("status").stdout
    (study.runs / "go").touch()
    assert study.sweep("run").returncode == 0
    assert set(study.states().values()) == {"finished"}


def test_two_sweeps_share_a_grid(study):
    study.grid(envs=["Wait"], seeds=[1, 2])
    first = study.start("run", "--jobs", "1")
    wait_for(study.launches)
    second = study.start("run", "--jobs", "1")
    wait_for(lambda: len(study.launches()) == 2)
    assert study.sweep("run").stderr == "Not starting: 2 running\n"
    first.terminate()
    assert first.wait(10) == 75
    (study.runs / "go").touch()
    assert second.wait(10) == 0
    assert [launch["seed"] for launch in study.launches()] == [1, 2]


def test_a_job_that_another_sweep_or_process_holds_is_waited_for(study, monkeypatch):
    monkeypatch.setattr(pool, "RETRY_SECONDS", 0)
    study.grid(envs=["Done", "Held"])
    jobs, reports = [run.job for run in load_grid(Path("grid.toml"), study.runs)], []
    (other := lease(jobs[0].claim)).acquire()

    def report(job, outcome):
        reports.append((job.name[:4], outcome))
        if outcome == "finished":
            other.release()

    assert pool.run_jobs(jobs, [{}], report) == 0
    assert reports == [("Done", pool.WAITING), ("Held", pool.WAITING), ("Held", "finished"), ("Done", "finished")]


def test_a_lease_from_another_node_counts_while_it_is_renewed(study):
    study.grid()
    claim = load_grid(Path("grid.toml"), study.runs)[0].job.claim
    with lease(claim):
        marker = claim.read_text()
    claim.write_text(marker.replace(socket.gethostname(), "another-node"))
    assert study.states() == {"Done__toy__1": "running"}
    os.utime(claim, (0, 0))
    assert study.states() == {"Done__toy__1": "missing"}


def test_a_closed_pipe_doesnt_end_the_sweep(study):
    study.grid(seeds=[1, 2, 3])
    sweep = study.start("run", "--jobs", "1")
    sweep.stderr.close()
    assert sweep.wait(20) == 0 and len(study.launches()) == 3
    study.processes.clear()


def test_runs_from_an_older_script_are_counted(study):
    study.grid(seeds=[1, 2])
    study.sweep("run")
    Path("toy.py").write_text(Path("toy.py").read_text() + "# edited\n")
    sha256.cache_clear()
    assert study.sweep("run").stderr == "Not starting: 2 finished (2 by an older version of the script)\n"


def test_real_runs_are_told_apart_by_their_lists_and_a_finish_outdates_a_failure(study):
    flags = "flags = { total_timesteps = 60, v_max = [9, 9.5], env_kwargs = [{}, { sutton_barto_reward = true }] }"
    study.grid(flags, scripts=["es_c51"], envs=["CartPole-v1"])
    runs = load_grid(Path("grid.toml"), study.runs)
    failed = runs[0].script.train(runs[0].args)
    (failed / "model.pt").unlink()
    (failed / "status.json").write_text(
        json.dumps({"state": "failed", "step": 1, "checkpoint_step": 0, "error": "oops"})
    )
    assert study.sweep("status").stdout.endswith(": 1 failed, 3 missing\n")
    for run in runs[0], runs[3]:
        run.script.train(replace(run.args, resume=False))
    assert study.states() == {run.job.name: "finished" if run in (runs[0], runs[3]) else "missing" for run in runs}
    assert study.sweep("status").stdout.count("60/60  return ") == 2

    study.grid(flags.replace("= 60", "= 60, extra_timesteps = 5"), scripts=["es_c51"], envs=["CartPole-v1"])
    assert study.sweep("status").stdout.endswith(": 2 stopped, 2 missing\n")


def test_the_lock_tells_a_run_started_by_hand_from_a_killed_one(study):
    study.grid()
    folder = study.runs / "Done__toy__1__0"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    (folder / "status.json").write_text(json.dumps({"state": "running", "step": 10}))
    with FileLock(folder / "lock"):
        assert study.sweep("run").stderr == "Not starting: 1 running\n"
    assert study.states() == {"Done__toy__1": "stopped"}
    (folder / "damaged").touch()
    assert "status.json is damaged" in study.sweep("status").stdout


def test_atari_runs_share_the_cores_and_gpus(study, monkeypatch):
    monkeypatch.setattr(local, "count_cores", lambda: 8)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    study.grid(scripts=["toy_atari.py"], seeds=[1, 2, 3, 4])
    assert study.sweep("run", "--jobs", "4").returncode == 0
    assert [(launch["gpu"], launch["cores"]) for launch in study.launches()] == [("3", "2"), ("5", "2")] * 2


@pytest.mark.parametrize(
    ("cores", "gpus", "free", "jobs"), [(8, 0, 1000, 8), (8, 0, 35, 3), (32, 2, 1000, 8), (8, 0, 5, 1)]
)
def test_the_scarcest_resource_sets_the_default_jobs(cores, gpus, free, jobs):
    runs = [
        SimpleNamespace(memory_bytes=lambda gpu, size=size: size, args=SimpleNamespace(cuda=True)) for size in (1, 10)
    ]
    assert local.default_jobs(runs, cores, gpus, free) == jobs
