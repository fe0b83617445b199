import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import es_c51
import es_c51_atari
import mwg as small
import mwg_atari as mwg
from mwg_atari import Mixture


def random_mixture(seed, batch=3, k=5):
    return mwg.mixture_head(torch.randn(batch, 3, k, generator=torch.Generator().manual_seed(seed)) * 0.8)


def mixture(mean, std, weight):
    return Mixture(*(torch.tensor([field], dtype=torch.float32) for field in (mean, std, weight)))


def project(samples, start):
    return mwg.m_step(samples, mwg.e_step(samples, start, False), start, False)


def target(current, following, reward, discount, args, rng):
    noise = tuple(map(torch.from_numpy, mwg.draw_noise(args, rng)))
    return mwg.target_mixture(current, following, mwg.Batch(None, None, reward, discount, None), noise, args)


@pytest.mark.parametrize("clipped", [False, True])
@given(st.integers(0, 999))
def test_em_step_matches_float64(clipped, seed):
    start, samples = random_mixture(seed, 1), np.random.default_rng(seed).normal(0, 1.5, 384)
    density = stats.norm.pdf(samples[:, None], start.mean[0].double(), start.std[0].double())
    density = density.clip(0.004, 3) if clipped else density
    gamma = density / density.sum(1, keepdims=True)
    mean = samples @ gamma / gamma.sum(0)
    std = np.sqrt((gamma * (samples[:, None] - mean) ** 2).sum(0) / gamma.sum(0))
    batch = torch.tensor(samples[None], dtype=torch.float32)
    fitted = mwg.m_step(batch, mwg.e_step(batch, start, clipped), start, False)
    np.testing.assert_allclose(torch.cat(fitted), [mean, std, gamma.mean(0)], atol=2e-4)


