import itertools
import tomllib
from pathlib import Path

import ale_py
import cv2
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import atari_wrappers as sb3

import es_c51_atari as c51
import mwg_atari as mwg

GRIDS = Path(c51.__file__).parent / "scripts" / "grids"


def grid_envs(name):
    grid = tomllib.loads((GRIDS / f"{name}.toml").read_text())
    return [env for block in grid.get("block", [grid]) for env in block["envs"]]


def sb3_stack(env_id, seed, grey):
    """SB3's wrappers, over colour as usual or over ALE's grey, with the game's raw score recorded."""
    options = {"obs_type": "grayscale" if grey else "rgb"} | ({"frameskip": 1} if "v5" in env_id else {})
    env = gym.wrappers.RecordEpisodeStatistics(gym.make(gym.spec(env_id), **options))
    env.reset(seed=seed)
    if grey:
        space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)
        env = gym.wrappers.TransformObservation(env, lambda frame: cv2.merge([frame] * 3), space)
    env = sb3.AtariWrapper(env)
    return gym.wrappers.FrameStackObservation(env, 4)


@pytest.mark.parametrize("grey", [True, False])
@pytest.mark.parametrize("env_id", ["BreakoutNoFrameskip-v4", "Qbert-v0", "ALE/Frostbite-v5"])
def test_agrees_with_sb3s_wrappers(env_id, grey):
    ours, theirs, rng = (
        c51.make_env(c51.Args(env_id=env_id, seed=3)),
        sb3_stack(env_id, 3, grey),
        np.random.default_rng(0),
    )
    obs, games, terminals = theirs.reset()[0], 0, 0
    while games < 2:
        gap = abs(obs[..., 0].transpose(1, 2, 0).astype(int) - ours.obs)
        # In colour, a maximum of two frames can blend channels, where something has moved.
        assert gap.max() == 0 if grey else (gap > 1).mean() < 0.03
        action = int(rng.integers(ours.n_actions))
        outcome = ours.step(action)
        obs, reward, terminated, truncated, info = theirs.step(action)
        assert outcome[1:] == (reward, terminated, truncated)
        if terminated:
            episode, obs, terminals = ours.reset(), theirs.reset()[0], terminals + 1
            assert (episode and episode.score) == info.get("episode", {}).get("r")
            games += episode is not None
    assert terminals >= 2 * 4  # one for each life


@pytest.mark.parametrize(
    "env_id, low, high", [("ALE/Pong-v5", 4, 4), ("PongNoFrameskip-v0", 4, 4), ("Pong-v0", 11, 13), ("Pong-v4", 11, 13)]
)
def test_frames_a_step(env_id, low, high):
    env = mwg.make_env(mwg.Args(env_id=env_id))
    for _ in range(100):
        env.step(0)
    assert low <= env.ale.getEpisodeFrameNumber() / 100 <= high
    assert f"{(low + high) // 2} frames" in env.frames


def test_mwg_plays_whole_games_without_no_ops_or_fire():
    env = mwg.make_env(mwg.Args(env_id="ALE/Breakout-v5"))
    assert env.ale.getEpisodeFrameNumber() == 0 and env.ale.getFloat("repeat_action_probability") == 0.25
    while not env.step(1).terminated:
        pass
    assert env.ale.lives() == 0 and env.reset() is not None


def test_a_capped_game_is_a_time_out(monkeypatch):
    monkeypatch.setitem(gym.spec("ALE/Pong-v5").kwargs, "max_num_frames_per_episode", 200)
    env = mwg.make_env(mwg.Args(env_id="ALE/Pong-v5"))
    assert [env.step(0)[2:] for _ in range(50)] == [(False, False)] * 49 + [(False, True)]
    assert env.reset().length == 200


