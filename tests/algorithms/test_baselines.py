"""PQN, C51, QR-DQN, Rainbow, TQC, CrossQ, DroQ and SimBa, on numbers worked out on paper."""

import math

import gymnasium as gym
import pytest
import torch
from quick import quick
from support import run, task_of
from torch import nn, tensor

from harness import (
    CNN,
    MLP,
    PQN,
    SAC,
    TQC,
    Alignment,
    Atoms,
    CrossQ,
    DistributionalDQN,
    DoubleQ,
    Dueling,
    FixedEntropy,
    InputError,
    Quantiles,
    Rainbow,
    RenormalizedMLP,
    Run,
    Spaces,
    preset,
)
from harness.algorithms.crossq import BatchRenorm
from harness.algorithms.rainbow import NoisyLinear
from harness.buffers import Transitions
from harness.envs.known_answers import Endless, Eventful
from harness.losses import quantile_huber
from harness.nn import Normalizer

LINEAR = MLP(hidden=())
DISCRETE, CONTINUOUS = task_of(Endless).spaces, task_of(Endless, continuous=True).spaces
SURPRISE = 0.5 * math.log(math.tau)


def transitions(observation=(1.0,), next_observation=(2.0,), terminated=0.0):
    """Each has action 0, a reward of 1 and a discount of 1/2."""
    ones = torch.ones(len(observation))
    states, next_states = tensor(observation)[:, None], tensor(next_observation)[:, None]
    return Transitions(states, 0 * states, ones, next_states, terminated * ones, (1 - terminated) / 2 * ones)


def assign(layer, weight, bias=0.0):
    layer.weight.data[:], layer.bias.data[:] = tensor(weight), tensor(bias)


def test_lambda_returns_stop_at_each_kind_of_boundary():
    # A termination; a time limit; and the end of an actor's transitions.
    terminated, cut = tensor([0.0, 1, 0, 0, 0]), tensor([0.0, 1, 0, 1, 1])
    found = PQN(lam=0.25, gamma=0.5).lambda_returns(tensor([1.0, 2, 3, 4, 5]), torch.full((5,), 8.0), terminated, cut)
    assert found.tolist() == [1 + (0.25 * 2 + 0.75 * 8) / 2, 2, 3 + (0.25 * 8 + 0.75 * 8) / 2, 8, 9]


def test_pqn_clips_rewards_and_then_scales_them():
    ones = torch.ones(2)
    found = PQN(reward_clip=2, reward_scale=0.5).lambda_returns(tensor([-3.0, 1]), ones, ones, ones)
    assert found.tolist() == [-1, 0.5]


def test_layer_norm_after_a_convolution_is_over_the_channels():
    layers = CNN(convolutions=((4, 3, 1),), hidden=(8,), layer_norm=True).build((2, 5, 6))
    normalized = layers[:2](torch.randn(3, 2, 5, 6, generator=torch.Generator().manual_seed(0)))
    torch.testing.assert_close(normalized.mean(1), torch.zeros(3, 3, 4))
    assert isinstance(layers[-2], nn.LayerNorm)


@pytest.mark.parametrize(
    ("reward", "discount", "projected"),
    [
        (0, 1, [0.2, 0.3, 0.5]),  # each lands on an atom
        (1, 0.5, [0.2 * 0.5, 0.2 * 0.5 + 0.3 + 0.5 * 0.5, 0.5 * 0.5]),  # on 1, 2 and 3
        (3, 1, [0, 0.1, 0.9]),  # on 3, and beyond the last
        (-1, 0, [1, 0, 0]),
        (0.5, 0, [0.75, 0.25, 0]),
    ],
)
def test_c51s_projection(reward, discount, projected):
    atoms, predicted = Atoms(count=3, low=0, high=4), tensor([[0.5, 0.25, 0.25]])
    logits = predicted.log().requires_grad_()
    loss = atoms.loss(logits, tensor([[reward]]), tensor([[discount]]), tensor([[0.2, 0.3, 0.5]]).log())
    assert loss.item() == pytest.approx((2 - projected[0]) * math.log(2))
    torch.testing.assert_close(torch.autograd.grad(loss, logits)[0], predicted - tensor(projected))
    assert atoms.mean(logits).item() == pytest.approx(1.5)


def test_the_quantile_huber_loss_and_its_gradient():
    # τ is 1/4 and 3/4. The first has errors of 0.5 and 3, and the second of -0.5 and 2.
    quantiles, targets = tensor([0.0, 1], requires_grad=True), tensor([0.5, 3], requires_grad=True)
    loss = quantile_huber(quantiles, targets)
    assert loss.tolist() == [(0.125 + 2.5) / 4 / 2, (0.125 / 4 + 1.5 * 3 / 4) / 2]
    loss.sum().backward()
    assert (quantiles.grad.tolist(), targets.grad) == ([-1.5 / 4 / 2, (0.5 / 4 - 3 / 4) / 2], None)


