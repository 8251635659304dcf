"""The examples of docs/toolkit.md, and the same learner as a user of CleanRL would write it."""

import copy
import re
from pathlib import Path

import pytest
import torch
from support import TINY_PPO, experiment_file, run, task_of, weights

import harness
from harness import MLP, Algorithm, Evaluation, Memory
from harness.buffers import ReplayBuffer
from harness.conformance.resuming import fault_in_resuming
from harness.nn import QNetwork
from harness.registry.trial import Trial

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/toolkit.md").read_text(), re.S)
MEMORY = Memory(size=150, batch=16, warm_up=40)


class PlainTorch(Algorithm):
    decay: float = 1.0

    def agent(self, spaces):
        return QNetwork(spaces, MLP(activation="relu", init="torch"))

    def train(self, agent, run):
        optimizer, target = torch.optim.AdamW(agent.parameters(), 1e-3), copy.deepcopy(agent)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, self.decay)
        buffer = ReplayBuffer(run, MEMORY, gamma=0.99, n_step=3)
        run.keep(optimizer, scheduler, target, buffer)

        @run.compile
        def update(batch):
            with torch.no_grad():
                best = agent(batch.next_observation).argmax(-1, keepdim=True)
                y = batch.reward + batch.discount * target.q(batch.next_observation, best)
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(agent.q(batch.observation, batch.action), y).backward()
            torch.nn.utils.clip_grad_norm_(agent.parameters(), 10)
            optimizer.step()

        @run.compile
        def update_target():
            for ours, theirs in zip(target.parameters(), agent.parameters(), strict=True):
                ours.data.copy_(0.01 * theirs.data + 0.99 * ours.data)

        for rollout in run.rollouts(agent.exploring(0.1), 4):
            buffer.add(rollout)
            if buffer.ready:
                update(buffer.sample())
                update_target()
                scheduler.step()


def test_the_pages_dqn_compiles_and_learns_what_plain_torch_does(tmp_path):
    dqn = experiment_file(tmp_path, EXAMPLES[0]).load().variants["n_step=3"].replace(memory=MEMORY, optimizer="adamw")
    ours, plain = (run(one, "CartPole-v1", 200, engine="compiled") for one in (dqn, PlainTorch()))
    torch.testing.assert_close(weights(ours), weights(plain), rtol=0, atol=1e-4)
    assert ours.history.notes == []
    (note,) = plain.history.notes
    assert note.startswith("`update` ran on the eager engine")


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_torchs_optimiser_its_scheduler_and_a_deep_copy_resume(engine):
    task = task_of("CartPole-v1")
    trial = Trial(PlainTorch(decay=0.98), task.identity, 0, 200, Evaluation(episodes=1), engine)
    assert fault_in_resuming(trial, task) is None


def test_the_other_examples_run():
    names = {name: getattr(harness, name) for name in ("DQN", "PPO", "SAC", "Optimizer", "grid")}
    exec("\n".join(EXAMPLES[1:]), names := names | {"torch": torch, "__name__": __name__})
    optimizers = names["NoDecayOnBiases"](decay=0), "adam", names["NoDecayOnBiases"](decay=10)
    ppo = TINY_PPO.replace(anneal_learning_rate=False)
    undecayed, adam, decayed = (
        weights(run(ppo.replace(optimizer=one, adam_epsilon=1e-8 if one == "adam" else 1e-5), "CartPole-v1", 64))
        for one in optimizers
    )
    torch.testing.assert_close(undecayed, adam)
    assert decayed.norm() < 0.995 * adam.norm()
