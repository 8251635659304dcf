"""Which of Rainbow's six parts matter on MinAtar? The Rainbow paper's ablation, on small games.

The replay settings are those of MinAtar's own DQN, but with Adam, and an update every fourth step as in Rainbow.
"""

from harness import CNN, Atoms, Experiment, Memory, Optimizer, Rainbow, leave_one_out

rainbow = Rainbow(
    network=CNN.small(init="torch"),
    distribution=Atoms(count=51, low=0, high=50),  # no reward is negative
    memory=Memory(size=100_000, batch=32, warm_up=5000),
    update_interval=4,
    target_interval=1000,
    optimizer=Optimizer("adam", eps=1.5e-4),
    anneal_learning_rate=False,
)

experiment = Experiment(
    variants=leave_one_out(
        rainbow,
        {
            "double": {"double": False},
            "priorities": {"priorities": None},
            "dueling": {"dueling": None},
            "multi-step": {"n_step": 1},
            "distribution": {"distribution": None},
            "noise": {"noisy": None},
        },
    ),
    envs="minatar",
    seeds=5,
    steps=1_000_000,
    score="evaluation",  # since the variants explore in different ways
)
