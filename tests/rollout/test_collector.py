import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import TINY_PPO, run, task_of, weights

from harness import MLP, ActorCritic, Algorithm, Bounds, Evaluation, InputError, Rollout, minibatches, preset
from harness.nn.normalizer import Moments
from harness.registry.trial import derive_seed
from harness.training.clock import Clock
from harness.training.history import History


class Counter(gym.Env):
    """Observes its time and pays it. Episodes end at time 3, in the ways given, in turn."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def __init__(self, endings=((True, False),), reward=1.0):
        self.endings, self.reward, self.episode, self.time = endings, reward, -1, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.time[0], self.episode = 0, self.episode + 1
        return self.time, {}

    def step(self, action):
        self.time += 1  # the same array each time, as careless environments do
        flags = self.endings[self.episode % len(self.endings)] if self.time[0] == 3 else (False, False)
        return self.time, self.reward * self.time[0], *flags, {}


def collect(env, steps, draw, **options):
    seen = []

    class Collector(Algorithm):
        def agent(self, spaces):
            return ActorCritic(spaces, MLP())

        def train(self, agent, run):
            seen.extend(Rollout(*(column.clone() for column in rollout)) for rollout in draw(run, agent.sampling()))

    return seen, run(Collector(), env, steps, **options)


def test_no_transition_crosses_a_reset_and_the_flags_stay_apart():
    endings = ((True, False), (False, True), (True, True))
    (rollout,), outcome = collect(Counter, 10, lambda run, acting: run.rollouts(acting, 10), endings=endings)
    assert rollout.observation[:, 0].tolist() == [0, 1, 2] * 3 + [0]
    assert rollout.next_observation[:, 0].tolist() == rollout.reward.tolist() == [1, 2, 3] * 3 + [1]
    assert rollout.terminated.nonzero()[:, 0].tolist() == [2, 8]
    assert rollout.truncated.nonzero()[:, 0].tolist() == [5]
    assert rollout.cut.nonzero()[:, 0].tolist() == [2, 5, 8, 9]
    assert outcome.history.episodes().tolist() == [[3, 6, 3], [6, 6, 3], [9, 6, 3]]


def test_actors_keep_their_episodes_across_rollouts_and_share_the_budget():
    rollouts, outcome = collect(Counter, 12, lambda run, acting: run.rollouts(acting, 4, actors=2))
    assert [rollout.observation[:, 0].tolist() for rollout in rollouts] == [[0, 1, 2, 0] * 2, [1, 2] * 2]
    assert [rollout.cut.tolist() for rollout in rollouts] == [[0, 0, 1, 1] * 2, [0, 1] * 2]
    assert (outcome.steps, outcome.history.episodes()[:, 0].tolist()) == (12, [5, 6, 11, 12])


def test_whole_episodes():
    rollouts, outcome = collect(Counter, 10, lambda run, acting: run.episodes(acting, 2))
    assert [rollout.reward.tolist() for rollout in rollouts] == [[1, 2, 3] * 2, [1, 2, 3]]
    assert outcome.steps == 10


def test_the_native_time_limit_is_a_truncation():
    (rollout,), _ = collect("Pendulum-v1", 401, lambda run, acting: run.rollouts(acting, 401))
    assert rollout.truncated.nonzero()[:, 0].tolist() == [199, 399]
    assert not rollout.terminated.any()
    assert (rollout.next_observation[:199] == rollout.observation[1:200]).all()
    assert (rollout.next_observation[199] != rollout.observation[200]).all()


def test_environment_seeds_differ_across_actors_seeds_and_evaluation():
    seeds = []

    class Seeds(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.extend([seed] if seed else [])
            return super().reset()

    for seed in range(3):
        run(TINY_PPO.replace(actors=3), Seeds, 6, seed=seed, evaluation=Evaluation(episodes=4))
    assert len(seeds) == len(set(seeds)) == 3 * (3 + 4)


def test_a_squashed_policy_refuses_infinite_bounds():
    class Squashed(Algorithm):
        def train(self, agent, run):
            pytest.fail("it was not refused")

        def agent(self, spaces):
            return ActorCritic(spaces, MLP(), bounds=Bounds(squash=True))

    class Unbounded(Counter):
        action_space = gym.spaces.Box(-np.inf, np.inf)

    with pytest.raises(InputError, match="needs finite bounds"):
        Squashed().checked_agent(task_of(Unbounded).spaces)


def test_a_reward_that_is_not_finite_ends_the_trial_as_diverged():
    outcome = run(TINY_PPO, Counter, 64, reward=np.nan)
    assert "reward or an observation that is not finite" in outcome.divergence
    assert len(outcome.history.episodes()) == 0


def test_evaluation_changes_neither_the_weights_nor_the_normaliser():
    class Careless(Counter):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation + np.random.rand(), random.random() + torch.rand(1).item() * action, *rest

    plain, evaluated = (run(TINY_PPO, Careless, 300, evaluation=Evaluation(every=every)) for every in (None, 100))
    assert [step for step, _ in evaluated.history.evaluations] == [100, 200, 300]
    assert plain.history.evaluations[-1] == evaluated.history.evaluations[-1]
    torch.testing.assert_close(plain.agent.state_dict(), evaluated.agent.state_dict(), rtol=0, atol=0)


def test_a_step_within_a_rollout_is_evaluated_with_the_policy_that_played_it():
    ppo = TINY_PPO.replace(anneal_learning_rate=False)
    longer = run(ppo, "Pendulum-v1", 256, evaluation=Evaluation(episodes=1, every=100))
    assert dict(longer.history.evaluations)[100] == dict(run(ppo, "Pendulum-v1", 64).history.evaluations)[64]


def test_evaluation_is_greedy_on_a_fixed_set_of_whole_episodes():
    outcome = run(TINY_PPO, "CartPole-v1", 256, evaluation=Evaluation(episodes=5))
    env, total = gym.make("CartPole-v1"), 0
    for number in range(5):
        (observation, _), ended = env.reset(seed=derive_seed(0, "evaluation", number)), False
        while not ended:
            action = outcome.agent.policy(torch.tensor(observation)).log_probs.argmax().item()
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + reward, terminated or truncated
    assert outcome.history.evaluations == [(256, total / 5)]


def test_an_endless_evaluation_is_cut_with_a_note():
    outcome = run(TINY_PPO, Counter, 8, endings=((False, False),), evaluation=Evaluation(max_episode_steps=4))
    assert outcome.history.evaluations == [(8, 1 + 2 + 3 + 4)]
    assert outcome.history.notes == ["Evaluation cut episodes off at 4 steps."]


@pytest.mark.parametrize("name", ["reinforce", "acer", "cem", "dqn", "vppo"])
def test_a_run_that_never_updates_says_so(name):
    assert (
        "No weight changed"
        in run(
            preset(name), Counter, 50, endings=((False, False),), evaluation=Evaluation(episodes=1, max_episode_steps=2)
        ).history.notes[-1]
    )


def test_variants_with_one_seed_start_alike():
    first, second = (run(TINY_PPO.replace(gamma=gamma), "Hopper-v5", 64) for gamma in (0.9, 0.5))
    assert first.history.episodes().tolist() == second.history.episodes().tolist() != []
    assert not torch.equal(weights(first), weights(second))


def test_each_epoch_covers_the_batch_and_rows_stay_together():
    rows = torch.arange(10.0)
    drawn = minibatches((rows, (rows[:, None].expand(10, 2) * 2,)), 4, 2, np.random.default_rng(0))
    pairs = [(first.tolist(), (second[:, 1] / 2).tolist()) for first, (second,) in drawn]
    assert all(first == second for first, second in pairs)
    epochs = np.reshape([first for first, _ in pairs], (2, 12))
    assert [sorted(epoch[:10]) for epoch in epochs] == [list(range(10))] * 2
    assert epochs[0].tolist() != epochs[1].tolist()


def test_moments_are_those_of_all_the_rows():
    rows, moments = 5 * torch.randn(30_000, 2, generator=torch.Generator().manual_seed(0)) + 3, Moments(2)
    for piece in rows.sort(0).values.split([1, 999, 29_000]):
        moments.update(piece)
    torch.testing.assert_close((moments.mean.float(), moments.variance.float()), (rows.mean(0), rows.var(0, False)))


def test_the_clock_stands_still_while_paused(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    clock = Clock()
    with clock.running():
        now[0] += 1
        with clock.paused(), clock.paused():
            now[0] += 10
        now[0] += 2
    now[0] += 100
    assert clock.seconds == 3


def test_diagnostics_take_bounded_memory():
    history = History(100_000)
    for step in range(1, 100_001):
        history.add_diagnostics(step, {"loss": step % 2})
    rows = history.diagnostics()["loss"]
    assert len(rows) <= 2001
    assert set(rows[1:-1, 1]) == {0.5}
