"""Named configs."""

from typing import NamedTuple

from harness.algorithms.ppo import PPO
from harness.engine.algorithm import Algorithm
from harness.parts.networks import MLP
from harness.registry.errors import unknown


class Preset(NamedTuple):
    config: Algorithm
    summary: str


PRESETS = {
    "ppo": Preset(PPO(), "PPO with good general defaults."),
    "ppo-paper": Preset(
        PPO(
            network=MLP(init="unit-norm"),
            value_weight=1.0,
            scale_rewards=False,
            reward_clip=None,
            observation_clip=5.0,
            observation_variance_floor=1e-2,
            max_grad_norm=None,
            scale_actions=False,
            clip_actions=False,
            bootstrap_time_limits=False,
        ),
        "PPO as in its paper's Table 3 and the last version of its authors' ppo1 code.",
    ),
}


def preset(name: str) -> Algorithm:
    """The config of this name, as `harness list` shows them."""
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[name].config
