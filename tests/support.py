"""Short ways to run things, for all the tests."""

import functools
import textwrap

import torch

from harness import MLP, PPO, Env, Evaluation
from harness.envs.task import resolve
from harness.registry.loading import find_experiment
from harness.registry.trial import Trial
from harness.training.trial import train

TINY_PPO = PPO(horizon=64, minibatch=32, epochs=2, network=MLP(hidden=(8,)))


@functools.cache
def _named_task(name):
    return resolve(Env(name))


def task_of(env, **options):
    return _named_task(env) if isinstance(env, str) and not options else resolve(Env(env, options=options))


def run(algorithm, env, steps, *, seed=0, engine="eager", evaluation=None, **options):
    task = task_of(env, **options)
    return train(Trial(algorithm, task.identity, seed, steps, evaluation or Evaluation(episodes=1), engine), task)


def weights(outcome):
    return torch.cat([parameter.detach().flatten() for parameter in outcome.agent.parameters()])


def experiment_file(folder, source, name="study"):
    path = folder / f"{name}.py"
    path.write_text(textwrap.dedent(source))
    return find_experiment(str(path))
