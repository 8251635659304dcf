import copy
import math

import pytest
import torch
from support import TINY_PPO, run, task_of, weights
from torch import tensor

import harness
from harness import MLP, PPO, AdaptiveKL, Evaluation, Objective, preset
from harness.algorithms.ppo import Batch
from harness.envs.known_answers import DelayedReward, Endless, MatchTheSign
from harness.nn.distributions import Gaussian

OBJECTIVES = [
    getattr(harness, name)() for name in ("NoClip", "LogProbability", "LogClip", "FixedKL", "AdaptiveKL", "ClipAndKL")
]
QUICK = TINY_PPO.replace(learning_rate=0.03, gamma=0.5, scale_rewards=False, normalize_observations=False)

# Steps large enough, and limits low enough, for every one to be met.
TRIGGERING = TINY_PPO.replace(learning_rate=0.03)
SWITCHES = {
    "objective.epsilon": 0.05,
    "advantage": harness.FiniteHorizon(),
    "advantage.lam": 0.5,
    "network.hidden": (9,),
    "network.activation": "relu",
    "network.init": "unit-norm",
    "network.layer_norm": True,
    "network.dropout": 0.1,
    "network.residual_blocks": 1,
    "shared_network": True,
    "anneal_clip": True,
    "actors": 2,
    "horizon": 32,
    "epochs": 1,
    "minibatch": 16,
    "gamma": 0.9,
    "learning_rate": 0.01,
    "optimizer": "adamw",
    "adam_epsilon": 1e-3,
    "value_weight": 1.0,
    "entropy_weight": 0.1,
    "value_clip": 0.01,
    "scale_rewards": False,
    "reward_clip": 0.01,
    "anneal_learning_rate": False,
    "normalize_observations": False,
    "observation_clip": 0.5,
    "max_grad_norm": None,
    "observation_variance_floor": 1.0,
    "normalize_advantages": False,
    "scale_actions": False,
    "clip_actions": False,
    "bootstrap_time_limits": False,
    "log_std_schedule": (0, -1),
}


def test_the_joint_loss_and_its_gradients_by_hand():
    ppo = PPO(network=MLP(hidden=()), value_weight=0.5, entropy_weight=0.1)
    agent = ppo.agent(task_of(Endless, continuous=True).spaces)
    with torch.no_grad():
        agent.policy_head.weight.fill_(0.5)
        agent.value_head.weight.fill_(2)
    # At s = 2 the policy is N(1, 1), as the old one was, and V = 4. The action is 3, A = 2 and the target is 1.
    old = Gaussian(tensor([[1.0]]), tensor([[0.0]]))
    loss = ppo.loss(agent, Batch(tensor([[2.0]]), tensor([[3.0]]), tensor([2.0]), tensor([1.0]), old, tensor([4.0])))
    loss.backward()
    assert loss.item() == pytest.approx(-2 + 0.5 * 9 - 0.1 * 0.5 * math.log(2 * math.pi * math.e))
    assert agent.policy_head.weight.grad.item() == pytest.approx(-2 * (3 - 1) * 2)
    assert agent.log_std.grad.item() == pytest.approx(-2 * ((3 - 1) ** 2 - 1) - 0.1)
    assert agent.value_head.weight.grad.item() == pytest.approx(0.5 * 2 * (4 - 1) * 2)


def test_value_clipping_by_hand():
    value = tensor([3.0, -3, 0.5], requires_grad=True)
    loss = PPO(value_clip=1).value_loss(value, Batch(None, None, None, torch.full((3,), 4.0), None, torch.zeros(3)))
    assert loss.tolist() == [9, 49, 12.25]
    assert torch.autograd.grad(loss.sum(), value)[0].tolist() == [0, -14, -7]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("changes", [{}, {"shared_network": True, "actors": 2}], ids=["separate", "shared"])
def test_it_learns_the_best_action(continuous, changes):
    outcome = run(QUICK.replace(changes), MatchTheSign, 3000, continuous=continuous, evaluation=Evaluation())
    assert outcome.history.evaluations[-1][1] > 0.97


def test_it_learns_discounted_values():
    values = run(QUICK, DelayedReward, 2000).agent.value(tensor([[-1.0], [1]]))
    assert values.tolist() == pytest.approx([0.5, 1], abs=0.03)


@pytest.mark.parametrize(("bootstrap", "value"), [(True, 2), (False, 1)])
def test_it_learns_values_under_a_time_limit(bootstrap, value):
    agent = run(QUICK.replace(bootstrap_time_limits=bootstrap), Endless, 2000).agent
    assert agent.value(tensor([[-1.0]])).item() == pytest.approx(value, abs=0.05)


def test_every_field_is_among_the_switches():
    assert {path for path, _ in PPO().leaves()} - {"objective", "network", "lstm", "adaptive_rate"} == set(SWITCHES)


