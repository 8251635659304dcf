"""Does PPO teach a humanoid to run, and does that need the settings of its paper's Table 4? The paper's section 6.3.

Humanoid-v5 stands in for Roboschool's humanoid. Actions are scaled to its bounds of ±0.4, so that the scheduled
standard deviation is a share of the range. The paper gives no KL target, first learning rate or clip for this task.
"""

from harness import AdaptiveRate, Experiment, preset

table_3 = preset("ppo-paper").replace(scale_actions=True, clip_actions=True)
table_4 = table_3.replace(
    actors=32,
    horizon=512,
    epochs=15,
    minibatch=4096,
    adaptive_rate=AdaptiveRate(target_kl=0.01),
    anneal_learning_rate=False,
    log_std_schedule=(-0.7, -1.6),
)

experiment = Experiment(
    variants={"Table 4": table_4, "Table 3": table_3}, envs=["Humanoid-v5"], seeds=3, steps=50_000_000
)
