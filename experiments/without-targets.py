"""What can take the place of SAC's target network: NoT-SAC's alignment term, batch renormalisation, or LayerNorm?

All have 256-256 networks, batches of 256 and a discount of 0.99, and otherwise their presets' settings. The report sets
predicted Q against the realised return. A variant with entropy counts that in its Q, and not in the return.
"""

from harness import Evaluation, Experiment, preset

sac = preset("sac")

experiment = Experiment(
    variants={
        "SAC": sac,
        "SAC, no target": sac.replace(target=None),
        "SAC, LayerNorm, no target": sac.replace(target=None, critic_network=sac.network.replace(layer_norm=True)),
        "NoT-SAC": preset("not-sac").replace(
            {"network.hidden": sac.network.hidden}, memory=sac.memory, gamma=sac.gamma
        ),
        "CrossQ": preset("crossq"),
    },
    envs=["Hopper-v5", "HalfCheetah-v5"],
    seeds=5,
    steps=100_000,
    score="evaluation",
    evaluation=Evaluation(every=10_000),
)
