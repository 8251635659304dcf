"""A restored environment's attributes share objects and memory as the unbroken one's did, or restoring is refused."""

import copy
import functools
import mmap
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch

from harness.envs.spaces import Spaces
from harness.rollout.restoring import RestorableEnv
from harness.snapshots.encoding import decode, encode
from harness.snapshots.loading import InexactError

TABLE, LEVELS = np.zeros((5, 2)), []


class Base(gym.Env):
    """`choose` rebinds attributes by the count of episodes, and `value` changes and reads them at each step."""

    observation_space, action_space = gym.spaces.Box(-1, 1), gym.spaces.Discrete(1)
    turn = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn += 1
        self.choose(self.turn % 5)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.value()), False, False, {}


class ViewsOfEachOther(Base):
    def __init__(self):
        self.table = np.asfortranarray(np.arange(10.0).reshape(5, 2))

    def choose(self, number):
        self.row = self.table[number, ::-1]

    def value(self):
        self.row[0] += 1
        return (self.table**2).sum()


class ViewsOfANewArray(Base):
    def choose(self, number):
        self.whole = np.full(3 + number, float(number))
        self.part, self.same = self.whole[number:], self.whole if number % 2 else self.whole.copy()

    def value(self):
        self.part += 1
        return self.whole.sum() + 10 * self.same.sum()


class Tensors(Base):
    def __init__(self):
        self.table = torch.arange(10.0).view(5, 2)

    def choose(self, number):
        self.row, self.new = self.table[number], torch.full((3,), float(number))
        self.array = self.new.numpy()[1:]

    def value(self):
        self.row += 1
        self.array += 1
        return self.table.square().sum() + self.new.sum()


class ViewOfAModulesTable(Base):
    def choose(self, number):
        self.row = TABLE[number]

    def value(self):
        self.row += 1
        return (TABLE**2).sum()


class EntryOfAModulesList(Base):
    def choose(self, number):
        self.level = LEVELS[number]

    def value(self):
        self.level["visits"] += 1
        return self.level["visits"] * self.level["prize"]


@dataclass
class Level:
    grid: np.ndarray


@functools.cache
def cached():
    return np.arange(10.0).reshape(5, 2), [Level(np.full(2, number)) for number in range(5)]


class TablesOutOfSight(Base):
    def choose(self, number):
        self.row, self.level = cached()[0][number], cached()[1][number]

    def value(self):
        return self.row[0] + 10 * self.level.grid[0]


class RollingWindow(Base):
    def __init__(self):
        self.window = np.zeros(0)

    def choose(self, number):
        self.window = np.append(self.window, number)[-4:]

    def value(self):
        return self.window.sum()


class Point(NamedTuple):
    x: int


class Enemy:
    def __init__(self, world):
        self.world, self.place = world, Point(world.turn)


class ObjectsAndMethods(Base):
    def __init__(self):
        self.enemies, self.generators = [], [np.random.default_rng(seed) for seed in range(5)]

    def choose(self, number):
        self.enemies.append(Enemy(self))
        self.target, self.rng = self.enemies[number // 2 - 1], self.generators[number]
        self.rule, self.recent, self.counts = (self.easy, self.hard)[number % 2], deque([number], 2), defaultdict(int)

    def easy(self):
        return 1

    def hard(self):
        return 2

    def value(self):
        self.target.place = Point(self.target.place.x + 1)
        self.recent.append(self.rule())
        self.counts[len(self.counts)] += 1
        return sum(enemy.place.x**2 * enemy.world.turn for enemy in self.enemies) + self.rng.random() + sum(self.recent)


class Simulator:
    """It stands for a compiled one, whose memory is its own."""

    __module__ = "mujoco"

    def __init__(self):
        self.memory = mmap.mmap(-1, 40)

    def positions(self):
        return np.frombuffer(self.memory)


class ViewOfASimulator(Base):
    def __init__(self):
        self.simulator = Simulator()

    def choose(self, number):
        self.simulator.positions()[:] = range(5)
        self.tracked = self.simulator.positions()[number:][:1]

    def value(self):
        self.simulator.positions()[:] *= 2
        return self.tracked[0]


class SimulatorThatIsNotReset(ViewOfASimulator):
    def choose(self, number):
        self.simulator.positions()[:] += 1
        self.tracked = self.simulator.positions()[:1]


class ChangesATableOutOfSight(TablesOutOfSight):
    def value(self):
        self.row += 1
        return self.row[0]


def started(kind):
    """As in a new process."""
    TABLE[:], LEVELS[:] = 1, ({"visits": 0, "prize": prize} for prize in range(5))
    cached.cache_clear()
    restorable = RestorableEnv(env := kind(), Spaces.of(env))
    restorable.reset(0)
    return restorable


def play(env, episodes):
    rewards = []
    for _ in range(episodes):
        rewards.append(env.step(np.zeros(1, np.float32))[1])
        env.reset(None)
        rewards += [env.step(np.zeros(1, np.float32))[1] for _ in range(2)]
    return rewards


def restored(kind, env):
    saved = copy.deepcopy(encode(env.state_dict()))
    (env := started(kind)).load_state_dict(decode(saved))
    return env


@pytest.mark.parametrize("episodes", [2, 3, 6])
@pytest.mark.parametrize(
    "kind",
    [
        ViewsOfEachOther,
        ViewsOfANewArray,
        Tensors,
        ViewOfAModulesTable,
        EntryOfAModulesList,
        TablesOutOfSight,
        RollingWindow,
        ObjectsAndMethods,
        ViewOfASimulator,
    ],
)
def test_an_environment_that_is_restored_twice_goes_on_as_the_unbroken_one(kind, episodes):
    expected = play(started(kind), episodes + 12)
    rewards = play(env := started(kind), episodes)
    rewards += play(env := restored(kind, restored(kind, env)), 12)
    assert rewards == expected


@pytest.mark.parametrize("kind", [SimulatorThatIsNotReset, ChangesATableOutOfSight])
def test_memory_that_is_not_the_environments_own_is_never_written(kind):
    play(env := started(kind), 3)
    with pytest.raises(InexactError, match="a view of memory that cannot be restored"):
        restored(kind, env)