@given(st.integers(0, 999), st.integers(-100, 100), st.sampled_from([0, 0.01, 1, 20]), st.integers(1, 7))
def test_projection_keeps_the_sample_mean_and_deviation(seed, centre, spread, k):
    samples = centre + spread * torch.randn(3, 384, generator=torch.Generator().manual_seed(seed))
    fitted = mwg.sort_by_mean(project(samples, random_mixture(seed, k=k)))
    torch.testing.assert_close(mwg.mixture_mean(fitted), samples.mean(1), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(mwg.mixture_std(fitted), samples.std(1, correction=0), atol=0.02, rtol=1e-3)
    assert (fitted.mean.diff() >= 0).all()


def test_an_empty_component_keeps_its_mean_and_deviation():
    fitted = project(torch.tensor([[-1.0, 1.0]]), mixture([0, 500], [1, 0.01], [0.5, 0.5]))
    assert torch.cat(fitted).tolist() == [[0, 500], [1, pytest.approx(0.01)], [1, 0]]


@pytest.mark.parametrize("flags", [{}, {"preset": "authors"}, {"learning_samples": "quantiles"}, {"beta": 1.0}])
@pytest.mark.parametrize("raw_value", [-1e4, 0, 1e4])
def test_terminals_and_extreme_outputs_stay_finite(flags, raw_value):
    raw = torch.zeros(2, 3, 5)
    raw[:, :, :2] = raw_value
    args, predicted = mwg.Args(batch_size=2, **flags), mwg.mixture_head(raw.requires_grad_())
    with torch.no_grad():
        fitted = target(predicted, predicted, torch.tensor([0.0, 300]), torch.zeros(2), args, np.random.default_rng(0))
    mwg.squared_error(predicted, fitted, args.loss == "weighted").backward()
    assert all(each.isfinite().all() for each in (*fitted, raw.grad, mwg.priority(predicted, fitted)))


def test_zero_deviations_stay_finite():
    assert torch.cat(project(torch.ones(1, 9), mixture([0, 1], [0, 0], [0.5, 0.5]))).isfinite().all()


@pytest.mark.parametrize("grid", [False, True])
def test_components_get_their_share_of_the_samples(grid):
    samples = mwg.sample(mixture([0, 10, 20], [1, 1, 2], [0.25, 0, 0.75]), torch.ones(1, 8), torch.tensor([0.9]), grid)
    assert samples.tolist() == [[1, 1, 22, 22, 22, 22, 22, 22]]


def test_the_random_offset_leaves_a_rare_component_unbiased():
    offsets, rare = torch.linspace(0, 0.999, 1000), mixture([0, 1], [0, 0], [0.99, 0.01])
    samples = mwg.sample(Mixture(*(each.expand(1000, 2) for each in rare)), torch.zeros(1000, 10), offsets, False)
    assert samples.mean().item() == pytest.approx(0.01, abs=3e-4)


def test_quantile_samples_use_no_randomness():
    samples = mwg.sample(mixture([0, 10], [1, 2], [0.4, 0.6]), torch.randn(1, 5), torch.rand(1), False, quantiles=True)
    expected = [*stats.norm.ppf([1 / 4, 3 / 4]), *stats.norm.ppf([1 / 6, 1 / 2, 5 / 6], 10, 2)]
    np.testing.assert_allclose(samples[0], expected, atol=1e-5)


def test_losses_and_priority_by_hand():
    predicted, goal = mixture([0, 1], [1, 1], [0.5, 0.5]), mixture([1, 1], [1, 3], [0.125, 0.875])
    assert mwg.squared_error(predicted, goal, False).item() == pytest.approx(5 + 2 * 0.375**2)
    assert mwg.squared_error(predicted, goal, True).item() == pytest.approx(0.5 + 4 * 1.75**0.5 + 2 * 0.375**2)
    divergence = 0.125 * (math.log(0.25) + 0.5) + 0.875 * (math.log(1.75) - math.log(3) + 4)
    assert mwg.priority(predicted, goal).item() == pytest.approx(math.sqrt(divergence + 1e-5))


def learn_chain(spread=1.0, **flags):
    """Five tables, each for a three-state chain that ends in 0.3 N(-2, 0.5^2) + 0.7 N(3, 0.5^2), with gamma 0.9.

    Returns the start state's mean, deviation and Wasserstein-1 error, averaged over the tables.
    """
    args, rng = mwg.Args(batch_size=15, allocation="grid", **flags), np.random.default_rng(0)
    raw = torch.zeros(15, 3, 5)
    raw[:, 0] = torch.linspace(-spread, spread, 5)
    table = torch.stack(mwg.mixture_head(raw))
    discount, average = torch.tensor([0.9] * 10 + [0.0] * 5), 0
    for step in range(4000):
        reward = torch.tensor([0.0] * 10 + rng.normal(np.where(rng.random(5) < 0.3, -2, 3), 0.5).tolist())
        fitted = target(Mixture(*table), Mixture(*table.roll(-5, 1)), reward, discount, args, rng)
        table += 0.02 * (torch.stack(fitted) - table)
        table[1].clamp_(min=0.5 * math.exp(-4))  # the least that the network can output
        table[2] /= table[2].sum(1, keepdim=True)
        average = average + (step >= 3000) * table[:, :5] / 1000
    learnt, x = Mixture(*average), np.linspace(-8, 8, 1601)
    cdfs = (learnt.weight.numpy() * stats.norm.cdf(x[:, None, None], learnt.mean, learnt.std + 1e-9)).sum(2)
    true = 0.3 * stats.norm.cdf(x, -2 * 0.81, 0.405) + 0.7 * stats.norm.cdf(x, 3 * 0.81, 0.405)
    return mwg.mixture_mean(learnt).mean(), mwg.mixture_std(learnt).mean(), abs(cdfs.T - true).sum(1).mean() * 0.01


def test_the_papers_steps_learn_the_chain():
    mean, deviation, distance = learn_chain()
    assert abs(mean - 1.215) < 0.15 and abs(deviation - 1.9) < 0.12 and distance < 0.25


def test_the_authors_steps_learn_the_chain_roughly():
    mean, deviation, distance = learn_chain(preset="authors")
    assert abs(mean - 1.215) < 0.15 and 1.65 < deviation < 1.9 and distance < 0.9


@pytest.mark.parametrize("preset", ["paper", "authors"])
def test_the_distribution_collapses_without_mixing(preset):
    # Components that start far apart can be left empty, and then keep their places rather than collapse.
    mean, deviation, _ = learn_chain(spread=0.01, preset=preset, beta=1.0)
    assert abs(mean - 1.215) < 0.15 and deviation < 0.05


def test_towers():
    network = mwg.MixtureNetwork(mwg.Args(preset="authors"), (84, 84, 4), 18)
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(4.96e6, abs=5e3)
    seven = mwg.MixtureNetwork(mwg.Args(preset="authors", n_components=7), (84, 84, 4), 4)
    assert seven(torch.zeros(1, 84, 84, 4, dtype=torch.uint8)).shape == (1, 4, 3, 7)


def test_a_flag_overrides_its_preset():
    args = mwg.parse_args(["--network", "nature", "--preset", "authors"])
    assert (args.network, args.m_step, args.acting) == ("nature", "bernoulli", "exact-mean")
    assert (mwg.Args().network, mwg.Args().m_step, mwg.Args().acting) == ("nature", "soft", "sample-mean")


def test_epsilon_and_reward():
    epsilons = [mwg.epsilon_schedule(step, mwg.Args()) for step in (1, 10_000, 505_000, 10**6, 10**7, 5 * 10**7)]
    assert epsilons == pytest.approx([1, 1, 0.51, 0.02, 0.002, 0.002])
    assert [mwg.shape_reward(r) for r in (100, -4, 0)] == pytest.approx([10.1, -2.004, 0])
    assert [mwg.shape_reward(-4, name) for name in ("sign", "none")] == [-1, -4]


def same_but_for_the_distribution(ours, theirs):
    shared = vars(ours).keys() & vars(theirs).keys() - {"exp_name", "env_id"}
    assert len(shared) > 35 and {name: getattr(ours, name) for name in shared}.items() <= vars(theirs).items()
    assert (ours.double_q, ours.priorities, ours.adam_eps) == (False, False, 0.01 / theirs.batch_size)


@pytest.mark.parametrize("flags", [{}, {"total_timesteps": 10**6, "batch_size": 64, "end_e": 0.05}])
def test_the_matched_preset_is_the_c51_protocol(flags):
    ours, theirs = mwg.Args(preset="matched", env_id="Qbert-v0", **flags), es_c51_atari.Args(env_id="Qbert-v0", **flags)
    same_but_for_the_distribution(ours, theirs)
    for step in (1, 50_000, 90_000, 10**6, 10**7):
        assert mwg.epsilon_schedule(step, ours) == pytest.approx(es_c51_atari.epsilon_schedule(step, theirs))
    envs = mwg.make_env(ours), es_c51_atari.make_env(theirs)
    for action in np.random.default_rng(0).integers(6, size=300):
        np.testing.assert_equal(*(outcomes := [env.step(action) for env in envs]))
        if outcomes[0].terminated:
            [env.reset() for env in envs]


@pytest.mark.parametrize("shape", [(4,), (10, 10, 7)])
def test_the_small_script_has_c51s_defaults_and_network(shape):
    same_but_for_the_distribution(args := small.Args(), es_c51.Args())
    networks = small.MixtureNetwork(args, shape, 3), es_c51.QNetwork(es_c51.Args(n_atoms=15), shape, 3)
    networks[0].load_state_dict(networks[1].state_dict())
    obs = torch.rand(2, *shape)
    assert torch.equal(networks[0](obs).flatten(2), networks[1](obs)) and args.reward_transform == "none"
