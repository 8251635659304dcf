"""Prints RLtools' microseconds a step on Gymnasium's Pendulum. It refuses to share a process with torch.

Usage: rltools_peer.py sac STEPS WIDTH BATCH, or rltools_peer.py ppo STEPS.
"""

import sys
import time

import gymnasium as gym
import numpy as np
import rltools


def pendulum():
    # RLtools' actions are within ±1.
    return gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))


def sac(width, batch):
    sizes = {"ACTOR_HIDDEN_DIM": width, "CRITIC_HIDDEN_DIM": width}
    sizes |= {"ACTOR_BATCH_SIZE": batch, "CRITIC_BATCH_SIZE": batch}
    settings = {"N_WARMUP_STEPS": batch, "STEP_LIMIT": 100_000, "ALPHA": 1.0, "OPTIMIZER_ALPHA": 3e-4}
    return 1, rltools.SAC(pendulum, **sizes, **settings, **common(f"w{width}b{batch}"))


def ppo():
    settings = {"N_ENVIRONMENTS": 1, "ON_POLICY_RUNNER_STEPS_PER_ENV": 2048, "TOTAL_STEP_LIMIT": 10_000_000}
    settings |= {"ACTOR_ACTIVATION_FUNCTION": "FAST_TANH", "CRITIC_ACTIVATION_FUNCTION": "FAST_TANH"}
    return 2048, rltools.PPO(pendulum, **settings, OPTIMIZER_ALPHA=3e-4, **common("pendulum"))


def common(name):
    return {"interface_name": name, "enable_evaluation": False, "EPISODE_STEP_LIMIT": 200}


if __name__ == "__main__":
    algorithm, steps, *sizes = sys.argv[1], *map(int, sys.argv[2:])
    steps_a_call, module = {"sac": sac, "ppo": ppo}[algorithm](*sizes)
    state = module.State(0)
    start = time.perf_counter()
    for _ in range(steps // steps_a_call):
        state.step()
    print(1e6 * (time.perf_counter() - start) / steps)
