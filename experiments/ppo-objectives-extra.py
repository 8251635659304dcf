"""How do the objectives fare that the PPO paper tried and left out of its table?"""

from harness import AdaptiveKL, Clip, ClipAndKL, Experiment, FixedKL, LogClip, LogProbability, NoClip, preset

OBJECTIVES = {
    "clip": Clip(),
    "no clip": NoClip(),
    "log-probability": LogProbability(),
    "clip in log space": LogClip(),
    "clip + fixed KL": ClipAndKL(penalty=FixedKL()),
    "clip + adaptive KL": ClipAndKL(penalty=AdaptiveKL()),
}

experiment = Experiment(
    variants={label: preset("ppo-paper").replace(objective=objective) for label, objective in OBJECTIVES.items()},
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
