"""Which of a critic's signals should weight the policy gradient?

V, and the TD error of a correct Q, have an expected gradient of zero. They are the controls.
"""

from harness import A2C, Experiment

experiment = Experiment(
    variants={
        "return - V": A2C(signal="return-minus-v"),
        "TD error of V": A2C(signal="td-v"),
        "Q - V": A2C(signal="q-minus-v"),
        "Q": A2C(signal="q"),
        "TD error of Q (control)": A2C(signal="td-q"),
        "V (control)": A2C(signal="v"),
    },
    envs=["CartPole-v1", "Acrobot-v1", "InvertedPendulum-v5"],
    seeds=10,
    steps=300_000,
)
