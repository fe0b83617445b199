"""`evaluate` and `watch` on real runs, and all three commands on every script."""

import re

import imageio
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from play_kit import DQN, IMPORTS, MEAN_OF_QUANTILES, QUANTILES, command, fork, probe_run, refusal, train

from analysis.play import film
from analysis.play.forecast import Forecast
from analysis.play.loader import ROOT, SHIPPED
from analysis.play.mixture import bin_edges, masses
from analysis.play.options import PlayOptions
from analysis.play.player import Player


@pytest.fixture(scope="module", params=SHIPPED)
def run(request, tmp_path_factory):
    return train(request.param, tmp_path_factory.mktemp("runs"))


def test_each_script_is_evaluated_watched_and_calibrated(run, capsys):
    said = command(capsys, "evaluate", run, "--episodes", 1, "--max-steps", 5)
    assert re.match(r"episode 1: return \S+ in 5 steps, cut off\n\S+ on \S+, (tau|epsilon) ", said.out)
    assert "cut off 1 of 1" in said.err
    assert not command(capsys, "watch", run, "--max-steps", 3).err
    with Image.open(run / "watch.gif") as gif, Image.open(run / "watch.png") as still:
        assert (gif.n_frames, gif.size, still.size) == (3, (800, 400), (800, 400))
    command(capsys, "calibrate", run, "--episodes", 2, "--max-steps", 6, "--tail", 0.975)
    row = pd.read_csv(run / "calibration.csv").iloc[0]
    assert (row.states, row.states_left_out, row.cut_off) == (8, 4, 2)
    assert row.policy.startswith("behaviour" if row.algorithm == "ES-C51" else "greedy")


def test_the_drawn_distributions_are_those_that_greedy_play_acts_on(run):
    player = Player(run, ROOT / f"{run.name.split('__')[1]}.py", PlayOptions())
    forecast, actions = Forecast(player, trust=False), []
    player.play(True, 3, lambda obs, action: (forecast.add(obs, action), actions.append(action)))
    mixtures = forecast.distribution()
    assert actions == mixtures.mean.argmax(1).tolist()
    heights = masses(mixtures[0], edges := bin_edges(mixtures, 120))
    np.testing.assert_allclose(heights.sum(1), 1, atol=0.01)
    np.testing.assert_allclose(heights @ (edges[1:] + edges[:-1]) / 2, mixtures[0].mean, atol=0.02)


def test_evaluate_is_seeded(tmp_path, capsys):
    run = train("mwg.py", tmp_path, end_e=1.0)
    outputs = [command(capsys, "evaluate", run, "--episodes", 3, "--seed", seed).out for seed in (1, 1, 2)]
    assert outputs[0] == outputs[1] != outputs[2]
    returns = [float(score) for score in re.findall(r"return (\S+) in", outputs[0])]
    assert len(returns) == 3 and f"mean {np.mean(returns):.2f}" in outputs[0]


def test_evaluate_keeps_the_runs_task_and_greedy_never_explores(tmp_path, capsys):
    task = {"end": 0.0, "mean": 0.0, "bonus": 1.0}
    run = probe_run("ql_c51.py", tmp_path, [[0, 0], [0, 0.01]], task, level=1e3, n_atoms=2, max_episode_steps=40)
    assert "return 40 in 40 steps\n" in command(capsys, "evaluate", run, "--greedy", *IMPORTS).out
    assert re.search(r"tau 1e\+03: mean (1[7-9]|2[0-2])\.", command(capsys, "evaluate", run, *IMPORTS).out)


def test_minatar(tmp_path, capsys):
    pytest.importorskip("minatar")
    run = train("mwg.py", tmp_path, env_id="MinAtar/Breakout-v1")
    assert "MWG on MinAtar/Breakout-v1" in command(capsys, "evaluate", run, "--episodes", 1).out
    command(capsys, "watch", run, "--max-steps", 4, "--out", tmp_path / "a b.mp4")
    with imageio.get_reader(tmp_path / "a b.mp4") as video:
        assert video.count_frames() == 4


@pytest.mark.parametrize(
    ("edit", "reason"),
    [(MEAN_OF_QUANTILES, "isn't the action value"), (DQN, "fails with"), ("del Agent.distribution", "has no")],
    ids=["quantiles", "dqn", "deleted"],
)
def test_no_distribution_is_invented_for_a_fork(edit, reason, tmp_path, capsys):
    script = fork(tmp_path / "fork.py", edit)
    run = train(script, tmp_path)
    said = command(capsys, "watch", run, "--script", script, "--max-steps", 2)
    assert "shows no return distribution" in said.err and reason in said.err and (run / "watch.gif").exists()
    assert reason in refusal(capsys, "calibrate", run, "--script", script)


def test_a_risk_sensitive_fork_can_vouch_for_its_distribution(tmp_path, capsys):
    script = fork(tmp_path / "fork.py", "class Agent(Agent):\n    def q(self, output): return super().q(output) - 1")
    words = ("watch", train(script, tmp_path), "--script", script, "--max-steps", 1)
    assert "--trust-distribution" in command(capsys, *words).err
    assert not command(capsys, *words, "--trust-distribution").err


def test_a_fork_that_returns_its_quantiles_has_them_drawn(tmp_path, capsys):
    script = fork(tmp_path / "fork.py", QUANTILES)
    assert not command(capsys, "watch", train(script, tmp_path), "--script", script, "--max-steps", 2).err


def test_bad_input(tmp_path, capsys, monkeypatch):
    run = train("es_c51.py", tmp_path)
    assert "--episodes must be 1 or more" in refusal(capsys, "evaluate", run, "--episodes", 0)
    assert "is not a file" in refusal(capsys, "evaluate", run, "--script", tmp_path / "none.py")
    assert "can't play" in refusal(capsys, "evaluate", run, "--script", ROOT / "mwg.py")
    assert ".gif or .mp4" in refusal(capsys, "watch", run, "--out", tmp_path / "film.avi")
    blind = train("es_c51.py", tmp_path, env_id="play_probes:PlayBlind-v0")
    assert "draws no pictures" in refusal(capsys, "watch", blind, *IMPORTS)
    monkeypatch.setitem(film.MOST_STEPS, ".gif", 3)
    assert "holds up to 3 steps" in refusal(capsys, "watch", run)
    (run / "model.pt").write_text("cut short")
    assert "damaged" in refusal(capsys, "evaluate", run)
    (run / "config.json").write_text("[]")
    assert "config.json is missing or damaged" in refusal(capsys, "evaluate", run)
    (run / "model.pt").unlink()
    assert "no model.pt" in refusal(capsys, "evaluate", run)


def test_a_still_replaces_only_a_still(tmp_path, capsys):
    run = train("es_c51.py", tmp_path)
    for _ in range(2):
        assert "Wrote" in command(capsys, "watch", run, "--max-steps", 1, "--out", tmp_path / "film.gif").out
        (tmp_path / "film.gif").unlink()
    Image.new("RGB", (800, 400)).save(tmp_path / "photo.png")
    assert "would be replaced" in refusal(capsys, "watch", run, "--out", tmp_path / "photo.gif")
