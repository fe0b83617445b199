"""Which folder a command takes, and that it is the only writer there."""

import errno
import fcntl
import json
import shutil
import socket
from dataclasses import replace

import filelock
import pytest
from kit import fork, short, status, stop_at

import es_c51


@pytest.fixture
def args(tmp_path):
    return short(es_c51, tmp_path / "runs", total_timesteps=600)


def stopped(args, step):
    """A new run, as a launch without --resume always is."""
    before = set(es_c51.namesakes(args))
    stop_at(es_c51, args, step)
    (folder,) = set(es_c51.namesakes(args)) - before
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*")}


def test_only_learning_settings_tell_runs_apart(args):
    folder, resume = stopped(args, 100), replace(args, resume=True, checkpoint_minutes=3.0, eval_frequency=9)
    others = [{"gamma": 0.9}, {"seed": 2}, {"exp_name": "other"}, {"total_timesteps": 700}, {"max_episode_steps": 9}]
    for other in [*others, {"env_kwargs": {"sutton_barto_reward": True}}]:
        assert es_c51.find_run(replace(resume, **other)) is None
    assert es_c51.find_run(resume) == folder


def test_the_furthest_twin_is_continued_and_the_other_named(args, capsys):
    far, near = stopped(args, 500), stopped(args, 20)
    assert es_c51.train(replace(args, resume=True)) == far
    assert f"Not continuing {near}, which has the same settings" in capsys.readouterr().out


def test_a_finished_run_settles_the_attempts_before_it_but_not_a_later_one(args, capsys):
    stopped(args, 500)
    finished, resume = es_c51.train(args), replace(args, resume=True)
    before = contents(finished)
    assert es_c51.train(resume) == finished and "nothing to do" in capsys.readouterr().out
    assert stopped(args, 20) == es_c51.train(resume) != finished
    assert contents(finished) == before


@pytest.mark.parametrize("suffix", [".bak", " copy", "_old", "-2"])
def test_the_original_is_continued_and_not_its_copy(args, suffix):
    folder = stopped(args, 100)
    shutil.copytree(folder, f"{folder}{suffix}")
    assert es_c51.train(replace(args, resume=True)) == es_c51.train(replace(args, resume=True)) == folder


def test_a_near_match_is_named_with_its_flag(args, capsys):
    near = stopped(args, 100)
    assert es_c51.train(replace(args, resume=True, total_timesteps=700)) != near
    assert f"Not continuing {near}, which has --total-timesteps 600\n" in capsys.readouterr().out


@pytest.mark.parametrize("save_model", [True, False])
@pytest.mark.parametrize("text", [None, "", "{}", "[]"])
def test_nothing_finished_is_overwritten_when_its_status_is_lost(args, save_model, text):
    folder = es_c51.train(replace(args, save_model=save_model))
    (folder / "status.json").unlink() if text is None else (folder / "status.json").write_text(text)
    before = contents(folder)
    with pytest.raises(es_c51.UsageError, match=r"status\.json is missing or damaged"):
        es_c51.train(replace(args, resume=True))
    assert contents(folder) == before


def test_a_checkpoint_outlives_its_status(args):
    (folder := stopped(args, 100)).joinpath("status.json").unlink()
    assert es_c51.train(replace(args, resume=True)) == folder and status(folder)["step"] == 600


def test_a_new_flag_orphans_no_run(args, tmp_path):
    folder = stopped(args, 100)
    edited = fork(es_c51, tmp_path / "es_c51.py", ("    gamma: float", "    novelty: float = 0.5\n    gamma: float"))
    assert edited.find_run(edited.Args(**vars(args), novelty=0.6)) is None
    assert edited.train(edited.Args(**vars(args) | {"resume": True})) == folder
    config = json.loads((folder / "config.json").read_text())
    assert config["learning"]["novelty"] == config["defaults"]["novelty"] == 0.5


def test_two_processes_never_write_one_run(args):
    with filelock.FileLock(stopped(args, 100) / "lock"), pytest.raises(es_c51.UsageError, match="another process"):
        es_c51.train(replace(args, resume=True))


@pytest.fixture(params=["local", "missing"])
def no_shared_flock(request, monkeypatch):
    """A file system whose flock holds on one node only, or fails, with leases that lapse quickly."""

    def flock(*_):
        if request.param == "missing":
            raise OSError(errno.ENOSYS, "Function not implemented")

    def lease(path, **options):
        return filelock.SoftFileLease(path, lease_duration=0.6, **options | {"timeout": 1})

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(es_c51, "lease", lease)


def test_without_shared_locks_there_is_one_writer_and_a_dead_one_gives_way(args, no_shared_flock):
    folder, resume = stopped(args, 100), replace(args, resume=True)
    with es_c51.lease(folder / "lease"), pytest.raises(es_c51.UsageError, match="another process"):
        marker = (folder / "lease").read_text()
        es_c51.train(resume)
    assert socket.gethostname() in marker
    (folder / "lease").write_text(marker.replace(socket.gethostname(), "another-node"))
    assert es_c51.train(resume) == folder and status(folder)["state"] == "finished"
