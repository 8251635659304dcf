"""Where C++ and torch would part ways unless told: ties, NaN, signs, overflow, no elements and bad indices."""

import math

import pytest
import torch
from torch.nn import functional

from harness.compiler.program import Program


def check_exactly(function, make_inputs):
    program = Program(function, pytest.fail)
    for seed in range(3):
        torch.manual_seed(seed)
        inputs = make_inputs()
        torch.testing.assert_close(program(*inputs), function(*inputs), rtol=0, atol=0, equal_nan=True)


def test_ties_and_nans_are_ordered_as_in_torch():
    def function(x):
        short, medium = x[:, :16], x[:, :40]
        results = [short.sort(), medium.sort(descending=True), medium.sort(stable=True), x.sort(), x.sort(0)]
        results += [medium.topk(7), x.topk(3, largest=False), short.topk(5, sorted=False), short.median(1), x.max(1)]
        return [tuple(result) for result in results], x.argmin(), (x > 1).max(0).indices

    def make_inputs():
        x = torch.randn(3, 600)
        x[1:] = x[1:].round()
        x[2, ::7], x[2, 3::11] = math.nan, math.inf
        return (x,)

    check_exactly(function, make_inputs)


def test_integers_and_signs():
    def function(n, m, x):
        quotients = n // m, n % m, n.fmod(m), n.div(m, rounding_mode="trunc"), -7 // m, x // -0.5, x % -1.5
        wrapped = n * 6364136223846793005
        return quotients, wrapped // 7, wrapped > 0, wrapped.floor(), n.byte() - 200, 1 / (0 * x).abs(), (0 * x) ** -0.5

    def make_inputs():
        n, m = torch.randint(-20, 20, (2, 50))
        return n, m.masked_fill(m == 0, -1), n / 4

    check_exactly(function, make_inputs)


def test_single_numbers_and_empty_tensors():
    def function(x):
        one, none = x[0, 0], x[:0]
        of_one = one.cumsum(0), *one.sort(), *one.topk(1), *one.max(0), one.softmax(0), one.argmax()
        return of_one, none.sum(0), none.T @ none, none * 2, torch.cat([none, x])

    check_exactly(function, lambda: (torch.randn(2, 3),))


def test_a_bad_index_or_divisor_is_an_error_as_on_eager():
    def function(x, row, column, selected, gathered, put, hot, divisor):
        taken = x[row, column], x.index_select(1, selected), x[0].gather(0, gathered)
        return taken, x.index_put((put,), x[0]), functional.one_hot(hot, 3), row // divisor

    program, x, ones = Program(function, pytest.fail), torch.randn(3, 3), torch.ones(7, 1, dtype=torch.int64)
    program(x, *ones)
    for position, bad in [(0, 3), (0, -4), (1, 3), (1, -4), (2, -1), (3, -1), (3, 1 << 62), (4, 3), (5, 3), (6, 0)]:
        indices = ones.index_fill(0, torch.tensor(position), bad)
        with pytest.raises((IndexError, RuntimeError)):
            function(x, *indices)
        with pytest.raises((IndexError, RuntimeError), match="divided by zero" if bad == 0 else "out of range"):
            program(x, *indices)
