from .algorithms.ppo import PPO as PPO
from .algorithms.presets import preset as preset
from .engine.actor import Rollout as Rollout
from .engine.algorithm import Agent as Agent, Algorithm as Algorithm
from .engine.batches import minibatches as minibatches
from .engine.behaviour import Behaviour as Behaviour, Bounds as Bounds
from .engine.optimizers import Adam as Adam
from .engine.run import Run as Run
from .parts.actor_critic import ActorCritic as ActorCritic
from .parts.networks import MLP as MLP
from .parts.objectives import (
    AdaptiveKL as AdaptiveKL,
    Clip as Clip,
    ClipAndKL as ClipAndKL,
    FixedKL as FixedKL,
    LogClip as LogClip,
    LogProbability as LogProbability,
    NoClip as NoClip,
    Objective as Objective,
)
from .parts.returns import (
    GAE as GAE,
    Advantage as Advantage,
    FiniteHorizon as FiniteHorizon,
    discounted_sums as discounted_sums,
)
from .registry.config import Config as Config
from .registry.errors import InputError as InputError
from .registry.experiment import Env as Env, Evaluation as Evaluation, Experiment as Experiment
from .registry.variants import factorial as factorial, grid as grid, leave_one_out as leave_one_out
