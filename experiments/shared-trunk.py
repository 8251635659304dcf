"""Should the actor and the critic share their hidden layers?"""

from harness import A2C, PPO, Experiment

experiment = Experiment(
    variants={
        "A2C separate": A2C(),
        "A2C shared": A2C(shared_network=True),
        "PPO separate": PPO(),
        "PPO shared": PPO(shared_network=True),
    },
    envs=["CartPole-v1", "Acrobot-v1", "Hopper-v5"],
    seeds=10,
    steps=200_000,
)
