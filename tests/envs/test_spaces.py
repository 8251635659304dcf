import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import TINY_PPO, run, task_of

from harness import InputError

VECTOR = spaces.Box(-1, 1, (2,))


class Spy(gym.Env):
    actions = []

    def __init__(self, observations=VECTOR, actions=None):
        self.observation_space, self.action_space = observations, actions or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        Spy.actions = Spy.actions if seed != 0 else []
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        Spy.actions.append(action)
        return self.observation_space.sample(), 1.0, len(Spy.actions) % 100 == 0, False, {}


def actions_taken(algorithm, space):
    run(algorithm, Spy, 256, actions=space)
    return Spy.actions[-300:]


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (spaces.Discrete(3, start=5), 3),
        (spaces.Box(0, 1, (2, 3), np.float64), 6),
        (spaces.Box(0, 1, ()), 1),
        (spaces.Tuple((spaces.Discrete(2), VECTOR)), 4),
        (spaces.Dict(a=spaces.Dict(b=spaces.MultiBinary(3)), c=spaces.MultiDiscrete([2, 2])), 7),
    ],
)
def test_observations_of_any_fixed_shape_train(space, size):
    outcome = run(TINY_PPO, Spy, 64, observations=space)
    assert (outcome.steps, outcome.divergence, len(outcome.agent.normalizer.shift)) == (64, None, size)


def test_discrete_observations_are_one_hot_from_their_start():
    assert task_of(Spy, observations=spaces.Discrete(3, start=5)).spaces.encode(6).tolist() == [0, 1, 0]


def test_discrete_actions_count_from_their_start():
    assert set(actions_taken(TINY_PPO, spaces.Discrete(3, start=-1))) == {-1, 0, 1}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_uneven_bounds_are_reached_and_never_passed(dtype):
    space = spaces.Box(np.array([[0.1, -30]], dtype), np.array([[0.7, 100]], dtype), dtype=dtype)
    actions = actions_taken(TINY_PPO, space)
    assert all(map(space.contains, actions))
    assert (np.min(actions, 0) == space.low).all()
    assert (np.max(actions, 0) == space.high).all()


def test_without_clipping_they_are_passed():
    assert np.max(actions_taken(TINY_PPO.replace(clip_actions=False), VECTOR)) > 1


@pytest.mark.parametrize("high", [np.inf, np.finfo(np.float32).max])
def test_an_unbounded_axis_is_not_scaled(high):
    actions = actions_taken(TINY_PPO, spaces.Box(np.float32([0]), np.float32([high])))
    assert np.min(actions) == 0
    assert 1 < np.max(actions) < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": spaces.Tuple([spaces.Discrete(2), VECTOR])}, "action space Tuple"),
        ({"actions": spaces.Box(0, 5, (1,), np.int64)}, "action space Box"),
        ({"observations": spaces.Sequence(VECTOR)}, "observation space Sequence"),
    ],
)
def test_unsupported_spaces_are_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        task_of(Spy, **options)
