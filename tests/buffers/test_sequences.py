import numpy as np
import pytest
import torch
from played import Game, Steps, through_a_checkpoint

from harness.buffers import SequenceBuffer


def test_sequences_stay_whole():
    buffer, rng, steps = SequenceBuffer(size=6, actors=2, horizon=2), np.random.default_rng(0), Steps()
    buffer.add(steps([1, 2, 3, 4]))
    buffer.add(steps([5, 6, 7, 8]))
    assert (buffer.latest().reward.tolist(), len(buffer)) == ([5, 6, 7, 8], 6)
    drawn = {tuple(pair) for _ in range(30) for pair in buffer.sample(rng).reward.view(2, 2).tolist()}
    assert drawn == {(3, 4), (5, 6), (7, 8)}


@pytest.mark.parametrize("pixels", [False, True])
def test_a_restored_buffer_gives_nested_batches_as_they_were_played(pixels):
    game, rng = Game(2, 3, pixels=pixels), np.random.default_rng(0)
    saved, restored = (SequenceBuffer(size=15, actors=2, horizon=3) for _ in range(2))
    for _ in range(4):
        saved.add((rollout := game.rollout(), None, rollout.reward > 0))
    restored.load_state_dict(through_a_checkpoint(saved))
    restored.add((rollout := game.rollout(), None, rollout.reward > 0))
    starts = set()
    for _ in range(30):
        batch, nothing, is_positive = restored.sample(rng)
        assert nothing is None
        assert torch.equal(is_positive, batch.reward > 0)
        for i, (actor, time) in enumerate(batch.action.long().tolist()):
            assert time % 3 == i % 3
            assert all(np.array_equal(a[i], b) for a, b in zip(batch, game.played[actor][time], strict=True))
            starts.add((actor, time - time % 3))
    assert starts == {(1, 6), (0, 9), (1, 9), (0, 12), (1, 12)}


def test_mistakes_are_named():
    buffer = SequenceBuffer(size=6, actors=2, horizon=2)
    with pytest.raises(ValueError, match="only after an `add`"):
        buffer.latest()
    with pytest.raises(ValueError, match="2 steps of 2 actors, not 2 transitions"):
        buffer.add((torch.zeros(2),))
    buffer.add((torch.zeros(4, 3),))
    with pytest.raises(ValueError, match=r"shape \(3,\), and now it is float32 of the shape \(1,\)"):
        buffer.add((torch.zeros(4, 1),))
