import pytest
import torch
from support import run
from torch import nn

from harness import A2C, A3C, LSTM, MLP, PPO, Algorithm, AsyncQ, Evaluation
from harness.envs.known_answers import Eventful, Recall
from harness.nn.recurrence import Recurrence
from harness.rollout.columns import map_columns
from harness.rollout.transitions import Remembered

SMALL = {"network": MLP(hidden=(16,)), "gamma": 0.9, "learning_rate": 0.01}
ASYNCHRONOUS = {**SMALL, "mode": "interleaved", "optimizer": "shared-adam", "t_max": 12}
LEARNERS = {
    "ppo": PPO(**SMALL, shared_network=True, actors=2, horizon=64, minibatch=32, epochs=2),
    "a2c": A2C(**SMALL, shared_network=True, actors=2, horizon=12, optimizer="adam"),
    "a3c": A3C(**ASYNCHRONOUS, shared_network=True),
    "n-step-q": AsyncQ(**ASYNCHRONOUS, target="n-step-q", target_interval=100),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_an_lstm_recalls_the_cue_and_a_feed_forward_network_cannot(name):
    def score(lstm):
        outcome = run(LEARNERS[name].replace(lstm=lstm), Recall, 4000, evaluation=Evaluation(episodes=60))
        return outcome.history.evaluations[-1][1]

    assert score(LSTM(cells=8, span=8)) == 1
    assert score(None) < 0.7


def test_the_layer_is_torchs_and_starts_anew_where_it_is_told():
    ours, theirs, inputs = Recurrence(3, 4, span=7), nn.LSTM(3, 4), torch.randn(7, 3)
    with torch.no_grad():
        ours.from_input.load_state_dict({"weight": theirs.weight_ih_l0, "bias": theirs.bias_ih_l0 + theirs.bias_hh_l0})
        ours.from_output.weight.copy_(theirs.weight_hh_l0)
    outputs = ours.unroll(inputs, Remembered(inputs, torch.zeros(7, 8), torch.tensor([1.0, 0, 0, 0, 1, 0, 0])))
    torch.testing.assert_close(outputs, torch.cat([theirs(inputs[:4])[0], theirs(inputs[4:])[0]]))


def test_unrolling_gives_the_policy_that_acted_and_the_state_is_empty_after_each_end():
    seen = []

    class Collector(Algorithm):
        def agent(self, spaces):
            agent = A2C(lstm=LSTM(cells=4, span=4), shared_network=True).agent(spaces)
            nn.init.normal_(agent.policy_head.weight)
            return agent

        def train(self, agent, run):
            seen.extend(map_columns(torch.clone, rollout) for rollout in run.rollouts(agent.sampling(), 7, 3))

    agent = run(Collector(), Eventful, 63).agent
    for rollout in seen:
        policy, value = agent(rollout.observation)
        torch.testing.assert_close(policy.log_prob(rollout.action), rollout.log_prob)
        follows = rollout.cut[:-1] == 0
        torch.testing.assert_close(agent.value(rollout.next_observation)[:-1][follows], value[1:][follows])
        ended = (rollout.terminated + rollout.truncated).view(3, 7)[:, :-1] > 0
        is_empty = (rollout.observation.state == 0).all(-1).view(3, 7)[:, 1:]
        assert ended.any()
        assert torch.equal(is_empty, ended)
