"""The presets: built-in algorithms by name."""

from typing import Any, NamedTuple

from harness import Config
from harness.algorithms.a2c import A2C
from harness.algorithms.a3c import A3C
from harness.algorithms.acer import ACER
from harness.algorithms.async_q import AsyncQ
from harness.algorithms.cem import CEM
from harness.algorithms.crossq import CrossQ
from harness.algorithms.distributional import Atoms, DistributionalDQN, Quantiles
from harness.algorithms.dqn import DQN, Dueling
from harness.algorithms.ppo import PPO
from harness.algorithms.pqn import PQN
from harness.algorithms.rainbow import Rainbow
from harness.algorithms.reinforce import Baseline, Reinforce
from harness.algorithms.sac import SAC
from harness.algorithms.sac_parts import DoubleQ, Exploration, Smoothing, TargetNetwork
from harness.algorithms.simba import SimBa
from harness.algorithms.tqc import TQC
from harness.algorithms.trpo import TRPO
from harness.algorithms.vpg import AdaptiveVPG
from harness.algorithms.vppo import VPPO
from harness.buffers import Memory, Priorities
from harness.losses import Alignment, Clip, TrustRegion
from harness.nn import CNN, LSTM, MLP, Optimizer


class Preset(NamedTuple):
    config: Config
    summary: str


_DDPG = SAC(
    stochastic=False,
    entropy=None,
    exploration=Exploration(),
    target=TargetNetwork(policy=True),
    double_q=None,
    learning_rate=1e-3,
)
# The two from the post state every hyperparameter, so that no change of a default can move them.
_NOT_SAC_POST = SAC(
    entropy=None,
    target=None,
    exploration=Exploration(std=0.5, before_tanh=True, epsilon=0.1),
    double_q=None,
    smoothing=None,
    policy_delay=1,
    stochastic=True,
    alignment=Alignment(weight=0.1, bootstrap=False),
    loss="huber",
    saturation_weight=None,
    memory=Memory(size=100_000, batch=64, warm_up=1000),
    uniform_warm_up=False,
    network=MLP(hidden=(512,), activation="relu", init="he"),
    action_embedding=64,
    gamma=0.95,
    learning_rate=1e-4,
    max_grad_norm=10,
)
_VPPO_POST = VPPO(
    clip=0.1,
    advantage_from="current",
    importance_weight="target",
    alignment=Alignment(weight=0.1, bootstrap=False),
    loss="squared",
    joint_ratio=False,
    stop_gradients=True,
    probability_floor=1e-6,
    epsilon=0.1,
    random_std=1.0,
    squash=True,
    least_std=1e-10,
    memory=Memory(size=100_000, batch=64, warm_up=1000),
    network=MLP(hidden=(64, 64), activation="relu", init="he"),
    shared_network=False,
    policy_layers=(),
    value_layers=(64,),
    gamma=0.95,
    learning_rate=2e-4,
    max_grad_norm=10,
)
_RELU = MLP(activation="relu", init="torch")
_DROQ = SAC(
    network=_RELU,
    critic_network=_RELU.replace(dropout=0.01, layer_norm=True),
    double_q=DoubleQ(for_policy="mean"),
    target=TargetNetwork(delayed=False),
    gradient_steps=10,
    policy_delay=10,
    memory=Memory(batch=128),
)
_ATARI: dict[str, Any] = {"network": CNN(), "scale_rewards": False, "reward_clip": 1, "entropy_weight": 0.01}
_NATURE = CNN(convolutions=((32, 8, 4), (64, 4, 2), (64, 3, 1)), hidden=(512,))
_ATARI_REPLAY: dict[str, Any] = {
    "network": _NATURE.replace(init="torch"),
    "memory": Memory(size=1_000_000, batch=32, warm_up=50_000),
    "update_interval": 4,
    "target_interval": 10_000,
    "reward_clip": 1,
    "epsilon": 0.01,
    "epsilon_share": 0.1,
    "anneal_learning_rate": False,
}
_ATARI_ATOMS = Atoms(count=51, low=-10, high=10)

