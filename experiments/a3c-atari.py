"""How do the asynchronous methods compare with DQN on 57 Atari games? After the A3C paper's Table 1.

The paper's games start from human play and these from no-ops, so its percentages are not on this scale.
"""

from harness import ATARI_GAMES, LSTM, Evaluation, Experiment, atari, preset

dqn = preset("dqn-atari")
a3c = preset("a3c-atari").replace(network=dqn.network.replace(init="orthogonal"))  # Table 1's is the 2015 network
value_based = {
    "network": dqn.network,
    "workers": a3c.workers,
    "reward_clip": 1,
    "target_interval": 10_000,
    "exploration.share": 0.02,
}

experiment = Experiment(
    variants={
        "A3C": a3c,
        "A3C, LSTM": a3c.replace(lstm=LSTM(cells=256)),
        "1-step Q": preset("async-q").replace(value_based),
        "1-step Sarsa": preset("async-sarsa").replace(value_based),
        "n-step Q": preset("async-n-step-q").replace(value_based),
        "DQN": dqn,
    },
    envs=[atari(game) for game in ATARI_GAMES],
    seeds=1,
    steps=50_000_000,
    score="evaluation",
    evaluation=Evaluation(episodes=10, every=1_000_000),
)
