import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from support import run, weights
from torch import nn

from harness import A2C, A3C, MLP, Evaluation
from harness.algorithms.asynchronous import Replica
from harness.envs.known_answers import Endless, Eventful
from harness.nn.optimizers import Adam
from harness.nn.optimizers.rmsprop import RMSpropTF
from harness.nn.optimizers.sgd import MomentumSGD
from harness.process.children import Child, WorkerError
from harness.registry.loading import find_experiment

SMALL = A3C(network=MLP(hidden=(8,)), workers=3)
MODES = ["interleaved", "processes"]


@pytest.mark.parametrize(
    ("kind", "shared"), [(RMSpropTF, True), (Adam, True), (RMSpropTF, False), (MomentumSGD, False)]
)
def test_two_workers_in_turn_equal_one_optimiser_only_if_they_share_its_averages(kind, shared):
    def learner():
        torch.manual_seed(0)
        return (network := nn.Linear(3, 1)), kind(network.parameters(), 0.1)

    (_, alone), (network, common) = learner(), learner()
    replicas = [Replica(network, common.for_worker(share_averages=shared), lambda: 0.1) for _ in range(2)]
    for turn, gradient in enumerate(torch.randn(6, 4)):
        alone.descend(gradient)
        replicas[turn % 2].step([gradient[None, :3], gradient[3:]])
    assert torch.equal(common.weights, alone.weights) == shared
    assert torch.equal(replicas[1].network.weight, network.weight)
    assert not torch.equal(replicas[0].network.weight, network.weight)


def test_shared_adam_survives_a_lost_update_of_its_square():
    optimizer = Adam([nn.Parameter(torch.zeros(1))], 1.0).share_memory()
    optimizer.descend(torch.ones(1))
    optimizer.state["exp_avg_sq"].zero_()
    optimizer.descend(torch.zeros(1))
    assert optimizer.weights.item() == pytest.approx(-1 - 8)


def test_momentum_by_hand():
    optimizer = MomentumSGD([nn.Parameter(torch.zeros(1))], 2.0)
    for gradient in (1.0, 3.0):
        optimizer.descend(torch.tensor([gradient]))
    assert optimizer.weights.item() == pytest.approx(-2 * 0.1 - 2 * (0.9 * 0.1 + 0.1 * 3))


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_one_worker_gives_the_same_bits_in_both_modes(engine):
    first, second = (run(SMALL.replace(workers=1, mode=mode), Eventful, 200, engine=engine) for mode in MODES)
    assert second.history.notes == []
    assert torch.equal(weights(first), weights(second))
    np.testing.assert_array_equal(first.history.episodes(), second.history.episodes())
    torch.testing.assert_close(first.agent.state_dict(), second.agent.state_dict(), rtol=0, atol=0)


def test_one_worker_is_a2c_with_one_actor():
    variants = find_experiment("a3c-vs-a2c").load().variants
    a3c, a2c = variants["A3C, 2, interleaved"].replace(workers=1), variants["A2C, 2"].replace(actors=1)
    torch.testing.assert_close(*(weights(run(config, Eventful, 100)) for config in (a3c, a2c)))


@pytest.mark.parametrize("mode", MODES)
def test_the_budget_is_shared_and_every_step_is_counted(mode):
    outcome = run(
        SMALL.replace(mode=mode), Eventful, 1500, engine="compiled", evaluation=Evaluation(episodes=1, every=500)
    )
    assert outcome.history.notes == []
    assert outcome.workers == (3, mode)
    assert 1500 <= outcome.steps < 1500 + 3 * 5
    assert 0 <= outcome.steps - outcome.history.episodes()[:, 2].sum() < 3 * 6  # each has one episode unfinished
    assert [step for step, _ in outcome.history.evaluations] == [500, 1000, 1500]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("workers", [1, 4])
def test_interleaved_gradients_are_as_stale_as_there_are_other_workers(workers):
    staleness = run(SMALL.replace(workers=workers, mode="interleaved"), Endless, 1000).history.diagnostics()[
        "staleness"
    ]
    assert staleness[workers:, 1].mean() == pytest.approx(workers - 1, abs=0.05)


NOW = multiprocessing.Value("d")


def _pass_time():
    with NOW.get_lock():
        NOW.value += 1


class Ticking(Endless):
    def step(self, action):
        _pass_time()
        return super().step(action)


class SlowToSetUp(A3C):
    def work(self, worker, replica):
        _pass_time()
        yield from super().work(worker, replica)


def test_the_clock_has_the_workers_laps_and_nothing_of_their_set_up_or_the_stops_between(monkeypatch):
    def wake_slowly(child, message, send=Child.send):
        _pass_time()
        send(child, message)

    monkeypatch.setattr(Child, "send", wake_slowly)
    monkeypatch.setattr("time.perf_counter", lambda: NOW.value)
    outcome = run(SlowToSetUp(**dict(SMALL)), Ticking, 300, evaluation=Evaluation(episodes=1, every=100))
    assert outcome.seconds == outcome.steps


class Noting(Endless):
    def reset(self, *, seed=None, options=None):
        if seed:
            Path(f"{seed} {os.getpid()}").touch()
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("config", "processes"),
    [(SMALL, 4), (SMALL.replace(mode="interleaved"), 1), (A2C(actors=3, processes=True), 4)],
)
def test_each_worker_has_its_own_seed_and_process(config, processes):
    run(config, Noting, 100)
    seeds, pids = zip(*(path.name.split() for path in Path().iterdir()), strict=True)
    assert (len(set(seeds)), len(set(pids))) == (4, processes)  # with the evaluation's


@pytest.mark.parametrize("continuous", [False, True])
def test_a2c_learns_the_same_with_its_actors_in_processes(continuous):
    here, apart = (run(A2C(actors=3, processes=apart), Eventful, 200, continuous=continuous) for apart in (False, True))
    assert torch.equal(weights(here), weights(apart))
    np.testing.assert_array_equal(here.history.episodes(), apart.history.episodes())


class Unseeded(Endless):
    def step(self, action):
        return self._arrive(-1.0, np.random.rand(), truncated=True)


def test_actors_in_processes_do_not_share_the_global_generators_numbers():
    first, second = (run(A2C(actors=2, processes=True), Unseeded, 20).history.episodes()[:, 1] for _ in range(2))
    assert len(set(first)) == 20
    np.testing.assert_array_equal(first, second)


class Failing(Endless):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.steps = fault, 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        if self.steps > 60 and multiprocessing.current_process().name != MAIN:
            if self.fault == "error":
                raise ValueError("the wheels came off")
            if self.fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            reward = float("nan")
        return observation, reward, *rest


MAIN = multiprocessing.current_process().name


@pytest.mark.parametrize("config", [SMALL, A2C(actors=2, processes=True)])
@pytest.mark.parametrize(("fault", "cause"), [("error", "the wheels came off"), ("kill", "SIGKILL")])
def test_a_worker_that_dies_fails_the_trial_and_leaves_nothing(config, fault, cause):
    with pytest.raises(WorkerError, match=rf"(worker|actor) \d: .*{cause}"):
        run(config, Failing, 10**6, fault=fault)
    assert not multiprocessing.active_children()
    assert not list(Path("/dev/shm").glob(f"torch_{os.getpid()}_*"))


def test_a_worker_that_diverges_ends_the_trial_as_diverged():
    assert "not finite" in run(SMALL, Failing, 10**6, fault="nan").divergence
