"""How much sooner do more workers reach a good score? The A3C paper's Table 2.

Run it with --jobs 1 on an idle machine, or the times are not to be trusted.
"""

from harness import Env, Evaluation, Experiment, preset

METHODS = {"1-step Q": "async-q", "1-step Sarsa": "async-sarsa", "n-step Q": "async-n-step-q", "A3C": "a3c"}

experiment = Experiment(
    variants={
        f"{method}, {workers}, {mode}": preset(name).replace(workers=workers, mode=mode)
        for method, name in METHODS.items()
        for workers in (1, 2, 4, 8, 16)
        for mode in ("processes", "interleaved")
    },
    envs=[Env("CartPole-v1", reference=475), Env("Acrobot-v1", reference=-150)],
    seeds=10,
    steps=500_000,
    score="evaluation",
    evaluation=Evaluation(episodes=10, every=2000),
)
