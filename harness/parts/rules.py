"""Rules that choose an action from a network's output, as kernels for the rollout loop."""

from math import exp, log, tau

import numpy as np

from harness.envs.jit import kernel
from harness.envs.spaces import Floats


@kernel
def take_best(output: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
    action[0] = output.argmax()
    return 0.0


@kernel
def take_output(output: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
    for i in range(len(action)):
        action[i] = output[i]
    return 0.0


@kernel
def sample_categorical(logits: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
    top, total = float(logits.max()), 0.0
    for logit in logits:
        total += exp(logit - top)
    choice, left = 0, rng.random() * total - exp(logits[0] - top)
    while left >= 0 and choice < len(logits) - 1:
        choice += 1
        left -= exp(logits[choice] - top)
    action[0] = choice
    return float(logits[choice] - top - log(total))


@kernel
def sample_gaussian(mean: Floats, log_std: Floats, rng: np.random.Generator, action: Floats) -> float:
    log_prob = 0.0
    for i in range(len(action)):
        noise = rng.standard_normal()
        action[i] = mean[i] + exp(log_std[i]) * noise
        log_prob -= 0.5 * noise**2 + log_std[i] + 0.5 * log(tau)
    return log_prob
