"""`exact` on networks whose action values are set by hand."""

import numpy as np
import pandas as pd
import pytest
import torch
from play_kit import command, refusal, train

from analysis.play import exact_values
from analysis.play.loader import ROOT
from analysis.play.options import PlayOptions
from analysis.play.player import Player

UP, RIGHT, DOWN = range(3)
CLIFF = {"env_id": "CliffWalking-v1", "v_min": -200.0, "v_max": 0.0, "n_atoms": 2}
EXPLORING = {"exploration": "epsilon", "start_e": 0.1, "end_e": 0.1}


def tabular_run(script, folder, q, **settings):
    """With two atoms, the upper one's probability sets an action's value."""
    run = train(script, folder, **settings)
    model, states = torch.load(run / "model.pt"), len(q)
    for weight in model["model_weights"].values():
        weight.zero_()
    for layer in "fc1", "fc2":
        model["model_weights"][f"{layer}.weight"].fill_diagonal_(1)
    share = (torch.as_tensor(q) - settings["v_min"]) / (settings["v_max"] - settings["v_min"])
    model["model_weights"]["head.weight"][1::2, :states] = share.logit(1e-7).T
    torch.save(model, run / "model.pt")
    return run


def path_along(row):
    q = np.full((4, 12, 4), -150.0)
    q[row + 1 :, :, UP] = q[row, :, RIGHT] = q[:row, :, DOWN] = -50
    q[:3, 11] = [-150, -150, -50, -150]
    return q.reshape(48, 4)


def measures(capsys, run, *options):
    command(capsys, "exact", run, *options)
    return pd.read_csv(run / "exact.csv").iloc[0]


@pytest.mark.parametrize("row, steps", [(2, 13), (1, 15), (0, 17)])
def test_a_path_is_worth_its_discounted_length(row, steps, tmp_path, capsys):
    found = measures(capsys, tabular_run("ql_c51.py", tmp_path, path_along(row), **CLIFF, **EXPLORING))
    assert found.exact == found.greedy == pytest.approx(-(1 - 0.99**steps) / 0.01)
    assert found.best_greedy == pytest.approx(-(1 - 0.99**13) / 0.01) and found.learnt == pytest.approx(-50)
    assert found.exploring < found.best_exploring < found.best_greedy and found.error > 30


@pytest.mark.parametrize("script, policy", [("ql_c51.py", "greedy"), ("es_c51.py", "exploring")])
def test_a_backups_own_fixed_point_has_no_error(script, policy, tmp_path, capsys):
    """The fixed point comes from value iteration, straight over Gymnasium's table."""
    settings = {"env_id": "FrozenLake-v1", "v_min": 0.0, "v_max": 1.0, "n_atoms": 2, **EXPLORING}
    table = Player(train(script, tmp_path / "first", **settings), ROOT / script, PlayOptions()).env.env.unwrapped.P
    q, epsilon = np.zeros((16, 4)), 0.1 * (policy == "exploring")
    for _ in range(600):
        v = (1 - epsilon) * q.max(1) + epsilon * q.mean(1)
        for state, action in np.ndindex(q.shape):
            q[state, action] = sum(p * (r + 0.99 * v[s] * (not end)) for p, s, r, end in table[state][action])
    found = measures(capsys, tabular_run(script, tmp_path, q, **settings))
    assert found.error < 1e-5
    assert [found.learnt, found.exact, found[policy], found[f"best_{policy}"]] == pytest.approx([v[0]] * 4, abs=1e-5)


def test_the_exploring_return_is_what_playing_earns(tmp_path, capsys):
    run = tabular_run("es_c51.py", tmp_path, path_along(2), **CLIFF, **EXPLORING)
    command(capsys, "calibrate", run, "--episodes", 1000)
    played = pd.read_csv(run / "calibration.csv").iloc[0]
    assert played.start_return_low < measures(capsys, run).exact < played.start_return_high


def test_the_map_follows_the_greedy_path(tmp_path):
    run = tabular_run("es_c51.py", tmp_path, path_along(1), **CLIFF)
    visits = exact_values.solve(run, ROOT / "es_c51.py", "auto", PlayOptions()).visits
    assert (visits[1] > 0.8).all() and (abs(visits[0]) < 1e-9).all() and np.isnan(visits[3, 1:]).all()


def test_seeds_share_a_row_and_rewards_are_those_learnt_from(tmp_path, capsys):
    runs = [tabular_run("ql_c51.py", tmp_path, path_along(row), seed=row, **CLIFF) for row in range(3)]
    taxi = train("mwg.py", tmp_path, env_id="Taxi-v4", reward_transform="sign")
    said = command(capsys, "exact", *runs, taxi, "--out", tmp_path / "out").out
    assert "1. ql_c51, 3 seeds, on CliffWalking-v1" in said and "4. MWG, on Taxi-v4" in said
    assert -12 < pd.read_csv(tmp_path / "out" / "exact.csv").best_greedy[3] < -9  # with the raw 20, it is above 6
    assert (tmp_path / "out" / "exact.png").read_bytes().startswith(b"\x89PNG")


def test_what_has_no_exact_values_is_refused(tmp_path, capsys, monkeypatch):
    assert "lists no transitions" in refusal(capsys, "exact", train("ql_c51.py", tmp_path))
    assert "gamma 1" in refusal(capsys, "exact", train("ql_c51.py", tmp_path, gamma=1.0, **CLIFF))
    fickle = train("ql_c51.py", tmp_path, env_id="Taxi-v4", env_kwargs={"fickle_passenger": True})
    assert "fickle" in refusal(capsys, "exact", fickle)
    monkeypatch.setattr(exact_values, "MOST_STATES", 40)
    assert "48 states" in refusal(capsys, "exact", train("ql_c51.py", tmp_path, **CLIFF))
