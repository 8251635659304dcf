import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from support import TINY_PPO, run, task_of, weights

from harness import MLP, ActorCritic, Algorithm, Env, Evaluation, InputError, Rollout
from harness.buffers import Memory, ReplayBuffer
from harness.envs.task import resolve

PPO = TINY_PPO.replace(actors=3, horizon=16)


def short_cart_pole():
    return gym.make("CartPole-v1", max_episode_steps=18)


def vector(num_envs, mode, kind=SyncVectorEnv):
    return kind([short_cart_pole] * num_envs, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_learns_what_single_environments_do(mode):
    single, many = (run(PPO, env, 288) for env in (short_cart_pole, functools.partial(vector, mode=mode)))
    assert {18, *single.history.episodes()[:, 2]} > {18}  # some fall, and some reach the time limit
    np.testing.assert_array_equal(single.history.episodes(), many.history.episodes())
    torch.testing.assert_close(weights(single), weights(many))
    assert (single.history.evaluations, many.history.notes) == (many.history.evaluations, [])


def test_sub_environments_may_be_processes():
    apart = functools.partial(vector, mode=AutoresetMode.SAME_STEP, kind=AsyncVectorEnv)
    np.testing.assert_array_equal(*(run(PPO, env, 96).history.episodes() for env in (short_cart_pole, apart)))


def test_a_vector_that_spends_a_step_on_each_reset_gives_no_such_transition():
    seen = []

    class Watching(Algorithm):
        def agent(self, spaces):
            return ActorCritic(spaces, MLP())

        def train(self, agent, run):
            for rollout in run.rollouts(agent.sampling(), 40, 4):
                seen.append(Rollout(*(column.clone() for column in rollout)))

    outcome = run(Watching(), lambda: gym.make_vec("CartPole-v1", 4, "vector_entry_point"), 1000)
    rollout = Rollout.joined(seen)
    goes_on = rollout.cut[:-1] == 0
    assert (rollout.reward == 1).all()  # a reset's is 0
    assert torch.equal(rollout.next_observation[:-1][goes_on], rollout.observation[1:][goes_on])
    has_fallen = rollout.next_observation[:, 2].abs() > 0.2095
    assert torch.equal(has_fallen, rollout.terminated > 0)
    assert (rollout.observation[:, 2].abs() <= 0.2095).all()
    episodes = outcome.history.episodes()
    assert (episodes[:, 1] == episodes[:, 2]).all()
    assert len(rollout.reward) < outcome.steps >= episodes[:, 2].sum()
    assert "not learned from" in outcome.history.notes[0]


class Counting(gym.Env):
    """It observes its episode's number and its step, and pays 1 a step for a random number of steps."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.length = np.float32([self.np_random.integers(1e6), 0]), self.np_random.integers(2, 12)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.float32([0, 1])
        return self.state, 1.0, bool(self.state[1] == self.length), False, {}


def test_n_step_returns_stop_where_a_vector_took_steps_between_rollouts():
    batches = []

    class Replaying(Algorithm):
        def agent(self, spaces):
            return ActorCritic(spaces, MLP())

        def train(self, agent, run):
            buffer = ReplayBuffer(run, Memory(batch=4000), gamma=1, n_step=3, actors=4)
            for rollout in run.rollouts(agent.sampling(), 4, 4):
                buffer.add(rollout)
            batches.append(buffer.sample())

    def wrapped(num_envs):
        return gym.wrappers.vector.RecordEpisodeStatistics(SyncVectorEnv([Counting] * num_envs))

    assert "not learned from" in run(Replaying(), wrapped, 800).history.notes[0]
    (batch,) = batches
    assert batch.reward.max() == 3
    assert torch.equal(batch.next_observation - batch.observation, torch.stack([0 * batch.reward, batch.reward], 1))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks_come_through(mode):
    def taxis(num_envs):
        return SyncVectorEnv([lambda: gym.make("Taxi-v4", max_episode_steps=9)] * num_envs, autoreset_mode=mode)

    outcome = run(PPO, taxis, 96, evaluation=Evaluation(episodes=1))
    assert set(outcome.history.episodes()[:, 1]) == {-9}  # an action that is not allowed costs 10


def test_a_fixed_number_of_sub_environments_must_be_that_of_the_actors():
    with pytest.raises(InputError, match="2 sub-environments, and the algorithm has 3 actors"):
        run(PPO, lambda: vector(2, AutoresetMode.SAME_STEP), 96)


def test_a_wrapper_wraps_the_vector():
    doubled = Env(
        functools.partial(vector, mode=AutoresetMode.SAME_STEP),
        wrapper=lambda envs: gym.wrappers.vector.TransformReward(envs, lambda reward: 2 * reward),
    )
    with resolve(doubled).make() as env:
        env.reset(seed=0)
        assert env.step(0)[1] == 2


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (lambda: gym.wrappers.vector.NormalizeObservation(vector(2, "NextStep")), {}, "normalize_observations"),
        (lambda: vector(2, "NextStep"), {"max_episode_steps": 5}, "limit of its own"),
    ],
)
def test_what_would_be_lost_is_refused(source, options, cause):
    with pytest.raises(InputError, match=cause):
        task_of(source, **options)


def test_a_vector_that_pays_for_the_step_of_a_reset_has_declared_the_wrong_mode():
    class Mislabelled(CartPoleVectorEnv):
        def step(self, actions):
            observation, reward, *rest = super().step(actions)
            return observation, np.ones_like(reward), *rest

    with pytest.raises(InputError, match=r"declares next-step autoreset.*SAME_STEP"):
        run(PPO, Mislabelled, 480)


def test_an_id_may_be_registered_as_a_vector_alone(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Many-v0", vector_entry_point=CartPoleVectorEnv, max_episode_steps=5)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert set(run(PPO, spec.id, 96).history.episodes()[:, 2]) == {5}
