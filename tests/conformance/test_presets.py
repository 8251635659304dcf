import pytest
from quick import quick

from harness import Conformance
from harness.algorithms.presets import PRESETS

ONE_A_FAMILY = {"reinforce-baseline", "a2c-trust-region", "acer", "trpo", "vppo", "prioritized-dqn", "sac"}
NO_BOOTSTRAP = {"reinforce", "cem", "ppo-paper"}


@pytest.mark.parametrize("check", Conformance.checks)
@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_conforms(name, check, request):
    if check == "compiled_equals_eager" and name not in ONE_A_FAMILY and not request.config.option.all_presets:
        pytest.skip("runs with --all-presets")
    config, steps = quick(name)
    suite = Conformance(config, learning_steps=steps, short_steps=160, bootstraps=name not in NO_BOOTSTRAP)
    if (name, check) == ("ppo-paper", "odd_spaces"):
        with pytest.raises(AssertionError, match="is not in Box"):  # on purpose, as its authors' code did
            suite.run(check)
    else:
        suite.run(check)
