"""Every preset: the built-in algorithms, and other libraries' as trainers."""

from collections import ChainMap

from harness.algorithms.presets import PRESETS as ALGORITHMS, Preset
from harness.trainers.sb3 import SB3A2C, SB3DQN, SB3PPO, SB3SAC, SB3TD3

TRAINERS = {
    f"sb3-{kind.algorithm.lower()}": Preset(kind(), f"Stable-Baselines3's {kind.algorithm}, from the extra `sb3`.")
    for kind in (SB3PPO, SB3A2C, SB3DQN, SB3SAC, SB3TD3)
}
PRESETS = ChainMap(TRAINERS, ALGORITHMS)
