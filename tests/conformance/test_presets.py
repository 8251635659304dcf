import pytest
from quick import quick
from support import run

from harness import SAC, Conformance
from harness.algorithms.presets import PRESETS as ALL_PRESETS
from harness.envs.known_answers import Eventful

ONE_A_FAMILY = {
    "ppo",
    "reinforce-baseline",
    "a2c-trust-region",
    "acer",
    "trpo",
    "vppo",
    "prioritized-dqn",
    "sac",
    "a3c-lstm",
    "async-sarsa",
}
# Those for images are other settings of the same classes, and tests/algorithms/test_pixels.py trains them.
PRESETS = [name for name in ALL_PRESETS if not name.endswith("-atari")]
NO_BOOTSTRAP = {"reinforce", "cem", "ppo-paper"}


@pytest.mark.parametrize("check", Conformance.checks)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in ONE_A_FAMILY else pytest.mark.matrix) for name in PRESETS]
)
def test_every_preset_conforms(name, check):
    config, steps = quick(name)
    if check == "switches" and isinstance(config, SAC):  # so that the policy saturates, which one switch acts on
        config = config.replace(learning_rate=0.03)
    suite = Conformance(
        config, learning_steps=steps, short_steps=800 if name == "cem" else 160, bootstraps=name not in NO_BOOTSTRAP
    )
    if (name, check) == ("ppo-paper", "odd_spaces"):
        with pytest.raises(AssertionError, match="is not in Box"):  # on purpose, as its authors' code did
            suite.run(check)
    else:
        suite.run(check)


@pytest.mark.parametrize("name", sorted({*PRESETS} - {"cem"}))
def test_every_preset_diverges_and_does_not_crash(name):
    config = quick(name)[0]
    runaway = config.replace({"critic.learning_rate" if name == "trpo" else "learning_rate": 1e38})
    assert run(runaway, Eventful, 1000, continuous="continuous" in config.supports).divergence
