"""The statements that random draws become. Each writes to its generator's memory, which keeps them in order."""

import math
from collections.abc import Callable

import torch

from harness.compiler.generators import generator_of, state_memory
from harness.compiler.ir import UncompilableError, View
from harness.compiler.lowering.elementwise import literal
from harness.compiler.lowering.statements import Arguments, Statements, scratch_like


def _draw(statements: Statements, arguments: Arguments, kernel: str, out: View, *more: object) -> View:
    state = statements.view(state_memory(generator_of(arguments)))
    rest = ", ".join(map(str, (math.prod(out.shape), *more)))
    statements.call(f"{kernel}((Generator *){{0}}, {{1}}, {rest})", (state, out))
    return out


def _uniform(statements: Statements, arguments: Arguments, out: View) -> None:
    drawn = _draw(statements, arguments, "uniform", scratch_like(out, out.block.dtype))
    low, high = (f"{out.block.c_type}({literal(arguments[name])})" for name in ("from", "to"))
    value = f"{{0}} * ({high} - {low}) + {low}"
    statements.map(f"{value} == {high} ? {low} : {value}", out, drawn)


def _normal(statements: Statements, arguments: Arguments, out: View) -> None:
    is_long = math.prod(out.shape) >= 16 and arguments["self"].is_contiguous()
    kernel = "normal_in_sixteens" if is_long else "normal_one_by_one"
    drawn = _draw(statements, arguments, kernel, scratch_like(out, out.block.dtype))
    mean, deviation = (f"{out.block.c_type}({literal(arguments[name])})" for name in ("mean", "std"))
    statements.map(f"{{0}} * {deviation} + {mean}", out, drawn)


def _bernoulli(statements: Statements, arguments: Arguments, out: View) -> None:
    drawn = _draw(statements, arguments, "bernoulli", scratch_like(out, torch.float32), literal(arguments["p"]))
    statements.map("{0} ? 1.f : 0.f", out, drawn)


def _exponential(statements: Statements, arguments: Arguments, out: View) -> None:
    drawn, c_type = _draw(statements, arguments, "uniform", scratch_like(out, torch.float64)), out.block.c_type
    statements.map(f"exponential<{c_type}>({{0}}) / {c_type}({literal(arguments['lambd'])})", out, drawn)


def _integers(statements: Statements, arguments: Arguments, out: View) -> None:
    low, high = arguments.get("from", 0), arguments.get("to")
    if high is None:
        raise UncompilableError("it draws integers with no upper bound")
    drawn = _draw(statements, arguments, "integers", scratch_like(out, torch.int64), f"{high - low}ull")
    statements.map(f"{{0}} + {low}", out, drawn)


def _permutation(statements: Statements, arguments: Arguments, out: View) -> None:
    statements.copy(_draw(statements, arguments, "permutation", scratch_like(out, torch.int64)), out)


def _gamma(statements: Statements, arguments: Arguments, out: View) -> None:
    statements.copy(statements.view(arguments["self"]), values := scratch_like(out, torch.float64))
    state = statements.view(state_memory(generator_of(arguments)))
    statements.call(f"gamma((Generator *){{0}}, {{1}}, {math.prod(out.shape)})", (state, values), values)
    statements.map(f"max_({{0}}, {torch.finfo(out.block.dtype).tiny})", out, values)


DRAWS: dict[str, Callable[[Statements, Arguments, View], None]] = {
    "_standard_gamma": _gamma,
    "bernoulli": _bernoulli,
    "exponential": _exponential,
    "normal": _normal,
    "random": _integers,
    "randperm": _permutation,
    "uniform": _uniform,
}