PRESETS = {
    "reinforce": Preset(Reinforce(), "The Monte Carlo policy gradient, with reward-to-go."),
    "reinforce-baseline": Preset(Reinforce(baseline=Baseline()), "REINFORCE with a learned V(s) as its baseline."),
    "q-actor-critic": Preset(A2C(signal="q"), "The policy gradient weighted by a learned Q(s, a)."),
    "advantage-actor-critic": Preset(A2C(signal="q-minus-v"), "The same, weighted by Q(s, a) - V(s)."),
    "td-actor-critic": Preset(
        A2C(signal="td-v", actors=1, horizon=1, entropy_weight=0.05),
        "Weighted by the TD error, with an update at every step.",
    ),
    "a2c": Preset(A2C(), "Advantage actor-critic: 5-step returns from 8 actors."),
    "a2c-trust-region": Preset(A2C(trust_region=TrustRegion()), "A2C with ACER's trust region."),
    "acer": Preset(ACER(), "Actor-critic with experience replay."),
    "trpo": Preset(TRPO(), "Trust region policy optimization."),
    "vpg-adaptive": Preset(AdaptiveVPG(), "One gradient step a batch, of a size adapted to the KL divergence."),
    "cem": Preset(CEM(), "The cross-entropy method."),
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
    "vppo": Preset(VPPO(), "V-PPO, an off-policy PPO, with the hyperparameters that measured best."),
    "vppo-post": Preset(_VPPO_POST, "V-PPO as its author's post gives it."),
    "dqn": Preset(DQN(), "Deep Q-network."),
    "double-dqn": Preset(DQN(double=True), "DQN whose target network only values the action that the other picks."),
    "dueling-dqn": Preset(DQN(dueling=Dueling()), "DQN with streams for the state's value and the advantages."),
    "prioritized-dqn": Preset(DQN(priorities=Priorities()), "DQN that replays large errors more often."),
    "not-dqn": Preset(
        DQN(target_interval=None, alignment=Alignment(), dueling=Dueling(value_share=0.5)),
        "DQN with no target network, held to the returns that followed.",
    ),
    "c51": Preset(DistributionalDQN(learning_rate=1e-3), "DQN that learns the return's distribution, on fixed atoms."),
    "qr-dqn": Preset(
        DistributionalDQN(distribution=Quantiles(), learning_rate=1e-3, max_grad_norm=None),
        "DQN that learns the return's quantiles.",
    ),
    "rainbow": Preset(Rainbow(learning_rate=1e-3), "DQN with six improvements, each a switch."),
    "pqn": Preset(PQN(), "Q(λ) on parallel environments, with LayerNorm and no replay or target network."),
    "a3c": Preset(A3C(), "Asynchronous advantage actor-critic."),
    "a3c-lstm": Preset(A3C(lstm=LSTM(), shared_network=True), "A3C with an LSTM."),
    "async-q": Preset(AsyncQ(), "Asynchronous one-step Q-learning."),
    "async-sarsa": Preset(AsyncQ(target="sarsa"), "Asynchronous one-step Sarsa."),
    "async-n-step-q": Preset(AsyncQ(target="n-step-q"), "Asynchronous n-step Q-learning."),
    "gorila": Preset(
        AsyncQ(memory=Memory(size=10_000, batch=64)), "Asynchronous DQN, with a replay buffer in each worker."
    ),
    "ddpg": Preset(_DDPG, "Deep deterministic policy gradient."),
    "td3": Preset(
        _DDPG.replace(double_q=DoubleQ(for_policy=False), smoothing=Smoothing(), policy_delay=2),
        "Twin delayed DDPG.",
    ),
    "sac": Preset(SAC(), "Soft actor-critic, with a tuned entropy weight."),
    "not-sac": Preset(
        _NOT_SAC_POST.replace(
            loss="squared", alignment=Alignment(bootstrap=True), saturation_weight=0.1, learning_rate=1e-3
        ),
        "SAC with no target network or entropy, with the hyperparameters that measured best.",
    ),
    "not-sac-post": Preset(_NOT_SAC_POST, "NoT-SAC as its author's post gives it."),
    "tqc": Preset(TQC(), "SAC with truncated quantile critics."),
    "tqc-paper": Preset(
        TQC(critics=5, critic_network=_RELU.replace(hidden=(512, 512, 512))), "TQC with its paper's five large critics."
    ),
    "crossq": Preset(CrossQ(), "SAC with batch renormalisation in place of target networks."),
    "crossq-paper": Preset(
        CrossQ(critic_network=CrossQ().network.replace(hidden=(2048, 2048)), memory=Memory(warm_up=5000)),
        "CrossQ with its paper's critics of 2048 units.",
    ),
    "droq": Preset(_DROQ, "SAC with dropout and LayerNorm in small critics, and 10 updates of them a step."),
    "droq-paper": Preset(
        _DROQ.replace(
            {"network.hidden": (256, 256), "critic_network.hidden": (256, 256)},
            gradient_steps=20,
            policy_delay=20,
            memory=Memory(warm_up=5000),
        ),
        "DroQ with its paper's 256 units and 20 updates a step.",
    ),
    "simba": Preset(SimBa(), "SAC with residual networks, standardised observations and weight decay."),
    "simba-paper": Preset(
        SimBa(gradient_steps=2, learning_rate=1e-4, memory=Memory(warm_up=5000)).replace(
            {"network.hidden": (128,), "critic_network.hidden": (512,)}
        ),
        "SimBa with its paper's critics of 512 units, and 2 updates a step.",
    ),
    "ppo-atari": Preset(
        PPO(
            **_ATARI,
            shared_network=True,
            objective=Clip(epsilon=0.1),
            anneal_clip=True,
            actors=8,
            horizon=128,
            epochs=3,
            minibatch=256,
            learning_rate=2.5e-4,
            value_weight=1,
        ),
        "PPO for images, as in its paper's Table 5.",
    ),
    "a2c-atari": Preset(A2C(**_ATARI, shared_network=True, actors=16, value_weight=0.25), "A2C for images."),
    "acer-atari": Preset(ACER(**_ATARI, actors=16, warm_up=10_000), "ACER for images."),
    "a3c-atari": Preset(A3C(**_ATARI, shared_network=True, workers=16), "A3C for images, with its paper's 16 workers."),
    "dqn-atari": Preset(
        DQN(**_ATARI_REPLAY, loss="huber", learning_rate=1e-4), "DQN for images, with the network of its 2015 paper."
    ),
    "c51-atari": Preset(
        DistributionalDQN(**_ATARI_REPLAY, distribution=_ATARI_ATOMS, optimizer=Optimizer("adam", eps=0.01 / 32)),
        "C51 for images, at its paper's sizes.",
    ),
    "qr-dqn-atari": Preset(
        DistributionalDQN(
            **_ATARI_REPLAY,
            distribution=Quantiles(count=200),
            optimizer=Optimizer("adam", eps=0.01 / 32),
            learning_rate=5e-5,
            max_grad_norm=None,
        ),
        "QR-DQN for images, at its paper's sizes.",
    ),
    "rainbow-atari": Preset(
        Rainbow(
            **_ATARI_REPLAY, distribution=_ATARI_ATOMS, optimizer=Optimizer("adam", eps=1.5e-4), learning_rate=6.25e-5
        ).replace({"memory.warm_up": 20_000, "target_interval": 8000}),
        "Rainbow for images, at its paper's sizes.",
    ),
    "pqn-atari": Preset(
        PQN(
            network=_NATURE.replace(init="he", layer_norm=True),
            actors=128,
            horizon=32,
            epochs=2,
            epsilon=0.001,
            epsilon_share=0.1,
            reward_clip=1,
            anneal_learning_rate=False,
        ),
        "PQN for images, at its paper's sizes.",
    ),
}