@pytest.mark.parametrize(
    ("double", "terminated", "loss"),
    [
        (False, 0.0, (3.5 + 5.5) / 2 / 4 + (2.5 + 4.5) / 2 * 3 / 4),  # the target's best action gives 5 and 7
        (True, 0.0, (0.5 + 1.5) / 2 / 4 + (0 + 0.5) / 2 * 3 / 4),  # the agent's gives 2 and 3
        (True, 1.0, 0.5 / 4),
    ],
)
def test_qr_dqns_loss(double, terminated, loss):
    dqn = DistributionalDQN(network=LINEAR, distribution=Quantiles(count=2), double=double)
    agent, target = dqn.agent(DISCRETE), dqn.agent(DISCRETE)
    assign(agent.actions[0], [[1.0], [2], [0], [0]])
    assign(target.actions[0], [[1.0], [2], [4], [6]])
    losses, priorities = dqn.losses(agent, target, transitions(terminated=terminated))
    assert losses.item() == priorities.item() == loss
    losses.backward()
    assert target.actions[0].weight.grad is None


def test_dueling_streams_join_atom_by_atom():
    agent = DistributionalDQN(network=LINEAR, distribution=Quantiles(count=2), dueling=Dueling()).agent(DISCRETE)
    assign(agent.actions[0], [[1.0], [2], [3], [8]])
    assign(agent.state[0], [[10.0], [20]])
    assert agent.outputs(torch.ones(1, 1)).tolist() == [[[9, 17], [11, 23]]]
    assert agent(torch.ones(1, 1)).tolist() == [[13, 17]]


def test_a_return_beyond_the_atoms_gets_a_note():
    config = quick("c51")[0].replace(gamma=0.99, distribution=Atoms(low=0, high=2))
    assert "beyond the atoms, which go from 0 to 2" in run(config, "CartPole-v1", 110).history.notes[-1]


def test_noise_is_factorised(monkeypatch):
    layer = NoisyLinear(nn.Linear(4, 1), std=1.0)
    assign(layer.mean, 1.0, 2.0)
    monkeypatch.setattr(torch, "randn", lambda size: tensor([-9.0, 1, 4, -16, 0]))
    assert layer(torch.ones(4)).item() == 6 + 0.5 * -3 * (1 + 2 - 4 + 0) + 0.5 * -3
    assert layer(torch.zeros(4)).item() == 2 + 0.5 * -3
    assert layer.eval()(tensor([1.0, 0, 0, 0])).item() == 3


def test_rainbow_explores_by_its_noise_alone_and_is_evaluated_without():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        rainbow = Rainbow(noisy=Rainbow().noisy.replace(std=5))
        agent, inputs = rainbow.agent(DISCRETE).eval(), (torch.ones(1, 1), torch.zeros(1, 1))
        explored, greedy = (
            {policy.act(*inputs)[0].item() for _ in range(30)} for policy in (agent.exploring(0.0), agent.greedy())
        )
    assert (len(explored), len(greedy), rainbow.epsilon_at(0)) == (2, 1, 0)
    assert rainbow.replace(noisy=None).epsilon_at(0) == 1


def test_acting_leaves_the_noise_on_for_learning():
    rainbow = quick("rainbow")[0]
    layers = [one for one in run(rainbow, Eventful, 160).agent.modules() if isinstance(one, NoisyLinear)]
    assert len(layers) == 4
    assert all(layer.training and len(layer.weight_std.unique()) > 1 for layer in layers)


def test_rainbow_with_its_six_parts_off_is_dqn():
    dqn, off = quick("dqn")[0], dict.fromkeys(("priorities", "dueling", "distribution", "noisy"))
    plain, rainbow = (run(one, Eventful, 160).agent.state_dict() for one in (dqn, Rainbow(**dict(dqn) | off)))
    torch.testing.assert_close(rainbow, plain, rtol=0, atol=0)


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(torch, "randn", torch.zeros)


@pytest.mark.usefixtures("no_noise")
def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    tqc = TQC(network=LINEAR, quantiles=2, dropped=1, entropy=FixedEntropy(weight=2 / SURPRISE))
    agent, batch = tqc.agent(CONTINUOUS), transitions()
    assign(agent.policy.layers[0], 0.0)
    assign(agent.critics[0].layers[0], [[2.0, 0], [1, 0]])
    assign(agent.critics[1].layers[0], [[4.0, 0], [7, 0]])
    # Both that are kept are the first critic's, so y is 1 + (2 + 2) / 2 and 1 + (4 + 2) / 2.
    losses = (0.5 + 1.5) / 4, (1.5 + 2.5) * 3 / 4, (0.5 + 0) * 3 / 4, (3.5 + 2.5) / 4
    assert tqc.critic_loss(agent, agent.policy, agent.critics, batch).item() == pytest.approx(sum(losses) / 8)
    assert tqc.policy_q(list(agent.critics), batch.observation, batch.action).item() == 3.5


