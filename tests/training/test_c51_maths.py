import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import es_c51
import ql_c51


def slow_projection(pmf, reward, discount, atoms):
    """Eq. 7 of Bellemare et al. (2017), in float64."""
    spacing, projected = atoms[1] - atoms[0], np.zeros(len(atoms))
    for mass, atom in zip(pmf, atoms, strict=True):
        moved = min(max(reward + discount * atom, atoms[0]), atoms[-1])
        projected += mass * np.clip(1 - abs(moved - atoms) / spacing, 0, 1)
    return projected


def numbers(low, high):
    """st.floats refuses to work once a training run has had the process flush denormals."""
    return st.integers(1000 * low, 1000 * high).map(lambda n: n / 1000)


def random_pmfs(seed, *shape):
    return (3 * torch.randn(*shape, generator=torch.Generator().manual_seed(seed))).softmax(-1)


class AsIfOnAGpu(torch.Tensor):
    is_cpu = False


@pytest.mark.parametrize("kind", [torch.Tensor, AsIfOnAGpu])
@given(seed=st.integers(0, 999), n_atoms=st.integers(2, 101), reward=numbers(-30, 30), discount=numbers(0, 1))
@example(0, 51, 0.0, 0.0)  # lands on an atom
@example(0, 51, 0.0, 1.0)  # all land on atoms
@example(0, 51, 25.0, 0.99)
@example(0, 51, -25.0, 0.99)
def test_projection_matches_float64(kind, seed, n_atoms, reward, discount):
    args, pmf = es_c51.Args(n_atoms=n_atoms, v_min=-10, v_max=10), random_pmfs(seed, 2, n_atoms)
    projected = es_c51.project(pmf.as_subclass(kind), torch.tensor([reward, 1.0]), torch.tensor([discount, 0.5]), args)
    atoms = np.linspace(-10, 10, n_atoms)
    expected = [
        slow_projection(pmf[0].numpy(), reward, discount, atoms),
        slow_projection(pmf[1].numpy(), 1, 0.5, atoms),
    ]
    np.testing.assert_allclose(projected, expected, atol=3e-5)
    np.testing.assert_allclose(projected.sum(1), 1, atol=1e-5)


def test_es_target_is_the_policy_mixture_and_tends_to_the_ql_target():
    pmfs = random_pmfs(1, 16, 4, 11)
    q = es_c51.q_values(pmfs, torch.linspace(-5, 5, 11))
    greedy = ql_c51.next_distribution(pmfs, q, None)
    assert torch.equal(greedy, pmfs[torch.arange(16), q.argmax(1)])
    gaps = []
    for tau in (1, 0.1, 0.01, 1e-6):
        odds = np.exp((q - q.amax(1, keepdim=True)).double().numpy() / tau)
        expected = np.einsum("ba,ban->bn", odds / odds.sum(1, keepdims=True), pmfs.double().numpy())
        mixture = es_c51.next_distribution(pmfs, q, es_c51.softmax_policy(q, torch.tensor(tau)))
        np.testing.assert_allclose(mixture, expected, atol=1e-4)
        gaps.append((mixture - greedy).abs().sum().item())
    assert gaps == sorted(gaps, reverse=True) and gaps[0] > 1 and gaps[-1] < 1e-6


def test_schedules():
    args = es_c51.Args(total_timesteps=1000)
    assert [es_c51.tau_schedule(t, args) for t in (0, 375, 745, 1000)] == pytest.approx([1, 0.5, 0.01, 0.01])
    assert [es_c51.epsilon_schedule(t, args) for t in (0, 250, 500, 900)] == pytest.approx([1, 0.525, 0.05, 0.05])


def test_epsilon_greedy():
    pi = es_c51.epsilon_greedy(torch.tensor([[0.0, 3, 1, 2]]), torch.tensor(0.2))
    assert pi[0].tolist() == pytest.approx([0.05, 0.85, 0.05, 0.05])


@pytest.mark.parametrize("scale", [1e-3, 1, 10])
def test_adaptive_tau_explores_as_often_as_epsilon_at_any_scale(scale):
    q, tau = scale * torch.tensor([0.0, 1, 3]), 1.0
    for _ in range(8000):
        pi = es_c51.softmax_policy(q, tau).tolist()
        tau = es_c51.adapt_tau(tau, pi, 0.3)
    assert 1 - max(pi) == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize("clamp, loss, learns", [(0, -math.log(1e-8), True), (1e-5, -math.log(1e-5), False)])
def test_only_the_clamp_kills_the_gradient_of_an_unlikely_atom(clamp, loss, learns):
    logits = torch.tensor([[0.0, math.log(1e-8)]], requires_grad=True)
    value = es_c51.cross_entropy(logits, torch.tensor([[0.0, 1.0]]), clamp)
    value.backward()
    assert value.item() == pytest.approx(loss)
    assert (logits.grad.abs().sum() > 1) == learns


def test_extreme_values_stay_finite():
    assert es_c51.cross_entropy(torch.tensor([[1e4, -1e4]]), torch.tensor([[0.5, 0.5]]), 0).item() == 1e4
    assert es_c51.softmax_policy(torch.tensor([[100.0, -100]]), torch.tensor(0.01)).tolist() == [[1, 0]]


def test_policy_metrics():
    q, after = torch.tensor([[1.0, 4, 2], [5, 0, 1]]), torch.tensor([[1.0, 4, 9], [5, 0, 1]])
    pi = torch.tensor([[0.5, 0.5, 0], [1, 0, 0]])
    agent = SimpleNamespace(q=lambda output: output, online=lambda obs: after, policy=lambda q, tau: pi, level=0.25)
    metrics = es_c51.policy_metrics(agent, es_c51.Batch(np.zeros(2), np.array([2, 0]), None, None, None), q)
    means = [torch.as_tensor(value).float().mean().item() for value in metrics.values()]
    assert means == pytest.approx([3.5, 0.25, math.log(2) / 2, 3, 0.5])
