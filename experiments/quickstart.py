"""Does PPO need its clipping, and is a KL penalty as good? A first look, on two small tasks."""

from harness import PPO, AdaptiveKL, Clip, Experiment, NoClip

experiment = Experiment(
    variants={
        "no clip": PPO(objective=NoClip()),
        "clip": PPO(objective=Clip()),
        "KL penalty": PPO(objective=AdaptiveKL()),
    },
    baseline="clip",
    envs=["Acrobot-v1", "InvertedDoublePendulum-v5"],
    seeds=5,
    steps=150_000,
)
