from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import task_of

from harness import Alignment, Memory, Priorities, Rollout
from harness.buffers import PrioritizedReplayBuffer, ReplayBuffer, SequenceBuffer
from harness.envs.known_answers import Endless
from harness.training.history import History

SPACES = task_of(Endless).spaces


def fake_run(budget=100):
    rng = np.random.default_rng(0)
    return SimpleNamespace(budget=budget, spaces=SPACES, rng=lambda _: rng, history=History(budget), remaining=1.0)


def steps(rewards, terminated=(), truncated=()):
    """Each row's observation is its reward, and its next observation is 100 more."""
    rollout = Rollout.empty(len(rewards), SPACES)
    rollout.reward[:] = rollout.observation[:, 0] = torch.tensor(rewards)
    rollout.next_observation[:] = rollout.observation + 100
    rollout.terminated[list(terminated)], rollout.truncated[list(truncated)] = 1, 1
    return rollout


def by_reward(batch, column):
    return dict(zip(batch.reward.tolist(), column.tolist(), strict=True))


def test_it_holds_the_latest_rows_and_no_more_than_the_run_can_fill():
    assert ReplayBuffer(fake_run(50), Memory(size=10**12), gamma=1).capacity == 50
    replay = ReplayBuffer(fake_run(), Memory(size=3, batch=200, warm_up=5), gamma=1)
    replay.add(steps([1, 2, 3, 4]))
    assert not replay.ready
    replay.add(steps([5]))
    batch = replay.sample()
    assert by_reward(batch, batch.next_observation[:, 0]) == {3: 103, 4: 104, 5: 105}


@pytest.mark.parametrize("size", [7, 100])
def test_returns_to_go_by_hand(size):
    replay = ReplayBuffer(fake_run(), Memory(size=size, batch=200, warm_up=1), gamma=0.5, last_observations=True)
    replay.add(steps([16, 1, 2, 4, 8, 6, 32, 64], terminated=[0, 3], truncated=[5]))
    batch = replay.sample()
    first = {16: 16} if size == 100 else {}
    assert by_reward(batch, batch.return_to_go) == {**first, 1: 3, 2: 4, 4: 4, 8: 11, 6: 6}
    bootstrapped = Alignment().returns(batch, lambda last: last[:, 0])
    assert by_reward(batch, bootstrapped) == {**first, 1: 3, 2: 4, 4: 4, 8: 11 + 106 / 4, 6: 6 + 106 / 2}


def test_an_episode_longer_than_the_memory():
    replay = ReplayBuffer(fake_run(), Memory(size=2, batch=50, warm_up=1), gamma=1, returns_to_go=True)
    replay.add(steps([1, 2, 3, 4], terminated=[0]))
    assert not replay.ready
    replay.add(steps([5], terminated=[0]))
    batch = replay.sample()
    assert by_reward(batch, batch.return_to_go) == {4: 9, 5: 5}


def test_an_episode_that_crowds_out_all_the_others_is_noted():
    run = fake_run()
    replay = ReplayBuffer(run, Memory(size=4, batch=2), gamma=0.5, returns_to_go=True)
    replay.add(steps([1.0, 2.0, 3.0, 4.0, 5.0], terminated=[1, 4]))
    assert run.history.notes == []
    replay.add(steps([1.0, 2.0, 3.0, 4.0], terminated=[3]))
    assert "updates waited" in run.history.notes[0]


def test_priorities_and_their_importance_weights():
    run = fake_run()
    replay = PrioritizedReplayBuffer(
        run, Memory(size=5, batch=1000, warm_up=1), Priorities(alpha=0.5, beta=0.5), gamma=1
    )
    replay.add(steps([1, 4, 16]))
    replay.update_priorities(-replay.sample().reward)
    replay.add(steps([9]))  # a new row gets the highest priority so far, 4
    batch = replay.sample()
    shares = {reward: (batch.reward == reward).float().mean().item() for reward in (1, 4, 16, 9)}
    assert shares == pytest.approx({1: 1 / 11, 4: 2 / 11, 16: 4 / 11, 9: 4 / 11}, abs=0.003)
    assert by_reward(batch, replay.weights) == pytest.approx({1: 1, 4: 0.5**0.5, 16: 0.5, 9: 0.5}, rel=1e-4)
    run.remaining = 0
    assert by_reward(replay.sample(), replay.weights)[16] == pytest.approx(0.25, rel=1e-4)


def test_priorities_never_draw_a_row_whose_return_is_unknown():
    replay = PrioritizedReplayBuffer(
        fake_run(), Memory(size=3, batch=100, warm_up=1), Priorities(), gamma=1, returns_to_go=True
    )
    replay.add(steps([1, 2, 3, 4], terminated=[2]))
    assert set(replay.sample().reward.tolist()) == {2, 3}


def test_sequences_stay_whole():
    memory, rng = SequenceBuffer(size=6, actors=2, horizon=2), np.random.default_rng(0)
    memory.add(steps([1, 2, 3, 4]))
    memory.add(steps([5, 6, 7, 8]))
    assert memory.latest().reward.tolist() == [5, 6, 7, 8]
    drawn = {tuple(pair) for _ in range(30) for pair in memory.sample(rng).reward.view(2, 2).tolist()}
    assert drawn == {(3, 4), (5, 6), (7, 8)}
