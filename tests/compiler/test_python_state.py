"""Compiled functions among Python state that changes: each call gives eager's result and has eager's side effects."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import logging
import math
import operator
import os
import random
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from harness import Adam, Clip
from harness.compiler.program import MismatchError, Program

X = torch.linspace(-1, 1, 6).reshape(2, 3)
SCALE = 1.0


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6)


def program_of(function):
    notes = []
    return Program(function, notes.append), notes


def line_of(function, offset=0):
    return f"test_python_state.py, line {function.__code__.co_firstlineno + offset}"


# Each of these gives a function that is worth 1, and a change that makes it worth 2.


def a_global():
    globals()["SCALE"] = 1.0
    return lambda: SCALE, lambda: globals().update(SCALE=2.0)


def a_closure():
    scale = 1.0

    def change():
        nonlocal scale
        scale = 2.0

    return lambda: scale, change


def an_attribute():
    now = SimpleNamespace(inner=SimpleNamespace(beta=1.0))
    return lambda: now.inner.beta, lambda: setattr(now.inner, "beta", 2.0)


def a_class_attribute():
    class Base:
        beta = 1.0

    class Settings(Base):
        @property
        def scale(self):
            return self.beta

    settings = Settings()
    return lambda: settings.scale, lambda: setattr(Base, "beta", 2.0)


def an_attribute_that_hides_the_classes():
    settings = type("Settings", (), {"beta": 1.0})()
    return lambda: settings.beta, lambda: setattr(settings, "beta", 2.0)


def a_slot():
    settings = dataclasses.make_dataclass("Settings", ["beta"], slots=True)(1.0)
    return lambda: settings.beta, lambda: setattr(settings, "beta", 2.0)


def a_computed_name():
    now, number = SimpleNamespace(beta1=1.0), 1
    return lambda: getattr(now, f"beta{number}"), lambda: setattr(now, "beta1", 2.0)


def a_missing_buffer():
    layer = nn.Identity()
    return lambda: 1.0 + hasattr(layer, "extra"), lambda: layer.register_buffer("extra", torch.ones(1))


def all_attributes():
    now = SimpleNamespace(alpha=1.0)
    return lambda: sum(vars(now).values()), lambda: setattr(now, "beta", 1.0)


def an_attrgetter():
    now, get = SimpleNamespace(beta=1.0), operator.attrgetter("beta")
    return lambda: get(now), lambda: setattr(now, "beta", 2.0)


def a_pattern():
    now = SimpleNamespace(beta=1.0)

    def read():
        match now:
            case SimpleNamespace(beta=value):
                return value

    return read, lambda: setattr(now, "beta", 2.0)


def a_dict_item():
    settings = {"beta": 1.0}
    return lambda: settings["beta"], lambda: settings.update(beta=2.0)


def a_dicts_default():
    settings = {}
    return lambda: settings.get("beta", 1.0), lambda: settings.update(beta=2.0)


def a_list_item():
    settings = [0.0, [1.0]]
    return lambda: settings[1][0], lambda: settings[1].__setitem__(0, 2.0)


def a_deque():
    recent = collections.deque([1.0], maxlen=1)
    return lambda: sum(recent), lambda: recent.append(2.0)


def a_set():
    switches = set()
    return lambda: 1.0 + ("double" in switches), lambda: switches.add("double")


def an_array():
    values = np.ones(3)
    return lambda: float(values.mean()), lambda: values.fill(2)


def a_strided_array():
    values = np.ones((3, 2))[:, 0]
    return lambda: float(values[2]), lambda: values.fill(2)


def a_default_argument():
    def read(settings=(box := [1.0])):
        return settings[0]

    return read, lambda: box.__setitem__(0, 2.0)


def a_decorated_partial():
    now = SimpleNamespace(beta=1.0)
    read = torch.no_grad()(lambda settings: settings.beta)
    return functools.partial(read, now), lambda: setattr(now, "beta", 2.0)


def a_replaced_method():
    class Schedule:
        def __call__(self):
            return self.value()

        def value(self):
            return 1.0

    return Schedule(), lambda: setattr(Schedule, "value", lambda self: 2.0)


def a_module_imported_within():
    sys.modules["settings_of_a_test"] = module = type(sys)("settings_of_a_test")
    module.BETA = 1.0

    def read():
        from settings_of_a_test import BETA

        return BETA

    return read, lambda: setattr(module, "BETA", 2.0)


def the_environment():
    os.environ["SCALE_OF_A_TEST"] = "1"
    return lambda: float(os.environ["SCALE_OF_A_TEST"]), lambda: os.environ.update(SCALE_OF_A_TEST="2")


def training_mode():
    layer = nn.Sequential(nn.Identity())
    return lambda: 1.0 if layer[0].training else 2.0, layer.eval


READS = [
    *(a_global, a_closure, an_attribute, a_class_attribute, an_attribute_that_hides_the_classes, a_slot),
    *(a_computed_name, a_missing_buffer, all_attributes, an_attrgetter, a_pattern, a_dict_item, a_dicts_default),
    *(a_list_item, a_deque, a_set, an_array, a_strided_array, a_default_argument, a_decorated_partial),
    *(a_replaced_method, a_module_imported_within, the_environment, training_mode),
]


@pytest.mark.parametrize("case", READS)
def test_a_change_of_what_was_read_shows_at_the_next_call(case):
    read, change = case()
    program = Program(lambda x: x * read(), pytest.fail)
    assert [program(X)[1, 2].item() for _ in range(2)] == [1, 1]
    change()
    assert [program(X)[1, 2].item() for _ in range(2)] == [2, 2]


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


CHANGES_OF_A_NETWORK = {
    "data": lambda network: setattr(network[0].weight, "data", 2 * network[0].weight.data),
    "transposed data": lambda network: setattr(network[0].weight, "data", network[0].weight.data.T),
    "shared memory": lambda network: network.share_memory()[0].weight.data.mul_(2),
    "parameter": lambda network: setattr(network[0], "weight", nn.Parameter(torch.ones(3, 3))),
    "layer": lambda network: network.__setitem__(1, nn.Identity()),
    "frozen": lambda network: network[0].bias.requires_grad_(False),
    "hook": lambda network: network[0].register_forward_hook(lambda module, args, output: 2 * output),
    "gradient hook": lambda network: network[0].weight.register_hook(lambda gradient: 2 * gradient),
    "parametrization": lambda network: parametrize.register_parametrization(network[0], "weight", Doubled()),
}


@pytest.mark.parametrize("change", CHANGES_OF_A_NETWORK)
def test_so_does_a_change_of_a_network(change):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 3, bias=True), nn.ReLU())

    def gradient(x):
        weights = [weights for weights in network.parameters() if weights.requires_grad]
        return sum(piece.sum() for piece in torch.autograd.grad(network(x).square().sum(), weights))

    program = Program(gradient, pytest.fail)
    before = [program(X) for _ in range(2)][1]
    CHANGES_OF_A_NETWORK[change](network)
    close(program(X), gradient(X))
    assert abs(gradient(X) - before) > 1e-3


def test_so_does_a_change_of_grad_mode_or_of_an_arguments_memory():
    program, x = Program(lambda x: x * (1.0 + torch.is_grad_enabled()), pytest.fail), X.clone()
    assert [program(x)[1, 2].item() for _ in range(2)] == [2, 2]
    x.data = 3 * X
    assert program(x)[1, 2] == 6
    with torch.no_grad():
        assert program(x)[1, 2] == 3


def test_what_was_not_read_or_is_equal_changes_freely():
    now, settings, builds = SimpleNamespace(beta=1.0, steps=0), {"beta": 1.0, "steps": 0}, []

    def function(x):
        if now.beta > 5:
            return x * now.steps
        return x * (now.beta * settings["beta"])

    program = Program(function, pytest.fail, lambda: builds.append(0) or contextlib.nullcontext())
    for step in range(10):
        now.steps = settings["steps"] = step
        now.beta = settings["beta"] = float("1")
        setattr(now, f"new{step}", 0)
        close(program(X), X)
    assert len(builds) == 1


def test_a_read_that_keeps_changing_falls_back_and_one_that_alternates_does_not():
    now = SimpleNamespace(beta=1.0)

    def scaled(x):
        return x * now.beta

    program, notes = program_of(scaled)
    for now.beta in [1.0, 2.0] * 10:
        close(program(X), scaled(X))
    assert notes == []
    for now.beta in [3.0, 4.0, 5.0, 6.0]:
        close(program(X), scaled(X))
    assert notes == [f"it reads `now.beta`, which keeps changing ({line_of(scaled, 1)})"]


# Each of these gives a function with a side effect, and another that shows all that it has done.


def a_counter():
    now = SimpleNamespace(calls=0)

    def function(x):
        now.calls += 1
        return x * (now.calls % 100 == 0)

    return function, lambda: now.calls


def a_log_and_then_an_operation_that_is_lacking():
    log, total = [], torch.zeros(3)
    return lambda x: log.append(total.add_(x[0]).sum()) or x.cummax(0).values, lambda: (log, total)


def a_tensor_and_then_an_operation_that_is_lacking():
    total = torch.zeros(3)
    return lambda x: total.add_(x[0]).cummax(0).values, lambda: total


def an_iterator():
    counter = itertools.count()
    return lambda x: x * next(counter), lambda: next(counter)


def a_generator_function():
    values = (step / 2 for step in itertools.count())
    return lambda x: x * next(values), lambda: next(values)


def numpys_generator():
    rng = np.random.default_rng(0)
    return lambda x: x * (rng.random() < 2), rng.random


def pythons_generator():
    random.seed(0)
    return lambda x: x * (random.random() < 2), random.random


def torchs_generator():
    torch.manual_seed(0)
    return lambda x: x * torch.rand(1, generator=torch.Generator()), lambda: torch.rand(1)


def backward():
    weight = torch.ones(3, requires_grad=True)

    def function(x):
        weight.grad = None
        (weight * x).sum().backward()

    return function, lambda: weight.grad


def assigning_data():
    average = torch.zeros(3)

    def function(x):
        average.data = 0.5 * average.data + x[0]

    return function, lambda: average


def writing_through_numpy():
    total, values = torch.zeros(3), np.zeros(3, np.float32)

    def function(x):
        torch.from_numpy(values).add_(x[0])
        total.numpy()[0] += 1

    return function, lambda: (total, values)


def printing():
    stream = io.StringIO()

    def function(x):
        with contextlib.redirect_stdout(stream):
            print("called")
        return x + 1

    return function, lambda: len(stream.getvalue())


def logging_a_line():
    logger, stream = logging.Logger("of a test"), io.StringIO()
    logger.addHandler(logging.StreamHandler(stream))
    return lambda x: logger.warning("called") or x + 1, lambda: len(stream.getvalue())


def a_file():
    path = Path(f"{random.SystemRandom().random()}.txt")

    def function(x):
        with path.open("a") as file:
            file.write("called")
        return x + 1

    return function, lambda: len(path.read_text())


def the_clock():
    return lambda x: x * (time.time() > 0), lambda: 0


EFFECTS = [
    *(a_counter, a_log_and_then_an_operation_that_is_lacking, a_tensor_and_then_an_operation_that_is_lacking),
    *(an_iterator, a_generator_function, numpys_generator, pythons_generator, torchs_generator, backward),
    *(assigning_data, writing_through_numpy, printing, logging_a_line, a_file, the_clock),
]


@pytest.mark.parametrize("case", EFFECTS)
def test_side_effects_happen_once_a_call_and_the_note_names_a_line(case):
    notes, outcomes = [], []
    for engine in (lambda function: function, lambda function: Program(function, notes.append)):
        function, effects = case()
        function = engine(function)
        outcomes.append(([function(X + step) for step in range(4)], effects()))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    (note,) = notes
    assert "(test_python_state.py, line " in note


def test_the_note_names_the_state_and_the_line_that_changes_it():
    program, notes = program_of(function := a_counter()[0])
    program(X), program(X)
    assert notes == [f"it changes Python state, `now.calls` ({line_of(function, 1)})"]


def test_what_is_made_on_first_use_does_not_stop_compiling():
    made = {}
    program = Program(lambda x: x * made.setdefault("scale", 2.0), pytest.fail)
    for _ in range(3):
        close(program(X), 2 * X)
    assert program.state_dict()["_digests"]


def test_a_function_that_stores_its_argument_is_left_with_the_real_one():
    now = SimpleNamespace(rate=0.5, last=X)

    def function(x, rate):
        now.rate, now.last = rate, x
        return x * rate

    program, notes = program_of(function)
    for x, rate in [(X, 0.5), (X, 0.5), (X + 1, 0.25)]:
        close(program(x, rate), x * rate)
        assert (type(now.rate), now.rate, id(now.last)) == (float, rate, id(x))
    assert "changes Python state" in notes[0]


def test_an_error_in_the_function_is_eagers_and_happens_once():
    calls = []
    program, tracer = Program(lambda x: calls.append(0) or x @ x, pytest.fail), sys.gettrace()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        program(X)
    assert (calls, sys.gettrace(), type(getattr)) == ([0], tracer, type(len))


def test_batch_norms_statistics_move_once_a_call():
    ours, theirs = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    program, _ = program_of(lambda x: ours(x).detach())
    for step in range(20):
        close(program(X * step), theirs(X * step).detach())
    close(ours.state_dict(), theirs.state_dict())


def test_one_compiled_function_may_call_another():
    inner = Program(lambda x: x * 2.0, pytest.fail)
    outer = Program(lambda x: inner(x) * 1.0, pytest.fail)
    for step in range(20):
        close((inner(X), outer(X + step)), (2 * X, 2 * (X + step)))


def test_keyword_arguments():
    program = Program(lambda x, *, scale=1.0, shift=0.0, self=None: x * scale + shift, pytest.fail)
    two, three = 2.0, 3.0
    for keywords in ({"scale": two}, {"shift": two}, {"scale": two, "shift": three}, {"shift": two, "scale": three}):
        for _ in range(2):
            close(program(x=X, self=None, **keywords), X * keywords.get("scale", 1) + keywords.get("shift", 0))


def doubled_in_place(x, a):
    b = a
    a *= 2
    return x * (a - b)


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, a: x * ((a > 1) + (a > 2)), (0.5, 3.0)),
        (lambda x, a: x * (1e-9 / (1 - a)), (0.5, 1 - 1e-9)),
        (lambda x, a: x * (a // 0.1), (0.15, 1.0)),
        (lambda x, a: x * (a if isinstance(a, float) else 1.0), (1.0, 2.0)),
        (lambda x, a: ((x.double() + a) - x.double() - 1) * 1e9, (1.0, 1 + 1e-9)),
        (doubled_in_place, (0.0, 2.0)),
    ],
)
def test_a_float_is_a_python_number(function, values):
    program = Program(function, pytest.fail)
    for value in values:
        close(program(X, value), function(X, value))


def test_and_fails_as_one():
    program = Program(lambda x, a: x * (1 / a), pytest.fail)
    program(X, 1.0)
    with pytest.raises(ZeroDivisionError):
        program(X, 0.0)


def test_a_float_that_python_reads_and_that_keeps_changing_is_named():
    def function(x, clip):
        return x * math.ceil(clip.epsilon / 100)

    program, notes = program_of(function)
    for step in range(1, 11):
        close(program(X, Clip(epsilon=step / 10)), X)
    assert notes[0].endswith(f"it uses a float argument as a Python number ({line_of(function, 1)})")


def test_a_loss_that_is_returned_for_its_gradient_runs_eagerly():
    layer = nn.Linear(3, 1)
    program, notes = program_of(loss := lambda x: layer(x).square().mean())
    for _ in range(2):
        close(*(torch.autograd.grad(one(X) + layer.weight.sum(), layer.weight) for one in (program, loss)))
    assert "its result requires a gradient" in notes[0]


def test_a_loss_that_an_update_returns_stays_compiled_but_never_gives_a_wrong_gradient():
    layer = nn.Linear(3, 1)
    optimizer = Adam(layer.parameters(), 0.1)

    def update(x):
        optimizer.minimize(loss := layer(x).square().mean())
        return loss

    program, expected = Program(update, pytest.fail), layer(X).square().mean()
    close(loss := program(X), expected)
    assert loss.requires_grad
    with pytest.raises(MismatchError, match="`update`: a gradient was taken of its result"):
        torch.autograd.grad(loss + layer.weight.sum(), layer.weight)


def test_a_returned_view_of_state_follows_it():
    total = torch.zeros(3)
    program = Program(lambda x: (total.add_(x[0])[:2], None), pytest.fail)
    first, _ = program(X)
    program(X)
    close(first, 2 * X[0, :2])


def test_a_recheck_finds_a_change_that_no_guard_saw_however_small(monkeypatch):
    """A library's functions are not guarded."""
    monkeypatch.setattr(math, "scale_of_a_test", lambda: 1.0, raising=False)

    def scaled(x):
        return x * math.scale_of_a_test()

    program = Program(scaled, pytest.fail)
    for _ in range(100):
        program(X)
    monkeypatch.setattr(math, "scale_of_a_test", lambda: 1.000001)
    with pytest.raises(MismatchError, match=rf"`scaled`: it does not do the same .*\({line_of(scaled, 1)}\)"):
        [program(X) for _ in range(300)]


