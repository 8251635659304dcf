"""Which of PPO, A2C and ACER wins the most Atari games? The PPO paper's Table 2."""

from harness import ATARI_GAMES, Evaluation, Experiment, atari, preset

LATER_GAMES = {"Berzerk", "Defender", "Hero", "Phoenix", "Skiing", "Solaris", "Surround", "YarsRevenge"}

experiment = Experiment(
    variants={"PPO": preset("ppo-atari"), "A2C": preset("a2c-atari"), "ACER": preset("acer-atari")},
    envs=[atari(game) for game in ATARI_GAMES if game not in LATER_GAMES],
    seeds=3,
    steps=10_000_000,
    evaluation=Evaluation(episodes=5),
    count_wins=True,
)
