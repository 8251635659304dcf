"""Does Q-learning on MinAtar need a target network, or a replay buffer? DQN, NoT-DQN, Rainbow and PQN.

The replay settings are those of MinAtar's own DQN, but with Adam, and an update every fourth step as in Rainbow.
PQN has its authors' settings for MinAtar, which were chosen for ten times these steps.
"""

from harness import CNN, Atoms, Experiment, Memory, Optimizer, preset

REPLAY = {
    "network": CNN.small(init="torch"),
    "memory": Memory(size=100_000, batch=32, warm_up=5000),
    "update_interval": 4,
    "optimizer": Optimizer("adam", eps=1.5e-4),
    "learning_rate": 2.5e-4,
    "anneal_learning_rate": False,
}
EPSILON = {"epsilon": 0.1, "epsilon_share": 0.1}

experiment = Experiment(
    variants={
        "DQN": preset("dqn").replace(REPLAY | EPSILON, target_interval=1000, loss="huber"),
        "NoT-DQN": preset("not-dqn").replace(REPLAY | EPSILON),
        "Rainbow": preset("rainbow").replace(
            REPLAY, target_interval=1000, distribution=Atoms(count=51, low=0, high=50)
        ),
        "PQN": preset("pqn").replace(
            network=CNN.small(init="he", layer_norm=True),
            actors=128,
            horizon=32,
            epochs=2,
            learning_rate=5e-4,
            epsilon_share=0.1,
        ),
    },
    envs="minatar",
    seeds=5,
    steps=1_000_000,
    score="evaluation",  # since the variants explore in different ways
)
