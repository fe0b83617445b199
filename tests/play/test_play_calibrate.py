"""`calibrate` on probes: the true distribution scores as calibrated, and wrong ones don't."""

import math

import numpy as np
import pandas as pd
import pytest
from play_kit import IMPORTS, QUANTILES, command, fork, probe_run, refusal, train
from scipy import stats

from analysis.play import calibration, forecast
from analysis.play.calibration import Trial, discounted_returns
from analysis.play.loader import ROOT
from analysis.play.options import CalibrateOptions, PlayOptions
from analysis.play.player import Player

ATOMS = np.linspace(-4, 12, 65)
SUPPORT = {"v_min": -4.0, "v_max": 12.0, "n_atoms": 65}
LEVELS = (np.arange(65) + 0.5) / 65


def logits(returns, weights=None):
    """Of the returns' projection onto the atoms."""
    shares = np.maximum(1 - abs(np.array(returns)[:, None] - ATOMS) / 0.25, 0)
    return np.log(np.average(shares, 0, weights) + 1e-12)


def gaussian_run(kind, folder, mean, deviation):
    """Predicts N(mean, deviation^2), where the return is N(2, 1)."""
    task, quantiles = {"mean": 2.0, "noise": 1.0}, stats.norm.ppf(LEVELS, mean, deviation)
    if kind == "mwg":
        output = [mean, 2 * math.atanh(math.log(2 * deviation) / 4), 0]
        return probe_run("mwg.py", folder, output, task, n_components=1), ROOT / "mwg.py"
    script = fork(folder / "quantiles.py", QUANTILES) if kind == "quantiles" else ROOT / "ql_c51.py"
    return probe_run(script, folder, quantiles if kind == "quantiles" else logits(quantiles), task, **SUPPORT), script


def trial(run, script=ROOT / "ql_c51.py", policy="auto", **options):
    return Trial(run, script, policy, CalibrateOptions((run,), imports=("play_probes",), **options)).run()


def holds(estimate, truth):
    """Within half as much again as the 95% interval, so that a test of several doesn't hang on its seed."""
    return abs(estimate.value - truth) <= 0.75 * (estimate.high - estimate.low)


def calibrated(result):
    truths = {"bias": 0, "coverage_50": 0.5, "coverage_90": 0.9}
    return all(holds(result.measures[name], truth) for name, truth in truths.items())


@pytest.mark.parametrize("kind", ["c51", "mwg", "quantiles"])
def test_only_the_true_distribution_is_calibrated(kind, tmp_path):
    true, shifted, collapsed = (
        trial(*gaussian_run(kind, tmp_path, *prediction), episodes=300) for prediction in [(2, 1), (3, 1), (2, 0.02)]
    )
    assert calibrated(true) and all(holds(share, 0.1) for share in true.histogram)
    assert holds(true.measures["crps"], 1 / math.sqrt(math.pi))
    assert holds(shifted.measures["bias"], 1) and shifted.measures["coverage_90"].high < 0.85
    assert shifted.histogram[0].low > 0.25
    assert holds(collapsed.measures["bias"], 0) and collapsed.measures["coverage_90"].high < 0.3
    assert min(shifted.measures["crps"].low, collapsed.measures["crps"].low) > true.measures["crps"].high


def geometric_run(folder, gamma=0.5, task=(), **settings):
    """Each step pays 1, and ends the episode one time in four. The prediction is true."""
    lengths = np.arange(1, 200)
    output = logits(np.minimum(np.cumsum(gamma ** (lengths - 1.0)), 12), stats.geom.pmf(lengths, 0.25))
    return probe_run("ql_c51.py", folder, output, {"end": 0.25, **dict(task)}, gamma=gamma, **SUPPORT, **settings)


def test_play_goes_on_past_the_time_limit_as_the_backup_does(tmp_path):
    result = trial(geometric_run(tmp_path, max_episode_steps=3), episodes=400)
    assert calibrated(result) and result.facts["states"] <= 3 * 400 and result.facts["states_left_out"] > 0


@pytest.mark.parametrize("limit", ["max_steps", "kept", "own"])
def test_a_cut_off_favours_neither_short_returns_nor_short_episodes(limit, tmp_path):
    """With 7 steps to a return and 7 to an episode, only the first state of each is scored."""
    options = {"max_steps": {"max_steps": 7}, "kept": {"keep_time_limit": True}, "own": {}}[limit]
    run = geometric_run(tmp_path, task={"own_limit": 7 * (limit == "own")}, max_episode_steps=7 * (limit == "kept"))
    result = trial(run, episodes=400, tail=0.01, **options)
    assert calibrated(result) and result.facts["states"] == 400 and result.facts["cut_off"] > 20


def test_without_a_discount_every_episode_must_end(tmp_path, capsys):
    run = geometric_run(tmp_path, gamma=1.0, max_episode_steps=100)
    result = trial(run, episodes=300)
    assert holds(result.measures["coverage_50"], 0.5) and result.facts["states_left_out"] == 0
    assert "needs a terminal; raise --max-steps" in refusal(capsys, "calibrate", run, "--max-steps", 3, *IMPORTS)


