"""Short runs of each preset against recorded ones. If the results move, stored trials must stop being reused."""

import json
from pathlib import Path

import pytest
import torch
from quick import quick
from support import run, task_of, weights

from harness import Evaluation
from harness.algorithms.presets import PRESETS
from harness.registry.config import describe
from harness.registry.fingerprint import digest
from harness.registry.trial import Trial
from harness.store.records import NUMERICS_VERSION

GOLDEN = Path(__file__).with_name("golden.json")
CONTINUOUS = ("ddpg", "td3", "sac", "not-sac", "vppo", "ppo-paper", "a2c-trust-region", "droq")


def signature(config, env, steps):
    """Returns sums and not a hash, since another CPU rounds differently."""
    outcome = run(config, env, steps, evaluation=Evaluation(episodes=1, max_episode_steps=10))
    final = weights(outcome).double()
    sums = final.abs().sum(), (final * torch.arange(len(final)).sin()).sum(), outcome.history.episodes()[:, 1].sum()
    return [round(float(one), 5) for one in sums]


@pytest.mark.parametrize("name", [name for name in PRESETS if not name.endswith("-atari")])
def test_results_change_only_with_a_revision(name, request):
    config, golden = quick(name)[0], json.loads(GOLDEN.read_text())
    env = "Pendulum-v1" if name in CONTINUOUS or "discrete" not in config.supports else "CartPole-v1"
    steps = 1500 if name == "cem" or name.startswith("reinforce") else 130
    steps += 200 * (name in ("vppo", "not-sac"))  # which make no update until an episode of Pendulum has ended
    revisions = Trial(config, task_of(env).identity, 0, steps, Evaluation(), "eager").identity["code"]
    now = {
        "revisions": revisions,
        "config": digest(describe(config, for_key=True)),
        "numerics": NUMERICS_VERSION,
        "sums": signature(config, env, steps),
    }
    entry = checked_entry(name, golden.get(name, {}), now, update=request.config.option.update_golden)
    if entry != golden.get(name):
        rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in (golden | {name: entry}).items())
        GOLDEN.write_text("{\n" + ",\n".join(rows) + "\n}\n")


def checked_entry(name, recorded, now, *, update):
    """Returns what the file should hold for a preset, or fails if its results have moved without a reason."""
    if all(recorded.get(field) == now[field] for field in ("revisions", "config")):
        if now["sums"] == pytest.approx(recorded["sums"], rel=1e-5, abs=2e-3):
            # Left at an old version, the entry would excuse the next change too.
            return recorded | {"numerics": now["numerics"]} if update else recorded
        assert now["numerics"] > recorded["numerics"], (
            f"The results of {name} have changed from {recorded['sums']} to {now['sums']}. If only rounding or the "
            f"order of draws has, raise NUMERICS_VERSION; otherwise the `revision` of one of {now['revisions']}."
        )
    assert update, (
        f"{name} has a new revision, new hyperparameters, or other results under a new version of the numerics. "
        f"If that is meant, record them: pytest {__file__} --update-golden"
    )
    return now


def test_changed_sums_are_recorded_only_under_a_new_version_of_the_numerics():
    recorded = {"revisions": ["PPO 0"], "config": "abc", "numerics": 1, "sums": [1.0]}
    same, changed = recorded | {"numerics": 2}, recorded | {"numerics": 2, "sums": [2.0]}
    assert [checked_entry("ppo", recorded, same, update=update) for update in (False, True)] == [recorded, same]
    assert checked_entry("ppo", recorded, changed, update=True) == changed
    with pytest.raises(AssertionError, match="--update-golden"):
        checked_entry("ppo", recorded, changed, update=False)
    with pytest.raises(AssertionError, match="raise NUMERICS_VERSION"):
        checked_entry("ppo", same, changed, update=True)
