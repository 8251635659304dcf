from .objectives import (
    AdaptiveKL as AdaptiveKL,
    Clip as Clip,
    ClipAndKL as ClipAndKL,
    FixedKL as FixedKL,
    LogClip as LogClip,
    LogProbability as LogProbability,
    NoClip as NoClip,
    Objective as Objective,
    Step as Step,
)
from .returns import (
    GAE as GAE,
    Advantage as Advantage,
    FiniteHorizon as FiniteHorizon,
    clipped as clipped,
    discounted_sums as discounted_sums,
    explained_variance as explained_variance,
    later as later,
    n_step_returns as n_step_returns,
    next_values as next_values,
    standardized as standardized,
    steps_since_start as steps_since_start,
)
from .reward_scaler import RewardScaler as RewardScaler
from .trust_region import TrustRegion as TrustRegion
from .value_losses import (
    Alignment as Alignment,
    Loss as Loss,
    measure_overestimation as measure_overestimation,
    penalty as penalty,
    quantile_huber as quantile_huber,
)
