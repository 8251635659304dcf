"""Which surrogate objective is best: none, clipping, or a KL penalty? The PPO paper's Table 1."""

from harness import AdaptiveKL, Clip, Experiment, FixedKL, NoClip, preset

# Each objective, with the paper's score for it.
TABLE_1 = {
    "no clip": (NoClip(), -0.39),
    "clip 0.1": (Clip(epsilon=0.1), 0.76),
    "clip 0.2": (Clip(epsilon=0.2), 0.82),
    "clip 0.3": (Clip(epsilon=0.3), 0.70),
    "adaptive KL 0.003": (AdaptiveKL(target=0.003), 0.68),
    "adaptive KL 0.01": (AdaptiveKL(target=0.01), 0.74),
    "adaptive KL 0.03": (AdaptiveKL(target=0.03), 0.71),
    "fixed KL 0.3": (FixedKL(beta=0.3), 0.62),
    "fixed KL 1": (FixedKL(beta=1), 0.71),
    "fixed KL 3": (FixedKL(beta=3), 0.72),
    "fixed KL 10": (FixedKL(beta=10), 0.69),
}

experiment = Experiment(
    variants={label: preset("ppo-paper").replace(objective=objective) for label, (objective, _) in TABLE_1.items()},
    published={label: score for label, (_, score) in TABLE_1.items()},
    baseline="clip 0.2",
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
