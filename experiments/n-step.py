"""How many rewards should a return hold before it falls back on the critic?

The batch is 8 actors by 32 steps throughout. Monte Carlo needs whole episodes, so its batch is one episode.
"""

from harness import A2C, Experiment

# The rate grows with the batch, from the preset's 5 steps: at the preset's rate, so few updates learn almost nothing.
base = A2C(horizon=32, learning_rate=0.0007 * 32 / 5)

experiment = Experiment(
    variants={
        "1 (TD)": base.replace(lookahead=1),
        **{str(n): base.replace(lookahead=n) for n in (2, 4, 8, 16)},
        "32": base,
        "Monte Carlo": base.replace(horizon=None, actors=1),
    },
    envs=["CartPole-v1", "Acrobot-v1", "InvertedPendulum-v5"],
    seeds=10,
    steps=300_000,
)
