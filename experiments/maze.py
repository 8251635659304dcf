"""Does memory help in a 3D maze that is new each time? MiniWorld stands in for the A3C paper's Labyrinth."""

from harness import LSTM, Env, Evaluation, Experiment, preset

a3c = preset("a3c-atari").replace(workers=2, t_max=20)

experiment = Experiment(
    variants={"A3C": a3c, "A3C, LSTM": a3c.replace(lstm=LSTM(cells=256, span=20))},
    envs=[Env("MiniWorld-MazeS3Fast-v0")],
    seeds=3,
    steps=2_000_000,
    evaluation=Evaluation(episodes=20),
)