def test_a_time_limit_ends_the_game_even_as_a_life_is_lost():
    free, steps = c51.make_env(c51.Args()), 1
    while not free.step(0).terminated:
        steps += 1
    for limit in (steps - 1, steps):
        env = c51.make_env(c51.Args(max_episode_steps=limit))
        assert [env.step(0).truncated for _ in range(limit)] == [False] * (limit - 1) + [True]
        assert len(env.reset().actions) == limit and env.ale.lives() == 5


@pytest.fixture
def registered(monkeypatch):
    def registered(entry_point="ale_py.env:AtariEnv", max_episode_steps=None, **kwargs):
        spec = gym.envs.registration.EnvSpec("Own-v0", entry_point, kwargs={"game": "breakout"} | kwargs)
        spec.max_episode_steps = max_episode_steps
        monkeypatch.setitem(gym.registry, "Own-v0", spec)
        return c51.make_env(c51.Args(env_id="Own-v0"))

    return registered


def test_what_an_id_or_a_flag_carries_is_honoured(registered):
    assert (registered().n_actions, registered().frames) == (4, "4 frames a step")
    assert registered(full_action_space=True).n_actions == 18
    assert registered(repeat_action_probability=0.5).ale.getFloat("repeat_action_probability") == 0.5
    assert c51.make_env(c51.Args(env_kwargs={"full_action_space": True})).n_actions == 18
    assert not np.array_equal(registered(difficulty=1).obs, registered().obs)


class Subclass(ale_py.AtariEnv):
    pass


@pytest.mark.parametrize(
    "options, name",
    [
        ({"frameskip": 3}, "frameskip"),
        ({"obs_type": "ram"}, "obs_type"),
        ({"sound_obs": True}, "sound_obs"),
        ({"continuous": True}, "discrete"),
        ({"max_episode_steps": 9}, "TimeLimit"),
        ({"entry_point": Subclass}, "Subclass"),
        ({"entry_point": lambda **kwargs: gym.wrappers.ClipReward(ale_py.AtariEnv(**kwargs), 0)}, "ClipReward"),
    ],
)
def test_what_would_be_dropped_is_refused_by_name(registered, options, name):
    with pytest.raises(c51.UsageError, match=name):
        registered(**options)


@pytest.mark.parametrize("env_id", ["ALE/Backgammon-v5", "ALE/VideoCheckers-v5"])
def test_no_op_starts_press_nothing_where_action_0_is_fire(env_id, monkeypatch):
    env, pressed = c51.make_env(c51.Args(env_id=env_id)), []
    monkeypatch.setattr(env, "tick", lambda button: pressed.append(button.name) or 0.0)
    env.begin()
    assert env.buttons[0].name == "FIRE" and set(pressed[:-8]) == {"NOOP"} and pressed[-8:-4] == ["FIRE"] * 4


def test_the_papers_environments_are_all_there():
    assert len(set(grid_envs("es_c51_paper"))) == 22 and len(set(grid_envs("mwg_paper"))) == 60


@pytest.mark.parametrize(
    "script, env_id",
    [(mwg, env_id) for env_id in grid_envs("mwg_paper")]
    + [(c51, env_id) for env_id in grid_envs("es_c51_paper") if not env_id.endswith("v1")],
    ids=lambda value: value if isinstance(value, str) else value.ALGORITHM,
)
def test_every_game_steps_and_replays_exactly(script, env_id):
    env, rng = script.make_env(script.Args(env_id=env_id)), np.random.default_rng(0)
    for step in range(100):
        outcome = env.step(int(rng.integers(env.n_actions)))
        if outcome.terminated:
            env.reset()
        if step == 40:
            env.begin()  # a second game, which must not depend on what the first left behind
    copy = script.make_env(script.Args(env_id=env_id, seed=2))
    actions = iter(env.episode.actions)
    list(script.play(copy, lambda obs: next(actions), len(env.episode.actions), env.episode.start))
    for action in itertools.islice(itertools.cycle(range(env.n_actions)), 10):
        np.testing.assert_equal(copy.step(action), env.step(action))
    assert env.obs.shape == (84, 84, 4) and np.array_equal(copy.ale.getRAM(), env.ale.getRAM())
