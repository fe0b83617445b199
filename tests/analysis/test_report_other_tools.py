"""Files that SB3 writes here, files that RL Zoo 2.9.2 wrote (zoo/README.md), and Dopamine's published form."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.results_plotter import ts2xy

import analysis
from analysis import UsageError

ZOO = Path(__file__).parent / "zoo"
LAYOUT = ("{algorithm}/seed{seed}",)
PPO_TASK = "CartPole-v1 (sutton_barto_reward=true)"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """DQN/seed5 has two monitors and the evaluations, and tb/DQN_1 the events."""
    root = tmp_path_factory.mktemp("sb3 [a]")
    folder = str(root / "DQN" / "seed5")
    env = make_vec_env("CartPole-v1", 2, seed=5, monitor_dir=folder)
    evaluate = EvalCallback(make_vec_env("CartPole-v1"), n_eval_episodes=2, eval_freq=100, log_path=folder, verbose=0)
    DQN("MlpPolicy", env, learning_starts=600, seed=5, tensorboard_log=str(root / "tb")).learn(600, evaluate, 1)
    env.close()
    return root


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained / "DQN" / "seed5", tmp_path / "DQN" / "seed5")


@pytest.fixture
def zoo(tmp_path):
    return shutil.copytree(ZOO / "dqn", tmp_path / "dqn") / "CartPole-v1_1"


def test_monitors_and_evaluations_are_read_as_sb3_reads_them(trained, run):
    results = analysis.load(trained / "DQN", layout=LAYOUT)
    assert results.runs[["algorithm", "env_id", "seed"]].to_numpy().tolist() == [["DQN", "CartPole-v1", 5]]
    np.testing.assert_array_equal(results.episodes[["step", "return"]].T, ts2xy(load_results(run), "timesteps"))
    final = np.load(run / "evaluations.npz")["results"][-1].mean()
    assert analysis.score(results, score="eval")[["score", "to_step"]].to_numpy().tolist() == [[final, 600]]


def test_what_the_files_lack_is_never_guessed(run, load):
    with pytest.raises(UsageError, match="nothing gives its algorithm or seed; give --algorithm and --run-seed"):
        load()
    assert load(algorithm="mine", run_seed=2, env_id="ignored").rows("algorithm", "env_id", "seed") == [
        ["mine", "CartPole-v1", 2]
    ]


def test_evaluations_alone_say_how_to_score_them(run, load):
    options = {"layout": LAYOUT, "env_id": "CartPole-v1"}
    with pytest.raises(UsageError, match="--score eval takes it in"):
        load(run / "evaluations.npz", **options)
    assert load(run / "evaluations.npz", score="eval", **options).rows("seed", "to_step") == [[5, 600]]


def test_a_row_that_is_still_being_written_is_no_episode(run):
    before = analysis.load(run, layout=LAYOUT).episodes
    with (run / "0.monitor.csv").open("a") as file:
        file.write("17.0,17,0")
    assert analysis.load(run, layout=LAYOUT).episodes.equals(before)


def test_two_runs_monitors_in_one_folder_stay_two(run, load):
    (run / "evaluations.npz").unlink()
    header, rest = (run / "1.monitor.csv").read_text().split("\n", 1)
    later = json.loads(header[1:])
    (run / "1.monitor.csv").write_text(f"#{json.dumps(later | {'t_start': later['t_start'] + 3600})}\n{rest}")
    with pytest.raises(UsageError, match=r"0\.monitor\.csv.*1\.monitor\.csv"):
        load(algorithm="DQN")
    assert load(algorithm="DQN", layout=("{seed}.monitor.csv",)).rows("seed") == [[0], [1]]


def test_atari_s_frames_become_agent_steps(run):
    frames = analysis.load(run, layout=LAYOUT).episodes["step"]
    for path in run.glob("*.csv"):
        path.write_text(path.read_text().replace("CartPole-v1", "PongNoFrameskip-v4"))
    assert analysis.load(run, layout=LAYOUT).episodes["step"].equals(np.ceil(frames / 4))


def test_without_sb3_the_message_says_what_to_install(run, load, monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3.common.monitor", None)
    with pytest.raises(UsageError, match="pip install stable-baselines3"):
        load(layout=LAYOUT)


def test_events_give_sb3_s_running_mean(trained, run, load):
    study = load(trained / "tb", env_id="CartPole-v1", last=1e-9)
    assert study.rows("algorithm", "seed") == [["DQN", 1]] and "number stands for its seed" in study.notes
    assert study.scores["score"][0] == pytest.approx(load_results(run)["r"].mean(), rel=0.02)
    both = load(trained, env_id="CartPole-v1", layout=LAYOUT)
    assert both.rows("seed") == [[5]] and "may repeat" in both.left_out[0][1]


def test_two_runs_events_in_one_folder_are_refused(trained, tmp_path, load):
    [file] = (trained / "tb" / "DQN_1").iterdir()
    for number in (1, 2):
        shutil.copy(file, tmp_path / f"events.out.tfevents.{number}")
    with pytest.raises(UsageError, match=r"tfevents\.1, events\.out\.tfevents\.2 each start a run"):
        load()


def test_zoo_s_folders_need_no_option(load):
    study = load(ZOO)
    assert study.rows("algorithm", "env_id", "seed") == [["DQN", "CartPole-v1", 3], ["PPO", PPO_TASK, 4]]
    assert study.runs[0].settings["learning_rate"] == 0.0023 and study.runs[1].settings["n_envs"] == 2
    assert load(ZOO / "tb").rows("algorithm", "env_id") == [["DQN", "CartPole-v1"]]


def test_zoo_s_layout_stands_in_for_its_settings(zoo, load):
    shutil.rmtree(zoo / "CartPole-v1")
    assert load().rows("algorithm", "env_id", "seed") == [["DQN", "CartPole-v1", 1]]


@pytest.mark.parametrize("model", [True, False])
def test_a_zoo_run_that_was_stopped_is_unfinished(zoo, load, model):
    if not model:
        (zoo / "CartPole-v1.zip").unlink()
    assert load().rows("steps")[0][0] >= 1500
    args = zoo / "CartPole-v1" / "args.yml"
    args.write_text(args.read_text().replace("- 1500", "- 9000"))
    with pytest.raises(UsageError, match="unfinished"):
        load()


def test_loading_runs_no_code(zoo, tmp_path, load):
    config = zoo / "CartPole-v1" / "config.yml"
    config.write_text(config.read_text().replace("- MlpPolicy", f"- !!python/object/apply:os.mkdir [{tmp_path}/ran]"))
    assert len(load().runs) == 1 and not (tmp_path / "ran").exists()
    np.savez(zoo / "evaluations.npz", timesteps=[1], results=np.array([print], object))
    with pytest.raises(UsageError, match="allow_pickle=False"):
        load()


def write_dopamine(path, rows):
    path.write_text(
        json.dumps([dict(zip(["Iteration", "Value", "Agent"], row, strict=True)) for row in rows], indent=1)
    )


def test_dopamine_s_runs_are_told_apart_in_both_its_orders(tmp_path, load):
    rows = [(iteration, 100 * run + iteration, "DQN") for run in (1, 2) for iteration in range(20)]
    write_dopamine(tmp_path / "upndown.json", rows)
    write_dopamine(tmp_path / "upndown_CNN.json", [*sorted(rows), (20, 0, "DQN")])
    (tmp_path / "upndown.vg.json").write_text('{"encoding": ["Iteration", "Value", "Agent"]}')
    study = load()
    assert not study.left_out and set(study.scores["env_id"]) == {"ALE/UpNDown-v5"}
    assert study.rows("algorithm", "seed", "score", "steps") == [
        [name, run, 100 * run + 18.5, 5e6] for name in ("DQN", "DQN CNN") for run in (1, 2)
    ]


def test_dopamine_s_form_under_another_name_needs_the_environment(tmp_path, zoo, load):
    write_dopamine(tmp_path / "mine.json", [(0, 1, "DQN")])
    assert "give --env-id" in load().left_out[0][1]
    assert load(env_id="CartPole-v1").algorithms == ["DQN Dopamine", "DQN SB3"]


def test_a_layout_of_folders_never_takes_a_file_s_name_for_a_label(run, load):
    assert load(run / "0.monitor.csv", layout=("{algorithm}/*",), run_seed=1).algorithms == ["DQN"]
    assert load(layout=("{algorithm}/*",), run_seed=1).rows("algorithm") == [["DQN"]]
