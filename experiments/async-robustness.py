"""Over how wide a range of learning rates does each asynchronous method learn? The A3C paper's Figures 2 and S11."""

from harness import Experiment, LogUniform, preset

METHODS = {"A3C": "a3c", "1-step Q": "async-q", "1-step Sarsa": "async-sarsa", "n-step Q": "async-n-step-q"}

experiment = Experiment(
    variants={
        method: preset(name).replace(learning_rate=LogUniform(low=1e-4, high=1e-2), workers=16, mode="interleaved")
        for method, name in METHODS.items()
    },
    envs=["CartPole-v1", "Acrobot-v1"],
    seeds=50,
    steps=200_000,
    score="evaluation",
)
