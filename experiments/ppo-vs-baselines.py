"""Does PPO beat its rivals on MuJoCo? The PPO paper's Figure 3.

The paper tuned the rivals and does not give their settings, so these are the presets' own.
"""

from harness import Experiment, preset

experiment = Experiment(
    variants={
        "PPO": preset("ppo-paper"),
        "TRPO": preset("trpo"),
        "A2C": preset("a2c"),
        "A2C + trust region": preset("a2c-trust-region"),
        "vanilla PG, adaptive": preset("vpg-adaptive"),
        "CEM": preset("cem"),
    },
    envs=[
        "HalfCheetah-v5",
        "Hopper-v5",
        "InvertedDoublePendulum-v5",
        "InvertedPendulum-v5",
        "Reacher-v5",
        "Swimmer-v5",
        "Walker2d-v5",
    ],
    seeds=3,
    steps=1_000_000,
)
