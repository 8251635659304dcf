"""Do LayerNorm, residual blocks and weight decay, which help off-policy learners, help PPO too?

A residual block has LayerNorms of its own, and eight times the weights of the hidden layer whose place it takes.
Its activation is ReLU, as in SimBa, where the others have tanh.
"""

from harness import MLP, PPO, Experiment, Optimizer

NETWORKS = {
    "PPO": MLP(),
    "LayerNorm": MLP(layer_norm=True),
    "residual": MLP(hidden=(64,), activation="relu", residual_blocks=1),
}
ADAMW = Optimizer("adamw", weight_decay=0.01)

experiment = Experiment(
    variants={
        **{name: PPO(network=network) for name, network in NETWORKS.items()},
        **{f"{name}, AdamW": PPO(network=network, optimizer=ADAMW) for name, network in NETWORKS.items()},
    },
    envs=["Hopper-v5", "HalfCheetah-v5", "Walker2d-v5"],
    seeds=5,
    steps=1_000_000,
)
