import numpy as np
import pytest
from torch import nn

from harness import MLP, PPO, AdaptiveKL, Clip, ClipAndKL, FixedKL, InputError, factorial, grid, leave_one_out
from harness.algorithms.presets import PRESETS
from harness.registry.config import describe
from harness.registry.notation import differences, parse_assignments, spell


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"gamma": 1.5}, "PPO.gamma cannot be 1.5: it should be less than or equal to 1"),
        ({"gamma": float("nan")}, "PPO.gamma cannot be nan"),
        ({"epochs": 2.5}, "PPO.epochs cannot be 2.5"),
        ({"max_grad_norm": False}, "not a switch"),
        ({"objective": Clip}, r"write Clip\(\), with the brackets"),
        ({"objective": MLP()}, "instance of Objective"),
        ({"network": nn.Sequential(nn.ReLU())}, r"cannot be Sequential\(...\): .* Subclass Network, write .*`build`"),
        ({"network": nn.Linear}, "cannot be Linear: .* Subclass Network"),
        ({"lstm": nn.GRU(1, 1)}, "Subclass LSTM, write its method `build`"),
        ({"optimizer": lambda parameters: None}, "^(?!.*`build`)"),
        ({"network": MLP}, "with the brackets"),
        ({"objective.beta": 1}, "Unknown Clip field 'beta'"),
        ({"objective": {"epsilon": 0.1}}, "name a class"),
        ({"epsilon": 0.1}, "Did you mean 'objective.epsilon'"),
        ({"gamma.x": 1}, "has no fields"),
        ({"network.hidden": (64, 0)}, "MLP.hidden cannot be 0"),
    ],
)
def test_bad_hyperparameters_are_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        PPO().replace(settings)


def test_replace_reaches_nested_fields_and_leaves_the_original():
    base = PPO()
    changed = base.replace({"objective": ClipAndKL(), "objective.penalty.target": 0.5}, gamma=0.5)
    assert changed == PPO(objective=ClipAndKL(penalty=AdaptiveKL(target=0.5)), gamma=0.5)
    assert base == PPO()


def test_equal_values_describe_alike_however_they_are_written():
    written = PPO(gamma=1, epochs=np.int64(3), entropy_weight=0, network=MLP(hidden=[8]))
    assert spell(describe(written)) == spell(describe(PPO(gamma=1.0, epochs=3, network=MLP(hidden=(8,)))))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("learning-rate = 1e-3", PPO(learning_rate=0.001)),
        ("network.hidden=32,16", PPO(network=MLP(hidden=(32, 16)))),
        ("network.hidden=32", PPO(network=MLP(hidden=(32,)))),
        ("network.init=unit-norm", PPO(network=MLP(init="unit-norm"))),
        ("max_grad_norm=none", PPO(max_grad_norm=None)),
        ("clip_actions=false", PPO(clip_actions=False)),
        ("objective=FixedKL(beta=3)", PPO(objective=FixedKL(beta=3))),
        ("objective=FixedKL", PPO(objective=FixedKL())),
    ],
)
def test_set_reads_what_people_type(text, expected):
    assert PPO().replace(parse_assignments([text])) == expected


def test_set_runs_no_code(tmp_path):
    with pytest.raises(InputError):
        PPO().replace(parse_assignments(["gamma=open('made', 'w')"]))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", PRESETS)
def test_printed_differences_can_be_typed_back(name):
    config = PRESETS[name].config
    typed = parse_assignments(differences(describe(config), describe(type(config)())))
    assert type(config)().replace(typed) == config


def test_a_config_holds_nothing_that_its_key_would_miss():
    with pytest.raises(InputError, match="missing from a trial's key"):

        class Hidden(Clip):
            _weight: float = 2.0

    with pytest.raises(InputError, match="frozen"):
        Clip().calls = 1


def test_grid():
    variants = grid(PPO(), {"epochs": (1, 2), "objective.epsilon": (0.1, 0.3)})
    assert len(variants) == 4
    assert variants["epochs=2 objective.epsilon=0.1"] == PPO(epochs=2, objective=Clip(epsilon=0.1))
    with pytest.raises(InputError, match="goes in a list"):
        grid(PPO(), {"network.hidden": (64, 64)})


def test_leave_one_out():
    variants = leave_one_out(PPO(), {"scaling": {"scale_rewards": False}})
    assert variants == {"all": PPO(), "no scaling": PPO(scale_rewards=False)}
    with pytest.raises(InputError, match="changes nothing"):
        leave_one_out(PPO(), {"value clipping": {"value_clip": None}})


def test_factorial():
    variants = factorial(PPO(), {"a": {"epochs": 1}, "b": {"gamma": 0.5}})
    assert variants == {"base": PPO(), "a": PPO(epochs=1), "b": PPO(gamma=0.5), "a + b": PPO(epochs=1, gamma=0.5)}
    with pytest.raises(InputError, match="both set epochs"):
        factorial(PPO(), {"a": {"epochs": 1}, "b": {"epochs": 2}})
    with pytest.raises(InputError, match=r"both set objective\.epsilon"):
        factorial(PPO(), {"a": {"objective": FixedKL()}, "b": {"objective.epsilon": 0.1}})
