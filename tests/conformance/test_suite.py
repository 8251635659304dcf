"""The suite finds the faults that it is there for."""

import itertools
import re
from pathlib import Path

import pytest
from quick import quick
from support import experiment_file

from harness import PPO, ActorCritic, Bounds, Clip, Conformance, Objective, Policy
from harness.nn.distributions import mapped

CONFIG, STEPS = quick("ppo")


class Backwards(Objective):
    def __call__(self, step):
        return -Clip()(step)


class Unseeded(Objective):
    def __call__(self, step, calls=itertools.count()):  # noqa: B008 (the fault)
        return step.ratio * step.advantage + 1e-3 * next(calls) * step.kl


class Branching(Objective):
    def __call__(self, step):
        return Clip()(step) if step.ratio.mean() > 0 else step.ratio


class NeverEnds(PPO):
    def prepare(self, agent, rollout, scaler):
        return super().prepare(agent, rollout._replace(terminated=0 * rollout.terminated), scaler)


class Misreporting(ActorCritic):
    """It acts by its own policy, and learns as if by a colder one."""

    def policy(self, observation):
        return mapped(lambda part: 1.1 * part, super().policy(observation))

    def act(self, observation, noise):
        policy = super().policy(observation)
        return (action := policy.sample(noise)), policy.log_prob(action)

    def sampling(self):
        return Policy(self.act, bounds=Bounds())


class ActsOtherwise(PPO):
    def agent(self, spaces):
        return Misreporting(spaces, self.network)


class Unread(PPO):
    forgotten: float = 0.3


def test_the_manuals_example_passes(tmp_path):
    docs, names = Path(__file__).parents[2] / "docs", {"Conformance": Conformance}
    source = re.findall(r"```python\n(.*?)```", (docs / "writing-algorithms.md").read_text(), re.S)[0]
    names["PolicyGradient"] = type(experiment_file(tmp_path, source).load().variants["mine"])
    suite = eval(
        re.search(r"`(Conformance\(PolicyGradient.*)\.run\(\)`", (docs / "conformance.md").read_text())[1], names
    )
    suite.run()


@pytest.mark.parametrize(
    ("config", "check", "fault"),
    [
        (CONFIG.replace(objective=Backwards()), "best_action", "greedy return"),
        (CONFIG.replace(objective=Backwards()), "delayed_reward", "greedy return"),
        (CONFIG.replace(bootstrap_time_limits=False), "time_limits", "1.000 and not 0.8"),
        (NeverEnds(**dict(CONFIG)), "time_limits", "1.000 and not 0.8"),
        (CONFIG.replace(objective=Unseeded()), "same_seed", "one seed gave two results"),
        (CONFIG.replace(objective=Branching()), "compiled_equals_eager", "ran on the eager engine"),
        (ActsOtherwise(**dict(CONFIG)), "log_probabilities", "from that of `agent.policy`"),
        (Unread(**dict(CONFIG)), "switches", "^switches: forgotten changes nothing.$"),
    ],
)
def test_a_fault_is_found(config, check, fault):
    with pytest.raises(AssertionError, match=fault):
        Conformance(config, learning_steps=STEPS).run(check)
