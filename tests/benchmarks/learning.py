"""Stable-Baselines3 with the settings of our `sac` or `td3`, scored as we score: learning.py sac Hopper-v5 1e5 0

A fifth argument is the size of both hidden layers and of the batch.
"""

import sys

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise


def main(name, env_id, steps, seed, width=256):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    env = Monitor(gym.make(env_id))
    settings = {"learning_starts": 1000, "batch_size": int(width), "seed": int(seed), "device": "cpu"}
    settings["policy_kwargs"] = {"net_arch": [int(width)] * 2}
    if name == "td3":
        zeros = np.zeros(env.action_space.shape)
        settings["action_noise"] = NormalActionNoise(zeros, zeros + 0.1)
    model = {"sac": sb3.SAC, "td3": sb3.TD3}[name]("MlpPolicy", env, **settings).learn(int(float(steps)))
    test_env = Monitor(gym.make(env_id))
    test_env.reset(seed=1_000_000 + int(seed))
    score, eval_score = np.mean(env.get_episode_rewards()[-100:]), evaluate_policy(model, test_env, 20)[0]
    print(f"{name} {env_id} seed {seed}: score {score:.0f}, eval_score {eval_score:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
