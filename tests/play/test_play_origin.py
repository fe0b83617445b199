"""Which script plays a run, released runs and forks of released scripts included."""

import json
import shlex
import shutil

import pytest
import torch
from play_kit import IMPORTS, RELEASED, command, fork, refusal, train

from analysis.play.loader import ROOT
from analysis.play.options import PlayOptions
from analysis.play.origin import choose_scripts
from analysis.play.player import Player

SHORT = ("--episodes", 2, "--max-steps", 30)


def test_a_run_folder_never_chooses_the_code_to_run(tmp_path, capsys):
    run = train("es_c51.py", tmp_path, env_id="play_probes:PlayProbe-v0")
    assert "--imports play_probes" in refusal(capsys, "evaluate", run)
    assert "ES-C51 on play_probes:PlayProbe-v0" in command(capsys, "evaluate", run, *IMPORTS).out
    (trap := run / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (run / "config.json").write_text(json.dumps({"script": str(trap)}))
    for name in "evaluate", "watch", "calibrate":
        assert "trained by trap.py: give its path with --script" in refusal(capsys, name, run, *IMPORTS)
    assert not (tmp_path / "ran").exists()


def test_a_namesake_of_a_shipped_script_is_refused_with_the_way_on(tmp_path, capsys, monkeypatch):
    script = fork(tmp_path / "ql_c51.py", "ALGORITHM = 'Mine'")
    run = train(script, tmp_path)
    monkeypatch.chdir(run)
    advice = shlex.split(refusal(capsys, "evaluate", run).rpartition(" with ")[2])
    assert advice == ["--script", str(ROOT / "ql_c51.py")]
    said = command(capsys, "evaluate", run, *SHORT, *advice)
    assert "QL-C51 on" in said.out and "trained by another ql_c51.py" in said.err
    monkeypatch.chdir(tmp_path)
    assert refusal(capsys, "evaluate", run).endswith("a fork: allow it with --script ql_c51.py")
    said = command(capsys, "evaluate", run, *SHORT, "--script", "ql_c51.py")
    assert "Mine on" in said.out and not said.err


def test_each_of_several_runs_gets_its_own_script(tmp_path, capsys):
    first, second = fork(tmp_path / "ql_c51.py", "A = 1"), fork(tmp_path / "second.py", "A = 2")
    runs = [train(script, tmp_path / str(i)) for i, script in enumerate(["ql_c51.py", first, second])]
    assert choose_scripts(runs, [second, first]) == [ROOT / "ql_c51.py", first, second]
    assert "second.py" in refusal(capsys, "calibrate", *runs, "--script", first)
    renamed = second.rename(tmp_path / "renamed.py")
    renamed.write_text("# edited")
    assert choose_scripts(runs[::2], [renamed]) == [ROOT / "ql_c51.py", renamed]
    assert choose_scripts(runs[:1], [renamed]) == [renamed]


@pytest.mark.parametrize("name", ["ql_c51.py", "mwg_atari.py"])
def test_a_released_run_plays_with_todays_script_and_with_its_own(name, tmp_path, capsys):
    released = shutil.copy(RELEASED / f"{name}.txt", tmp_path / name)
    run = train(released, tmp_path)
    today, own = (command(capsys, "evaluate", run, *SHORT, "--greedy", *w) for w in ([], ["--script", released]))
    assert "the released" in today.err and "greedy: mean" in today.out and "greedy: mean" in own.out
    assert "distribution" not in command(capsys, "watch", run, "--max-steps", 2).err
    assert not command(capsys, "watch", run, "--max-steps", 2, "--script", released).err
    assert "CRPS" in command(capsys, "calibrate", run, *SHORT, "--tail", 0.9, "--script", released).out


@pytest.mark.parametrize("policy", ["self.policy", "softmax_policy"])
def test_no_distribution_is_invented_for_a_fork_of_a_released_script(policy, tmp_path, capsys):
    edit = f"Agent.pi = lambda self, obs, level: [{policy}(self.online(obs[None]).mean(2), level)[0]]"
    script = fork(tmp_path / "quantiles.py", edit, RELEASED / "ql_c51.py.txt")
    run = train(script, tmp_path)
    assert "greedy: mean" in command(capsys, "evaluate", run, *SHORT, "--greedy", "--script", script).out
    assert "no return distribution" in command(capsys, "watch", run, "--max-steps", 2, "--script", script).err


def test_a_released_script_refuses_a_newer_run(tmp_path, capsys):
    released = shutil.copy(RELEASED / "ql_c51.py.txt", tmp_path / "old.py")
    assert "has format 2" in refusal(capsys, "evaluate", train("ql_c51.py", tmp_path), "--script", released)


def test_a_fork_of_a_released_script_is_calibrated_past_its_time_limit(tmp_path, capsys):
    script = fork(tmp_path / "old.py", source=RELEASED / "ql_c51.py.txt")
    run = train(script, tmp_path, env_id="MountainCar-v0", gamma=0.5)
    said = command(capsys, "calibrate", run, "--episodes", 2, "--script", script)
    assert "400 states of 2 episodes scored; 18 left out" in said.out and " -2 (-2 to -2)\n" in said.out


REMEMBERING = """
class Agent(Agent):
    def __init__(self, args, env):
        super().__init__(args, env)
        self.counts, self.gain = np.zeros(1), nn.Parameter(torch.zeros(1), requires_grad=False)

    def anneal(self, step):
        self.counts += 1
        self.gain += 10
"""


def test_a_forks_own_layers_and_arrays_are_played_and_its_model_stays_plain(tmp_path):
    script = fork(tmp_path / "mine.py", REMEMBERING)
    run = train(script, tmp_path, total_timesteps=3)
    assert "model_weights" in torch.load(run / "model.pt", weights_only=True)
    agent = Player(run, script, PlayOptions()).agent
    assert (agent.counts[0], agent.gain[0]) == (3, 30)
