"""What recording costs Stable-Baselines3's PPO, as a share of its CPU time: `python tests/benchmarks/recording.py`.

The cost is too small to show between two runs, so its parts are timed alone: the wrapper, and the thread that watches.
"""

import tempfile
import time
from pathlib import Path

import gymnasium as gym
import torch
from stable_baselines3 import PPO

from harness import Env, Evaluation, preset
from harness.envs.task import resolve
from harness.registry.trial import Trial
from harness.trainers.monitor import Monitor
from harness.trainers.standalone.harness_recorder import Ledger, Recorder

STEPS = 4096


def seconds_to_play(env):
    env.action_space.seed(0)
    actions, start = [env.action_space.sample() for _ in range(STEPS)], time.thread_time()
    env.reset(seed=0)
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return time.thread_time() - start


torch.set_num_threads(1)
for name in ("CartPole-v1", "Hopper-v5"):
    with tempfile.TemporaryDirectory() as folder:
        ledger, task = Ledger.create(Path(folder, "ledger"), 10**9), resolve(Env(name))
        plain, recorded = gym.make(name), Recorder(gym.make(name), str(ledger.folder))
        model = PPO("MlpPolicy", recorded, seed=0, device="cpu")
        trial = Trial(preset("sb3-ppo"), task.identity, 0, STEPS, Evaluation(), "eager")
        whole, own = time.process_time(), time.thread_time()
        with Monitor(trial, task, ledger, lambda steps: None).watching():
            model.learn(STEPS)
        whole, own = time.process_time() - whole, time.thread_time() - own
        pairs = [(seconds_to_play(recorded), seconds_to_play(plain)) for _ in range(5)]
        wrapper = min(one for one, _ in pairs) - min(other for _, other in pairs)
        print(
            f"{name}: {1e6 * whole / STEPS:.0f} us a step, of which the wrapper is {wrapper / whole:.1%} "
            f"and the thread {(whole - own) / whole:.1%}"
        )
