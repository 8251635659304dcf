"""Do A3C and PPO learn to drive from pixels? CarRacing stands in for the A3C paper's TORCS."""

import gymnasium as gym

from harness import Env, Evaluation, Experiment, preset


def four_grey_frames(env):
    """With each action held for four frames, of a race of 1,000."""
    held = gym.wrappers.MaxAndSkipObservation(env, 4)
    return gym.wrappers.FrameStackObservation(gym.wrappers.GrayscaleObservation(held), 4)


real_rewards = {"reward_clip": None, "scale_rewards": True}

experiment = Experiment(
    variants={
        "A3C": preset("a3c-atari").replace(real_rewards, workers=2),
        "PPO": preset("ppo-atari").replace(real_rewards),
    },
    envs=[Env("CarRacing-v3", options={"continuous": False}, wrapper=four_grey_frames)],
    seeds=3,
    steps=250_000,
    evaluation=Evaluation(episodes=5),
)
