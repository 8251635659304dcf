"""Tiny tasks with known answers for each kind of space, on every preset that takes it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from quick import quick
from support import run

from harness import CNN, DQN, MLP, SAC, AsyncQ, Evaluation, preset
from harness.algorithms.presets import PRESETS
from harness.registry.trial import derive_seed


def presets(kind, sample, classes=object):
    """Each that takes the kind of action. Those outside the sample are left to the matrix."""
    configs = {name: preset(name) for name in PRESETS if not name.endswith("-atari")}
    names = [name for name, config in configs.items() if kind in config.supports and isinstance(config, classes)]
    names = [name for name in names if name not in ("ddpg", "td3")]  # their parts refuse discrete actions
    assert set(sample) <= set(names)
    return [pytest.param(name, marks=[] if name in sample else pytest.mark.matrix) for name in names]


def greedy_return(name, env, *, changes=None, notes=(), **options):
    config, steps = quick(name)
    outcome = run(config.replace(changes), env, steps, evaluation=Evaluation(episodes=20), **options)
    assert (outcome.divergence, outcome.history.notes) == (None, list(notes))
    return outcome.history.evaluations[-1][1]


def evaluation_starts(kind):
    for number in range(20):
        (env := kind()).reset(seed=derive_seed(0, "evaluation", number))
        yield env


class MatchEachAxis(gym.Env):
    """One step, from state -1 or 1. It pays the share of the axes on which the action is that state's best."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, actions, best):
        self.action_space, self.best = actions, np.array(best)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(2)
        return np.float32([2 * self.state - 1]), {}

    def step(self, action):
        assert action in self.action_space
        return np.zeros(1, np.float32), np.mean(action == self.best[self.state]), True, False, {}


@pytest.mark.parametrize("name", presets("multi-discrete", ["ppo"]))
def test_each_axis_of_a_multi_discrete_action_is_learned(name):
    actions = spaces.MultiDiscrete([2, 3], start=[-1, 5])
    assert greedy_return(name, MatchEachAxis, actions=actions, best=[[-1, 7], [0, 5]]) == 1


@pytest.mark.parametrize("name", presets("multi-binary", ["a2c"]))
def test_each_switch_of_a_multi_binary_action_is_learned(name):
    assert greedy_return(name, MatchEachAxis, actions=spaces.MultiBinary(3), best=[[1, 0, 1], [0, 1, 1]]) == 1


class MaskedBandit(gym.Env):
    """One step. Each arm pays its number. The best is always forbidden, and to pull a forbidden one is an error.

    Arm 1 is forbidden in a third of the episodes too, which the observation does not show.
    """

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = np.array([True, self.np_random.random() < 2 / 3, False])
        return np.ones(1, np.float32), {}

    def action_masks(self):
        return self.mask

    def step(self, action):
        assert self.mask[action], "a forbidden arm was pulled"
        return np.ones(1, np.float32), float(action), True, False, {}


@pytest.mark.parametrize("name", presets("discrete", ["ppo", "dqn", "acer", "async-sarsa"]))
def test_the_best_allowed_arm_is_learned_and_no_forbidden_one_is_pulled(name):
    assert greedy_return(name, MaskedBandit) == np.mean([env.mask[1] for env in evaluation_starts(MaskedBandit)])


class MaskedAxes(MatchEachAxis):
    """In half the episodes, the first axis may not take its best choice, and gets its pay all the same."""

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        sizes = getattr(self.action_space, "nvec", [2, 2])
        self.masks = tuple(np.ones(size, np.int8) for size in sizes)
        self.masks[0][self.best[self.state, 0]] = self.np_random.integers(2)
        return observation, {"action_mask": self.masks}

    def step(self, action):
        assert self.masks[0][action[0]], "a forbidden choice was made"
        return super().step(action if self.masks[0].all() else np.int8([self.best[self.state, 0], action[1]]))


@pytest.mark.parametrize("actions", [spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)], ids=str)
@pytest.mark.parametrize("name", presets("multi-discrete", ["ppo"]))
def test_each_axis_keeps_to_its_own_mask(name, actions):
    assert greedy_return(name, MaskedAxes, actions=actions, best=[[0, 1], [1, 0]]) == 1


class LockedDoor(gym.Env):
    """From the start, action 0 pays 0.5 and ends, and action 1 leads to a door. There action 1 pays 4, and 0 nothing.

    Half the episodes begin at the door, and only in those is it open. A target that ignores the next state's mask
    therefore overrates the way to the door.
    """

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at_door = int(self.np_random.integers(2))
        return self.at_door, {"action_mask": [1, 1]}

    def step(self, action):
        if self.at_door or action == 0:
            return 1, 4.0 * action if self.at_door else 0.5, True, False, {}
        self.at_door = 1
        return 1, 0.0, False, False, {"action_mask": [1, 0]}


@pytest.mark.parametrize("name", presets("discrete", ["dqn", "sac"], DQN | SAC | AsyncQ))
def test_a_target_passes_over_what_the_next_state_forbids(name):
    config, steps = quick(name)
    agent = run(config, LockedDoor, steps).agent.eval()
    start, actions = torch.tensor([[1.0, 0, 1, 1]] * 2), torch.tensor([[0.0], [1]])
    q = agent.critics[0] if isinstance(config, SAC) else agent.q
    assert q(start, actions).tolist() == pytest.approx([0.5, 0], abs=0.2)  # and not γ times 4


class FindTheSide(gym.Env):
    """One step. One cell of an image is lit, in its top or bottom row, and naming the row pays 1.

    With a sign beside the image, the answer is turned round where that is negative, so that neither part is enough.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, image, with_sign=False):
        self.image, self.with_sign = image, with_sign
        self.observation_space = spaces.Dict(camera=image, sign=spaces.Box(-1, 1, (1,))) if with_sign else image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column, is_turned = self.np_random.integers((2, 2, 1 + self.with_sign))
        self.answer, image = row ^ is_turned, np.zeros(self.image.shape, self.image.dtype)
        image[-row, column] = self.image.high.max()
        self.observation = {"camera": image, "sign": np.float32([1 - 2 * is_turned])} if self.with_sign else image
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.answer), True, False, {}


IMAGES = {
    "bytes": (spaces.Box(0, 255, (4, 4, 3), np.uint8), False),
    "booleans": (spaces.Box(0, 1, (4, 4, 2), bool), False),
    "floats": (spaces.Box(0, 1, (3, 5)), False),
    "beside a vector": (spaces.Box(0, 255, (4, 4, 3), np.uint8), True),
}
SMALL_CNN = CNN(convolutions=((8, 2, 1),), hidden=(32,))


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_cnn_learns_from_a_small_image(name, image):
    space, with_sign = IMAGES[image]
    changes = {"network": SMALL_CNN, "learning_rate": 0.005}
    assert greedy_return(name, FindTheSide, changes=changes, image=space, with_sign=with_sign) == 1


@pytest.mark.parametrize(
    "image", [spaces.Box(0, 1, (100, 50)), spaces.Box(0, 255, (32, 32), np.uint8)], ids=["table", "large"]
)
def test_an_mlp_flattens_a_table_or_a_large_image(image):
    notes = ["Its network flattens a large image, and will learn slowly. Try network=CNN()."] * (
        image.dtype == np.uint8
    )
    assert greedy_return("ppo", FindTheSide, changes={"network": MLP(hidden=(8,))}, notes=notes, image=image) == 1