@pytest.mark.parametrize(
    ("batches", "running_mean", "running_var", "output", "slope"),
    [
        (0, 0, 1, [-1, 0, 1], 1 / 2),  # the batch has a mean of 4 and a standard deviation of 2
        (2, 2, 16, [0, 0.5, 1], 1 / 4),
        (2, -4, 0.25, [2, 5, 8], 3 / 2),  # r and d are clipped
    ],
)
def test_batch_renormalisation(batches, running_mean, running_var, output, slope):
    layer, x = BatchRenorm(1, momentum=0.5, eps=0, warm_up=1), tensor([[2.0], [4], [6]], requires_grad=True)
    for buffer, value in zip(layer.buffers(), (running_mean, running_var, batches), strict=True):
        buffer.fill_(value)
    found = layer(x).squeeze(-1)
    assert found.tolist() == output
    # Through the batch's statistics, and not through r and d.
    assert torch.autograd.grad(found[0], x)[0].ravel().tolist() == pytest.approx([slope / 6, -slope / 3, slope / 6])
    mean, variance = (running_mean + 4) / 2, (running_var + 4) / 2
    assert layer.eval()(x)[0].item() == pytest.approx((2 - mean) / math.sqrt(variance))
    assert [buffer.item() for buffer in layer.buffers()] == [mean, variance, batches + 1]


@pytest.mark.usefixtures("no_noise")
def test_crossq_normalises_both_steps_as_one_batch():
    crossq = CrossQ(network=RenormalizedMLP(hidden=(), eps=1e-12), entropy=None)
    agent, batch = crossq.agent(CONTINUOUS), transitions((1.0, 1), (1.0, 5))
    assign(agent.policy.layers[1], 0.0)
    for critic, weight in zip(agent.critics, (2.0, 4), strict=True):
        assign(critic.layers[1], [[weight, 0]])
    # The states become -1/2 but for the last, 3/2. So Q is -1 and -2, and y is 1 - 2 / 2 and 1 + 3 / 2.
    loss = crossq.critic_loss(agent, agent.policy, agent.critics, batch)
    assert loss.item() == pytest.approx((1**2 + 3.5**2 + 2**2 + 4.5**2) / 2)
    crossq.policy_q(list(agent.critics), batch.observation, batch.action)
    assert [part.layers[0].batches.item() for part in (agent.policy, *agent.critics)] == [0, 1, 1]


def test_crossq_does_not_lose_its_normalisation_unnoticed():
    outcome = run(quick("crossq")[0].replace(network=LINEAR), Eventful, 102, continuous=True)
    assert "no batch statistics" in outcome.history.notes[0]
    with pytest.raises(InputError, match="needs its RenormalizedMLP"):
        preset("crossq", small_images=True)


def test_droqs_policy_climbs_the_mean():
    sac = SAC(network=LINEAR, double_q=DoubleQ(for_policy="mean"))
    critics, batch = list(sac.agent(CONTINUOUS).critics), transitions()
    assign(critics[0].layers[0], 1.0)
    assign(critics[1].layers[0], 4.0)
    assert sac.policy_q(critics, batch.observation, batch.action).item() == 2.5


def test_simba_standardises_by_every_observation_once(monkeypatch):
    seen, rollouts = [], Run.rollouts

    def noting(*arguments):
        for rollout in rollouts(*arguments):
            seen.append(rollout.observation.clone())
            yield rollout

    monkeypatch.setattr(Run, "rollouts", noting)
    agent = run(quick("simba")[0], Eventful, 120, continuous=True).agent
    observations, expected = torch.cat(seen), Normalizer(3)
    expected.update(observations)
    for part in (agent.policy, *agent.critics):
        torch.testing.assert_close(part.layers.normalizer(observations), expected(observations))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("c51", {"distribution.low": 100}, "must be below high"),
        ("c51", {"loss": "huber"}, "need distribution=None"),
        ("qr-dqn", {"alignment": Alignment()}, "need distribution=None"),
        ("rainbow", {"dueling.value_share": 0.5}, "need distribution=None"),
        ("rainbow", {"epsilon": 0.1}, "epsilon needs noisy=None"),
        ("tqc", {"dropped": 25}, "must be below quantiles"),
        ("tqc", {"double_q": DoubleQ()}, "TQC.double_q cannot be"),
        ("simba", {"entropy.discrete_target": 0.1}, "is for discrete actions"),
        ("crossq", {"target": SAC().target}, "CrossQ.target cannot be"),
    ],
)
def test_a_setting_that_would_be_ignored_or_absurd_is_refused(name, changes, message):
    with pytest.raises(InputError, match=message):
        preset(name).replace(changes)


@pytest.mark.parametrize("name", ["c51-atari", "qr-dqn-atari", "rainbow-atari", "pqn-atari"])
def test_the_presets_for_images_take_ataris(name):
    spaces = Spaces(gym.spaces.Box(0, 255, (4, 84, 84), "uint8"), gym.spaces.Discrete(6))
    q = preset(name).checked_agent(spaces)(torch.zeros(2, 4, 84, 84, dtype=torch.uint8))
    assert q.shape == (2, 6)
