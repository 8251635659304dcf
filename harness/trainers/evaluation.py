"""Evaluating a trainer's policy on the episodes that our own algorithms are evaluated on."""

import inspect
import math
from contextlib import closing, suppress
from statistics import fmean

from harness.envs.task import Task
from harness.process import heartbeat
from harness.registry.trial import Trial, derive_seed
from harness.rollout.transitions import DivergedError
from harness.trainers.standalone.harness_recorder import EpisodeTotals
from harness.trainers.trainer import PolicyFunction
from harness.training.evaluation import Evaluated
from harness.training.generators import global_generators


def evaluate(policy: PolicyFunction, trial: Trial, task: Task) -> Evaluated:
    plan, episodes, unfinished = trial.evaluation, [], 0
    is_masked = task.spaces.mask_source and _takes_mask(policy)
    with global_generators(trial.seed, "evaluation"), closing(task.make()) as env:
        env.action_space.seed(derive_seed(trial.seed, "evaluation"))
        for number in range(plan.episodes):
            observation, info = env.reset(seed=derive_seed(trial.seed, "evaluation", number))
            if callable(reset := getattr(policy, "reset", None)):
                reset()
            episodes.append(episode := EpisodeTotals(task.metrics))
            for _ in range(plan.max_episode_steps):
                mask = {"action_mask": task.spaces.action_mask(env, info)} if is_masked else {}
                observation, reward, terminated, truncated, info = env.step(policy(observation, **mask))
                episode.add(reward, info)
                heartbeat.beat()
                if not math.isfinite(episode.total_reward):
                    raise DivergedError("the environment returned a reward that is not finite")
                if terminated or truncated:
                    break
            else:
                unfinished += 1
    readings = [episode.metrics.reading() for episode in episodes if episode.metrics]
    return Evaluated(fmean(episode.total_reward for episode in episodes), unfinished, readings)


def _takes_mask(policy: PolicyFunction) -> bool:
    with suppress(TypeError, ValueError):
        return "action_mask" in inspect.signature(policy).parameters
    return False
