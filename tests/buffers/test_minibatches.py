import numpy as np
import pytest
import torch

from harness import minibatches


def passes(length, size, epochs, **options):
    batches = minibatches((torch.arange(length),), size, epochs, np.random.default_rng(0), **options)
    return torch.stack([batch[0].clone() for batch in batches]).view(epochs, -1).tolist()


def test_each_epoch_is_another_permutation():
    first, second = passes(12, 4, 2)
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second


def test_a_short_last_minibatch_is_filled_from_the_start_of_its_pass():
    (order,) = passes(10, 4, 1)
    assert (sorted(order[:10]), order[10:]) == (list(range(10)), order[:2])


def test_spans_stay_together():
    (order,) = passes(12, 6, 1, span=3)
    assert sorted(np.reshape(order, (4, 3)).tolist()) == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]


def test_columns_of_any_type_and_layout_stay_aligned():
    table = torch.arange(24).view(3, 8).T
    kinds = torch.float32, torch.float64, torch.int64, torch.uint8, torch.float16
    source = table[:, 0], (None, table % 2 == 0, *(table.to(kind) for kind in kinds))
    for number, (nothing, is_even, *others) in minibatches(source, 4, 1, np.random.default_rng(0)):
        assert nothing is None
        assert torch.equal(is_even, table[number] % 2 == 0)
        assert [(one.dtype, one.tolist()) for one in others] == [(kind, table[number].tolist()) for kind in kinds]


@pytest.mark.parametrize(
    ("batch", "size", "span", "message"),
    [
        ((torch.zeros(4), torch.zeros(3)), 2, 1, r"one length, not \[3, 4\]"),
        ((np.zeros(4),), 2, 1, "cannot hold a ndarray"),
        ((torch.zeros(4),), 0, 1, "1 or more"),
        ((torch.zeros(4),), 3, 2, "multiple of span"),
    ],
)
def test_mistakes_are_named(batch, size, span, message):
    with pytest.raises((ValueError, TypeError), match=message):
        next(minibatches(batch, size, 1, np.random.default_rng(0), span=span))