def test_rechecks_come_at_growing_intervals_and_change_no_bit(monkeypatch):
    def trained():
        torch.manual_seed(0)
        layer, pauses = nn.Linear(3, 1), []
        optimizer = Adam(layer.parameters(), 0.01)
        update = Program(
            lambda x: optimizer.minimize(layer(x).square().mean()),
            pytest.fail,
            lambda: pauses.append(len(norms)) or contextlib.nullcontext(),
        )
        norms = []
        for step in range(400):
            norms.append(update(X + math.sin(step)))
        return pauses, torch.cat([torch.stack(norms), optimizer.weights])

    pauses, rechecked = trained()
    assert pauses == [0, 16, 81, 338]
    monkeypatch.setattr(Program, "_recheck", lambda *arguments: None)
    assert torch.equal(trained()[1], rechecked)


class Learner:
    """A small learner full of ordinary habits. The test makes two alike, and compiles one's functions."""

    def __init__(self, engine):
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        self.target = nn.Linear(3, 1).requires_grad_(False)
        self.optimizer = Adam(self.network.parameters(), 1e-3, epsilon=1e-3)
        self.settings, self.weights, self.schedule = {"beta": 1.0, "calls": 0}, np.ones(2, np.float32), [1.0]
        self.hook, self.is_counting, self.log = None, False, []
        self.update, self.predict = engine(self.update), engine(self.predict)

    def predict(self, x, *, shift=0.0):
        with torch.no_grad():
            return self.network(x) * (1.0 if self.network.training else 2.0) + self.target(x) * (1 - shift)

    def update(self, x, rate):
        if self.is_counting:
            self.settings["calls"] += 1
            self.log.append(self.settings["calls"])
        error = (self.network(x) - self.predict(x, shift=rate)).squeeze(-1) * torch.tensor(self.weights)
        self.optimizer.minimize(loss := self.settings["beta"] * self.schedule[-1] * error.square().mean())
        return loss

    def change(self, kind, value):
        match kind:
            case 0:
                self.settings["beta"] = value
            case 1:
                self.weights[0] = value
            case 2:
                self.schedule.append(value)
            case 3:
                self.network.train(not self.network.training)
            case 4:
                self.target.weight.data = value * self.target.weight.data
            case 5:
                self.target.bias.add_(value)
            case 6 if self.hook:
                self.hook = self.hook.remove()
            case 6:
                self.hook = self.network[0].register_forward_hook(lambda module, args, output: value * output)
            case 7:
                self.is_counting = not self.is_counting


@pytest.mark.parametrize("seed", range(3))
def test_compiled_follows_eager_through_seeded_changes(seed):
    rng, notes = random.Random(seed), []
    compiled, eager = Learner(lambda function: Program(function, notes.append)), Learner(lambda function: function)
    x, rate = X.clone(), 0.5
    for call in range(200):
        if rng.random() < 0.04:
            # Counting ends all compiling, so it may not start early.
            change = rng.randrange(8 if call > 100 else 7), rng.choice([0.5, 2.0])
            compiled.change(*change), eager.change(*change)
        if rng.random() < 0.2:
            x, rate = X.clone(), rng.random()
        x.copy_(X * rng.uniform(-1, 1))
        results = [(learner.update(x, rate), learner.predict(x, shift=rate)) for learner in (compiled, eager)]
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
    assert (compiled.settings, compiled.log) == (eager.settings, eager.log)
    assert len(compiled.update.state_dict()["_digests"]) > 1
    assert all("keeps changing" in note or "changes Python state" in note for note in notes)


def test_a_float_that_is_made_a_tensor_stays_an_input():
    program, notes = program_of(lambda x, beta: x * torch.tensor(beta))
    for step in range(12):
        close(program(X, step / 7), X * (step / 7))
    assert not notes
