"""The optimiser as a hyperparameter: its names and options, in configs, grids, searches and commands."""

import inspect
import json
from pathlib import Path

import pytest
import torch
from support import TINY_PPO, run, weights

from harness import A2C, A3C, ACER, DQN, PPO, SAC, InputError, Optimizer, Range, grid
from harness.registry.config import describe, rebuild
from harness.registry.notation import parse_assignments, spell
from harness.registry.search import parse_space
from harness.tuning.spaces import searches

DECAYED = Optimizer("adamw", weight_decay=0.1)


def changed(config, *assignments):
    return config.replace(parse_assignments(assignments))


def test_one_optimiser_has_one_description_however_it_is_written():
    for given in ("AdamW", torch.optim.AdamW, Optimizer("ADAMW")):
        assert describe(PPO(optimizer=given)) == describe(PPO(optimizer="adamw"))
    assert "optimizer" not in describe(PPO(optimizer=Optimizer("Adam")), for_key=True)
    described = describe(config := PPO(optimizer=DECAYED), for_key=True)
    assert described["optimizer"] == {"class": "Optimizer", "name": "adamw", "weight_decay": 0.1}
    assert rebuild(json.loads(json.dumps(described))) == config


@pytest.mark.parametrize(
    "assignments",
    [
        ["optimizer=adamw", "optimizer.weight_decay=0.1"],
        ["optimizer.weight_decay=0.1", "optimizer=AdamW"],
        ["optimizer.name=adamw", "optimizer.weight_decay=0.1"],
        ["optimizer=Optimizer('adamw', weight_decay=0.1)"],
        [f"optimizer={spell(describe(DECAYED))}"],
    ],
)
def test_set_reaches_the_name_and_the_options(assignments):
    assert changed(PPO(), *assignments) == PPO(optimizer=DECAYED)


def test_an_option_that_is_set_to_none_is_left_out_again():
    assert changed(PPO(optimizer=DECAYED), "optimizer.weight_decay=none") == PPO(optimizer="adamw")


def test_a_grid_crosses_names_with_options():
    variants = grid(DQN(), {"optimizer": ("adam", "adamw"), "optimizer.weight_decay": (None, 0.1)})
    assert {label: variant.optimizer for label, variant in variants.items()} == {
        "optimizer=adam optimizer.weight_decay=0.0": "adam",
        "optimizer=adam optimizer.weight_decay=0.1": Optimizer("adam", weight_decay=0.1),
        "optimizer=adamw optimizer.weight_decay=0.01": "adamw",
        "optimizer=adamw optimizer.weight_decay=0.1": DECAYED,
    }


def test_a_search_of_options_starts_from_those_in_effect():
    asked = parse_space(["optimizer.weight_decay=0..1", "optimizer.eps=log:1e-8..1e-6", "optimizer=adam,adamw"])
    found = searches({"a": [PPO()], "w": [PPO(optimizer="adamw")]}, (), (), asked)
    assert [[search.defaults[path] for path in asked] for search in found.values()] == [
        [0, 1e-5, "adam"],
        [0.01, 1e-5, "adamw"],
    ]
    assert found["a"].space["optimizer.eps"] == Range(1e-8, 1e-5, log=True)
    assert type(found["a"].distributions["optimizer.weight_decay"]).__name__ == "FloatDistribution"


STUDY = """
from harness import PPO, Evaluation, Experiment

variants = {"a": PPO(horizon=64)}
experiment = Experiment(variants=variants, envs=["CartPole-v1"], steps=64, evaluation=Evaluation(episodes=1))
"""


@pytest.mark.matrix
def test_the_commands_train_and_tune_it(harness):
    Path("study.py").write_text(STUDY)
    tiny = ["study.py", "--seeds=1", "--jobs=1", "--no-mlflow", "--engine=eager", "--set=optimizer=adamw"]
    done = harness("run", *tiny, "--set=optimizer.weight_decay=0.1")
    assert done.returncode == 0, done.stderr
    (summary,) = Path("results").rglob("summary.json")
    assert '{"class":"Optimizer","name":"adamw","weight_decay":0.1}' in "".join(summary.read_text().split())
    done = harness("tune", *tiny, "--trials=2", "--test-seeds=1", "--search=optimizer.weight_decay=log:0.001..0.1")
    assert done.returncode == 0, done.stderr
    assert "optimizer.weight_decay" in Path("results/study-tuned/candidates.csv").read_text()