def test_cartpoles_limit_and_discount_leave_states_to_score(tmp_path, capsys):
    settings = {"max_episode_steps": 500, "v_min": 0.0, "v_max": 100.0, "n_atoms": 2}
    run = probe_run("ql_c51.py", tmp_path, [-30, 0], {"end": 0.0}, **settings)
    result = trial(run, episodes=2)
    assert result.facts["states"] == 2 * 500 and 0 < result.measures["bias"].value < 0.1
    assert "went alike" in command(capsys, "calibrate", run, "--episodes", 2, *IMPORTS).err
    tail = refusal(capsys, "calibrate", run, "--keep-time-limit", *IMPORTS).rpartition("--tail ")[2]
    assert trial(run, episodes=2, keep_time_limit=True, tail=float(tail)).facts["states"] > 100


def test_the_policy_is_the_backups(tmp_path):
    """Action 1 pays 1 more and is the greedy one, and a hot policy takes either."""
    output, task = np.array([logits([0]), logits([1])]), {"mean": 0.0, "bonus": 1.0}
    for name, policy, share in [("es_c51.py", "auto", 0.5), ("ql_c51.py", "auto", 1), ("es_c51.py", "greedy", 1)]:
        run = probe_run(name, tmp_path / policy, output, task, level=1e3, **SUPPORT)
        result = trial(run, ROOT / name, policy)
        assert result.measures["start_return"].value == pytest.approx(share, abs=0.15)
        assert result.measures["crps"].high < 1e-6  # each return is set against its own action's distribution


def test_returns_are_in_the_rewards_and_terminals_that_were_learnt(tmp_path):
    run = probe_run("mwg.py", tmp_path, [0, 0, 0], {"mean": 9.0}, n_components=1, reward_transform="sign")
    assert trial(run, ROOT / "mwg.py", episodes=2).start_returns.tolist() == [1, 1]
    player = Player(train("es_c51_atari.py", tmp_path), ROOT / "es_c51_atari.py", PlayOptions())
    game = player.play(False, 1000, lambda *_: None)
    assert game.terminals.sum() == 5 and not game.cut_off  # Breakout's lives
    returns = discounted_returns(game._replace(rewards=np.ones(len(game.rewards))), 1.0)
    assert returns[0] == game.terminals.argmax() + 1 and (returns[game.terminals] == 1).all()


def test_several_runs_stand_side_by_side(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = fork(tmp_path / "fork.py", r"ALGORITHM = '=1+$\\oops{$'")
    runs = [gaussian_run("mwg", tmp_path, 2, 1)[0], train(script, tmp_path)]
    words = ("calibrate", *runs, "--episodes", 5, "--script", script, *IMPORTS)
    assert "--policy greedy" in refusal(capsys, *words)
    said = command(capsys, *words, "--policy", "auto", "behaviour")
    table = pd.read_csv(path := tmp_path / "calibration" / "calibration.csv")
    assert table.algorithm.tolist() == ["MWG", r"'=1+$\oops{$"] and table.policy[1] == "behaviour, tau 0.01"
    assert (table.crps_low < table.crps).all() and f"{table.crps[1]:.3g} (" in said.out and "scales" in said.err
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG") and path.with_suffix(".pdf").exists()
    before = path.read_text()
    command(capsys, *words, "--policy", "auto", "behaviour")
    assert path.read_text() == before
    path.write_text("the user's own")
    assert "would be replaced" in refusal(capsys, *words)


def test_seeds_of_one_setting_share_a_row_with_an_interval_over_seeds(tmp_path, capsys):
    runs = [probe_run("ql_c51.py", tmp_path, logits([n]), {"mean": 2.0}, seed=n, **SUPPORT) for n in (3, 4, 5)]
    other = probe_run("ql_c51.py", tmp_path, logits([2]), {"mean": 2.0}, seed=6, gamma=0.5, **SUPPORT)
    said = command(capsys, "calibrate", *runs, other, *IMPORTS, "--episodes", 5, "--out", tmp_path / "out").out
    low, high = stats.ttest_1samp([1, 2, 3], 0).confidence_interval()
    (row,) = (line for line in said.splitlines() if line.startswith("1. ql_c51, 3 seeds"))
    assert f"+2 ({low:+.3g} to {high:+.3g})" in row and "\n4. QL-C51 " in said
    table = pd.read_csv(tmp_path / "out" / "calibration.csv")
    assert table.run_seed.tolist() == [3, 4, 5, 6] and table.settings.nunique() == 2


def test_bad_input_and_limits(tmp_path, capsys, monkeypatch):
    run = train("ql_c51.py", tmp_path)
    assert "--episodes must be from 2" in refusal(capsys, "calibrate", run, "--episodes", 1)
    assert "--tail must be between" in refusal(capsys, "calibrate", run, "--tail", "nan")
    assert "one for each run" in refusal(capsys, "calibrate", run, "--policy", "greedy", "greedy")
    assert "from 1 to 1,000 run folders" in refusal(capsys, "calibrate", *[run] * 1001)
    assert "a figure holds 60" in refusal(capsys, "calibrate", *[run] * 61)
    assert "is a file" in refusal(capsys, "calibrate", run, "--out", run / "model.pt")
    monkeypatch.setattr(calibration, "MOST_STATES", 20)
    assert "passes 20 steps" in refusal(capsys, "calibrate", run)
    monkeypatch.setattr(forecast, "MOST_COMPONENTS", 500)
    assert "pass 500 atoms" in refusal(capsys, "calibrate", run)
