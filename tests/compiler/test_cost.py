import torch

from harness.compiler.program import Program, fallback_note, is_fallback_note
from harness.compiler.tracing.cost import Cost


def cost_of(width):
    weights, bias = torch.ones(width, width + 1), torch.ones(width + 1)
    program = Program(lambda x: torch.addmm(bias, x, weights).tanh() * x.sum().item(), lambda reason: None)
    program(torch.ones(width - 1, width))
    return program.cost


def test_a_call_that_falls_back_is_counted_to_its_end():
    assert cost_of(4) == Cost(operations=5, multiplications=3 * 4 * 5, elements=3 * 15 + 1)


def test_falling_back_costs_less_as_arithmetic_takes_over():
    assert [str(cost_of(width)) for width in (4, 400)] == ["about 30 times slower", "a little slower"]
    note = fallback_note(cost_of, "it branches", cost_of(4))
    assert note == "`cost_of` ran on the eager engine, which is about 30 times slower, because it branches."
    assert is_fallback_note(note)
