"""Does the clipped objective peak near where PPO's update lands? The PPO paper's Figure 2."""

from harness import Experiment, preset
from harness.algorithms.probes import FirstUpdate

experiment = Experiment(variants={"PPO": FirstUpdate(**dict(preset("ppo-paper")))}, envs="Hopper-v5", steps=2048)
