"""What does each step from REINFORCE to PPO buy, and how much variance does each estimator of the gradient have?"""

from harness import Baseline, Experiment, Reinforce, preset
from harness.algorithms.probes import GradientVariance

# All have the same networks, discount and observation scaling. The first four differ by one switch each, and of
# those the first three have one expected gradient.
experiment = Experiment(
    variants={
        "REINFORCE": GradientVariance(reward_to_go=False),
        "reward-to-go": Reinforce(discount_weight=True),
        "baseline": Reinforce(discount_weight=True, baseline=Baseline(bootstrap_time_limits=False)),
        "baseline, no γ^t": Reinforce(baseline=Baseline(bootstrap_time_limits=False)),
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
