"""What do double Q-learning, dueling streams and priorities add to DQN, and can it do without its target network?"""

from harness import DQN, Alignment, Dueling, Evaluation, Experiment, Priorities, preset

experiment = Experiment(
    variants={
        "DQN": preset("dqn"),
        "double": preset("double-dqn"),
        "dueling": preset("dueling-dqn"),
        "prioritized": preset("prioritized-dqn"),
        "all three": DQN(double=True, dueling=Dueling(), priorities=Priorities()),
        "no target": DQN(target_interval=None),
        "no target + alignment": DQN(target_interval=None, alignment=Alignment()),
        "NoT-DQN": preset("not-dqn"),
    },
    envs=["CartPole-v1", "Acrobot-v1"],
    seeds=10,
    steps=200_000,
    score="evaluation",
    evaluation=Evaluation(every=10_000),
)
