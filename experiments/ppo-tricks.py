"""Which of PPO's nine implementation tricks (Engstrom et al., 2020) matter?"""

from harness import PPO, Experiment, leave_one_out

experiment = Experiment(
    variants=leave_one_out(
        PPO(value_clip=0.2),
        {
            "value clipping": {"value_clip": None},
            "reward scaling": {"scale_rewards": False},
            "orthogonal init": {"network.init": "torch"},
            "annealing": {"anneal_learning_rate": False},
            "reward clipping": {"reward_clip": None},
            "observation normalisation": {"normalize_observations": False},
            "observation clipping": {"observation_clip": None},
            "tanh": {"network.activation": "relu"},
            "gradient clipping": {"max_grad_norm": None},
        },
    ),
    envs=["Hopper-v5", "HalfCheetah-v5"],
    seeds=5,
    steps=300_000,
)