def test_each_option_reaches_training():
    optimizers = "adam", "adamw", DECAYED, "rmsprop", "nadam"
    trained = [weights(run(TINY_PPO.replace(optimizer=one), "CartPole-v1", 64)) for one in optimizers]
    assert len(torch.stack(trained).unique(dim=0)) == len(optimizers)


@pytest.mark.parametrize(
    ("config", "moved"),
    [
        (PPO(), 1 / (1 + 1e-2)),
        (PPO(adam_epsilon=1e-3), 1 / 2),
        (PPO(optimizer=Optimizer("adam", eps=3e-3)), 1 / 4),
        (ACER(), 1 / (1 + 1e-2)),
        (SAC(), 1 / (1 + 1e-5)),
        (DQN(optimizer="rmsprop"), 1e-3 / (1e-4 + 1e-8)),
        (A2C(), 1e-3 / (0.99 + 1e-8 + 1e-5) ** 0.5),
        (A2C(optimizer_epsilon=3, rmsprop_decay=0.5), 1e-3 / (0.5 + 5e-7 + 3) ** 0.5),
        (A2C(optimizer="RMSprop"), 1e-3 / (1e-4 + 1e-5)),
        (A2C(optimizer="adam", optimizer_epsilon=1e-3), 1 / 2),
        (A3C(), 1e-3 / (0.99 + 1e-8 + 0.1) ** 0.5),
        (A3C(optimizer="rmsprop"), 1e-3 / (0.99 + 1e-8 + 0.1) ** 0.5),
        (A3C(optimizer="shared-adam"), 1 / (1 + 1e-5)),
        (A3C(optimizer="momentum"), 1e-4),
    ],
)
def test_the_first_step_down_a_gradient_of_a_thousandth_worked_out_on_paper(config, moved):
    weight = torch.zeros((), requires_grad=True)
    config.make_optimizer([weight], 1.0).minimize(1e-3 * weight)
    assert weight.item() == pytest.approx(-moved, rel=2e-6)


@pytest.mark.parametrize(
    ("config", "assignments", "message"),
    [
        (PPO(), ["optimizer=adamww"], "Unknown optimizer 'adamww'. Did you mean 'adamw'"),
        (PPO(), ["optimizer=lbfgs"], "LBFGS evaluates the loss many times"),
        (PPO(), ["optimizer=3"], 'it should be a name, such as "adamw"'),
        (PPO(), ["optimizer=none"], 'it should be a name, such as "adamw"'),
        (PPO(), ["optimizer.weight_decy=0.1"], "Did you mean 'weight_decay'"),
        (PPO(), ["weight_decay=0.1"], "Did you mean 'optimizer.weight_decay'"),
        (PPO(), ["optimizer.weight_decay=-1"], "weight_decay cannot be -1"),
        (PPO(), ["optimizer.betas=0.9,1"], "betas cannot be 1"),
        (PPO(), ["optimizer.lr=0.1"], "set the algorithm's learning_rate"),
        (PPO(), ["optimizer.momentum=0.9"], "adam has no option momentum. It has betas, eps, weight_decay"),
        (PPO(), ["optimizer=sgd", "optimizer.nesterov=true"], "need a momentum"),
        (PPO(), ["optimizer=sgd", "adam_epsilon=0.1"], "adam_epsilon means nothing to the optimizer 'sgd'"),
        (PPO(), ["optimizer.eps=0.1", "adam_epsilon=0.1"], "adam_epsilon and optimizer.eps are the same"),
        (PPO(), ["optimizer=shared-adam"], "is for asynchronous workers"),
        (A3C(), ["optimizer=shared-nadam"], "workers can share the averages of adam"),
        (A2C(), ["optimizer=adam", "rmsprop_decay=0.9"], "rmsprop_decay means nothing"),
    ],
)
def test_mistakes_are_named(config, assignments, message):
    with pytest.raises(InputError, match=message):
        changed(config, *assignments)


def test_a_class_from_outside_torch_is_refused_with_the_way_to_use_it():
    class Lion(torch.optim.SGD):
        pass

    with pytest.raises(InputError, match=r"Subclass harness\.Optimizer, define `torch_optimizer"):
        PPO(optimizer=Lion)


def test_every_option_of_torchs_that_changes_a_step_can_be_given():
    about_speed = {"self", "params", "lr", "foreach", "fused", "capturable", "differentiable", "maximize"}
    kinds = [kind for kind in torch.optim.Optimizer.__subclasses__() if kind.__module__.startswith("torch.optim")]
    for kind in {*kinds, torch.optim.AdamW} - {torch.optim.LBFGS}:
        assert Optimizer(kind).defaults.keys() == inspect.signature(kind).parameters.keys() - about_speed
