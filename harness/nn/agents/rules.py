"""Rules that choose an action from a network's output, as kernels for the rollout loop."""

from math import exp, log, tanh, tau

import numpy as np

from harness.envs.jit import kernel
from harness.envs.spaces import Floats

LEAST_VARIANCE = 1e-5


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


@kernel
def sample_one_variance(output: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
    """The means are followed by one number, whose softplus is the variance of every axis."""
    variance = max(output[-1], 0.0) + log(1 + exp(-abs(output[-1]))) + LEAST_VARIANCE
    return sample_gaussian(output, np.full(len(action), 0.5 * log(variance), np.float32), rng, action)


@kernel
def epsilon_greedy(values: Floats, epsilon: Floats, rng: np.random.Generator, action: Floats) -> float:
    best, share = values.argmax(), float(epsilon[0])
    action[0] = int(rng.random() * len(values)) if rng.random() < share else best
    return log(share / len(values) + (1 - share) * (action[0] == best))


@kernel
def epsilon_categorical(logits: Floats, epsilon: Floats, rng: np.random.Generator, action: Floats) -> float:
    """Uniform with probability ε, and otherwise the softmax. The log-probability is that of the branch taken."""
    if rng.random() >= epsilon[0]:
        return sample_categorical(logits, epsilon, rng, action)
    action[0] = int(rng.random() * len(logits))
    return -log(len(logits))


@kernel
def epsilon_gaussian(output: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
    """N(0, std²) with probability ε, and otherwise the Gaussian whose means and log-stds are the output.

    The settings are ε, that std, the least and the greatest log-std, and then a place for each axis, where it leaves
    that axis's log-probability under the branch taken.
    """
    size, explores = len(action), rng.random() < settings[0]
    for i in range(size):
        log_std = log(settings[1]) if explores else min(max(output[size + i], settings[2]), settings[3])
        noise = rng.standard_normal()
        action[i] = (0.0 if explores else output[i]) + exp(log_std) * noise
        settings[4 + i] = -0.5 * noise**2 - log_std - 0.5 * log(tau)
    return float(settings[4:].sum())


@kernel
def take_squashed(output: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
    for i in range(len(action)):
        action[i] = tanh(output[i])
    return 0.0


@kernel
def explore_squashed(output: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
    """Uniform in [-1, 1] with probability ε, and otherwise clip(tanh(mean + inner noise) + outer noise).

    The settings are ε, the inner and the outer std, and the least and the greatest log-std. With neither noise, the
    inner one is the policy's own, whose log-stds follow the means in the output.
    """
    size, (epsilon, inner, outer, least, greatest) = len(action), settings
    uniform = rng.random() < epsilon
    for i in range(size):
        std = inner if inner or outer else exp(min(max(output[size + i], least), greatest))
        noise = rng.standard_normal()
        squashed = tanh(output[i] + std * noise) + outer * noise
        action[i] = rng.uniform(-1, 1) if uniform else min(max(squashed, -1.0), 1.0)
    return np.nan