@pytest.mark.parametrize(
    "change", [*SWITCHES.items(), *(("objective", objective) for objective in OBJECTIVES)], ids=str
)
def test_every_switch_changes_the_weights(change):
    # Reacher charges for unclipped actions; only Pendulum's have to be scaled.
    env = "Pendulum-v1" if change[0] == "scale_actions" else "Reacher-v5"
    base, changed = (weights(run(config, env, 640)) for config in (TRIGGERING, TRIGGERING.replace(dict([change]))))
    assert base.shape != changed.shape or (base - changed).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("config", "env"),
    [
        *((TINY_PPO.replace(objective=objective), "Pendulum-v1") for objective in OBJECTIVES),
        (TINY_PPO.replace(objective=AdaptiveKL(), entropy_weight=0.1, shared_network=True), "CartPole-v1"),
        (TRIGGERING.replace({"network.activation": "relu"}, value_clip=0.01), "CartPole-v1"),
        (preset("ppo-paper").replace(horizon=64, epochs=2), "Reacher-v5"),
    ],
)
def test_compiled_equals_eager(config, env):
    compiled, eager = (run(config, env, 200, engine=engine) for engine in ("compiled", "eager"))
    assert compiled.history.notes == []
    torch.testing.assert_close(weights(compiled), weights(eager), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_the_same_seed_gives_the_same_bits(engine):
    first, again, other = (weights(run(TINY_PPO, "Hopper-v5", 200, seed=seed, engine=engine)) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_ratio_starts_at_one_though_the_normaliser_has_moved():
    ratios = []

    class Watching(Objective):
        def __call__(self, step):
            ratios.append(step.ratio.detach())
            return step.ratio * step.advantage

    run(TRIGGERING.replace(objective=Watching()), "Hopper-v5", 128)
    # Each update has four minibatches.
    torch.testing.assert_close(ratios[4], torch.ones(32))
    assert (ratios[5] - 1).abs().max() > 0.01


@pytest.mark.parametrize("steps", [1, 33, 65])
def test_a_last_minibatch_or_rollout_of_one_keeps_the_weights_finite(steps):
    outcome = run(TINY_PPO, "Pendulum-v1", steps)
    assert (outcome.steps, outcome.divergence) == (steps, None)
    assert weights(outcome).isfinite().all()


def test_a_term_that_is_off_is_left_out():
    ppo = PPO(value_weight=0, entropy_weight=0)
    agent = ppo.agent(task_of(Endless, continuous=True).spaces)
    one, nan = torch.ones(1, 1), tensor([math.nan])
    assert ppo.loss(agent, Batch(one, one, one[0], nan, Gaussian(one, one), nan)).isfinite()


def test_returns_are_raw_whatever_the_scaling():
    episodes = run(TINY_PPO.replace(reward_clip=0.01), "CartPole-v1", 300).history.episodes()
    assert (episodes[:, 1] == episodes[:, 2]).all()
    assert episodes[:, 2].cumsum().tolist() == episodes[:, 0].tolist() != []


def test_diagnostics_for_each_update_with_the_kl_weight_adapting_from_the_next():
    objective = harness.ClipAndKL(penalty=AdaptiveKL(target=100))
    diagnostics = run(TINY_PPO.replace(objective=objective), "Pendulum-v1", 192).history.diagnostics()
    names = {"kl", "share_clipped", "kl_weight", "entropy", "value_loss", "explained_variance", "gradient_norm"}
    assert {name: len(rows) for name, rows in diagnostics.items()} == dict.fromkeys(names, 3)
    assert diagnostics["kl_weight"].tolist() == [[64, 1], [128, 0.5], [192, 0.25]]
    assert (diagnostics["kl"][:, 1] > 0).all()


def test_an_objective_of_the_wrong_shape_is_an_error():
    class Column(Objective):
        def __call__(self, step):
            return step.ratio[:, None] * step.advantage

    with pytest.raises(ValueError, match="one number a transition"):
        run(TINY_PPO.replace(objective=Column()), "Pendulum-v1", 64)


@pytest.mark.parametrize("objective", [harness.Clip(), harness.AdaptiveKL()])
def test_a_runaway_learning_rate_diverges(objective):
    assert "not finite" in run(TINY_PPO.replace(learning_rate=1e30, objective=objective), "Pendulum-v1", 640).divergence


@pytest.mark.parametrize(("target", "factor"), [(1e-9, 1 / 1.5), (100, 1.5)])
def test_the_learning_rate_adapts_to_the_kl_divergence(target, factor):
    fixed = TINY_PPO.replace(anneal_learning_rate=False)
    outcome = run(fixed.replace(adaptive_rate=harness.AdaptiveRate(target_kl=target)), "Pendulum-v1", 192)
    assert outcome.history.diagnostics()["learning_rate"][:, 1] == pytest.approx([3e-4 * factor**n for n in range(3)])
    assert not torch.equal(weights(outcome), weights(run(fixed, "Pendulum-v1", 192)))


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_the_log_std_follows_its_schedule(engine):
    outcome = run(TINY_PPO.replace(log_std_schedule=(-0.7, -1.6)), "Pendulum-v1", 192, engine=engine)
    log_std = outcome.history.diagnostics()["entropy"][:, 1] - 0.5 * math.log(math.tau * math.e)
    assert [*log_std, outcome.agent.log_std.item()] == pytest.approx([-0.7, -1, -1.3, -1.6], abs=1e-5)
    assert outcome.history.notes == []
    with pytest.raises(harness.InputError, match="for continuous actions"):
        PPO(log_std_schedule=(0, -1)).agent(task_of("CartPole-v1").spaces)


def test_passes_over_the_rollout_are_compiled_and_a_copy_of_the_agent_keeps_its_own_weights():
    eager_passes, values = [], []

    class Copying(PPO):
        def prepare(self, agent, rollout, scaler):
            twin = copy.deepcopy(agent)
            torch.nn.init.zeros_(twin.value_head.weight)
            with torch.no_grad():
                values.append((agent.value(rollout.observation), twin.value(rollout.observation)))
            with torch.profiler.profile() as profile:
                batch = super().prepare(agent, rollout, scaler)
            eager_passes.append(sum(event.name == "aten::tanh" for event in profile.events()))
            return batch

    agent = run(Copying(**dict(TINY_PPO)), "CartPole-v1", 64 * 2 + 9, engine="compiled").agent
    assert eager_passes[1:] == [0, 4]  # the shorter last rollout is not worth a build
    assert all(own.any() and not copied.any() for own, copied in values[:1])
    assert "forward" not in vars(agent)
