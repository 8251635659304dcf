"""What does each step from REINFORCE to PPO buy, and how much variance does each estimator of the gradient have?"""

from harness import Experiment, preset
from harness.algorithms.probes import GradientVariance

# All have the same networks, discount and observation scaling. The first three differ by one switch each.
experiment = Experiment(
    variants={
        "REINFORCE": GradientVariance(reward_to_go=False),
        "reward-to-go": preset("reinforce"),
        "baseline": preset("reinforce-baseline"),
        "TD actor-critic": preset("td-actor-critic"),
        "A2C": preset("a2c"),
        "TRPO": preset("trpo"),
        "PPO": preset("ppo"),
    },
    baseline="reward-to-go",
    envs=["CartPole-v1", "InvertedDoublePendulum-v5"],
    seeds=10,
    steps=100_000,
)
