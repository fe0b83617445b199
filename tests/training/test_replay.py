import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import es_c51
import mwg as small
import mwg_atari as mwg

OBS = np.zeros((1, 2, 4), np.uint8)  # a frame is two bytes, which hold its serial number


def play(replay, seed, steps, gamma=0.9):
    """Feeds the replay, and yields the naive list of all transitions after each step."""
    rng, serials, naive = np.random.default_rng(seed), iter(range(1, 2**16)), []

    def frame():
        return np.array(divmod(next(serials), 256), np.uint8).reshape(1, 2, 1)

    obs = frame().repeat(4, 2)
    for _ in range(steps):
        action, terminated, truncated = int(rng.integers(18)), rng.random() < 0.12, rng.random() < 0.12
        outcome = mwg.Outcome(np.concatenate([obs[..., 1:], frame()], 2), rng.normal(), terminated, truncated)
        replay.add(obs, action, outcome)
        naive.append((obs, action, outcome))
        obs = frame().repeat(4, 2) if terminated or truncated else outcome.obs
        yield naive


def assert_true_to(naive, batch, n_step, size, flat=False):
    """A flat replay also offers its newest transitions, with the steps that they have so far."""
    index = {obs.tobytes(): i for i, (obs, _, _) in enumerate(naive)}
    for obs, action, reward, discount, next_obs in zip(*batch, strict=True):
        i, expected, steps = index[obs.tobytes()], 0, 0
        while True:
            outcome = naive[i + steps][2]
            expected, steps = expected + 0.9**steps * outcome.reward, steps + 1
            if outcome.terminated or outcome.truncated or steps == n_step or (flat and i + steps == len(naive)):
                break
        assert i >= len(naive) - size - n_step - 4 and action == naive[i][1]
        assert (reward, discount) == pytest.approx((expected, 0 if outcome.terminated else 0.9**steps), abs=1e-5)
        assert outcome.terminated or np.array_equal(next_obs, outcome.obs)


@given(st.integers(0, 999), st.sampled_from([1, 2, 16]), st.sampled_from([1, 3]), st.booleans())
def test_batches_match_a_naive_list_across_resets_time_outs_and_wrap_around(seed, size, n_step, prioritised):
    args, rng = mwg.Args(buffer_size=size, gamma=0.9, n_step=n_step), np.random.default_rng(seed)
    replay = mwg.PrioritisedReplay(args, OBS) if prioritised else mwg.Replay(args, OBS)
    for naive in play(replay, seed, 70):
        if len(replay) and rng.random() < 0.6:
            assert_true_to(naive, replay.sample(8, rng), n_step, size)
        if hasattr(replay, "slots"):  # also after later steps have overwritten the batch's slots
            replay.prioritise(rng.uniform(0.01, 10, 8))


def test_every_transition_can_be_sampled():
    replay = mwg.Replay(mwg.Args(buffer_size=100, gamma=0.9, n_step=1), OBS)
    *_, naive = play(replay, 0, 50)
    seen = {obs.tobytes() for obs in replay.sample(3000, np.random.default_rng(0)).obs}
    assert seen >= {obs.tobytes() for obs, _, _ in naive[:-1]}


def test_sampled_frequencies_follow_the_priorities():
    replay, rng = mwg.PrioritisedReplay(mwg.Args(buffer_size=2000), OBS), np.random.default_rng(0)
    feed = play(replay, 0, 2000)
    for _ in range(1500):
        next(feed)
    replay.sample(20_000, rng)
    slots = np.unique(replay.slots)
    replay.prioritise(1.0 + replay.slots % 4)
    replay.sample(200_000, rng)
    priorities = 1.0 + slots % 4
    np.testing.assert_allclose(np.bincount(replay.slots)[slots], 200_000 * priorities / priorities.sum(), atol=2)

    list(feed)
    replay.sample(1, rng)
    assert set(replay.tree.levels[0].ravel()[slots.max() + 1 : 2000]) <= {0, 4}  # new ones get the highest


def test_the_tree_never_finds_an_empty_leaf():
    tree = mwg.SumTree(1_000_000)
    tree.set(np.array([5, 40_000, 777_777]), np.array([0.1, 0.2, 0.7]))
    assert len(tree.levels) == 4
    assert tree.find(np.array([0, 0.099, 0.101, 0.31, 1])).tolist() == [5, 5, 40_000, 777_777, 777_777]


@pytest.mark.parametrize("size", [5, 40])
def test_a_save_writes_only_new_frames_and_restores_all(size, tmp_path, monkeypatch):
    monkeypatch.setattr(mwg.Frames, "CHUNK", 8)
    args, written = mwg.Args(buffer_size=size), []
    monkeypatch.setattr(mwg, "write_file", lambda path, data: (written.append(path.name), path.write_bytes(data)))
    replay = mwg.PrioritisedReplay(args, OBS)
    for naive in play(replay, 1, 150):
        if len(naive) % 13 == 0:
            copy = mwg.PrioritisedReplay(args, OBS)
            copy.load(replay.save(tmp_path), tmp_path)
            np.testing.assert_equal(*(each.sample(64, np.random.default_rng(0)) for each in (replay, copy)))
            assert copy.frames.packed == replay.frames.packed
    assert len(written) == len(set(written)) > 10


def test_the_busiest_game_is_stored_without_loss_and_within_the_estimate():
    args, rng = mwg.Args(env_id="ALE/YarsRevenge-v5", buffer_size=600, n_step=1), np.random.default_rng(0)
    env = mwg.make_env(args)
    steps = [(env.obs, 0, env.step(rng.integers(18))) for _ in range(300)]
    replay = mwg.Replay(args, steps[0][0])
    tracemalloc.start()
    for step in steps:
        replay.add(*step)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (
        1000
        < held / 300
        < 0.8 * (mwg.replay_bytes(mwg.Args(buffer_size=601)) - mwg.replay_bytes(mwg.Args(buffer_size=600)))
    )
    batch = replay.transitions(np.arange(299))
    np.testing.assert_equal(batch.obs, np.stack([obs for obs, _, _ in steps[:-1]]))
    np.testing.assert_equal(batch.next_obs, np.stack([outcome.obs for _, _, outcome in steps[:-1]]))


@given(st.integers(0, 999), st.sampled_from([5, 6, 16]), st.sampled_from([1, 2, 5]), st.booleans())
def test_flat_n_step_returns_across_terminals_time_outs_and_the_rings_end(seed, size, n_step, prioritised):
    args, rng = small.Args(buffer_size=size, gamma=0.9, n_step=n_step), np.random.default_rng(seed)
    replay = (small.PrioritisedReplay if prioritised else small.Replay)(args, OBS)
    for naive in play(replay, seed, 70):
        assert_true_to(naive, replay.sample(8, rng), n_step, size, flat=True)
    assert len({obs.tobytes() for obs in replay.sample(500, rng).obs}) == size


def test_the_flat_replay_bootstraps_a_time_out_from_its_true_last_state():
    args = es_c51.Args(env_id="probes:Counter-v0", buffer_size=16)
    env = es_c51.make_env(args)
    replay = es_c51.Replay(args, env.obs)
    for _ in range(48):
        obs, outcome = env.obs, env.step(0)
        replay.add(obs, 0, outcome)
        if outcome.truncated:
            env.reset()
    batch = replay.sample(500, np.random.default_rng(0))
    assert set(batch.obs[:, 0]) == {0, 1, 2, 3, 4}
    assert (batch.next_obs == batch.obs + 1).all() and (batch.discount == np.float32(0.99)).all()
