from .batches import minibatches as minibatches
from .prioritized import Priorities as Priorities, PrioritizedReplayBuffer as PrioritizedReplayBuffer
from .replay import Memory as Memory, ReplayBuffer as ReplayBuffer, Transitions as Transitions
from .sequences import SequenceBuffer as SequenceBuffer
