"""Suites: named sets of environments, each with its field's conventions and with fixed anchors."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from harness.registry.atari_games import atari_fields
from harness.registry.errors import unknown

EnvFields = dict[str, Any]
"""The arguments of an `Env`."""


class Suite(NamedTuple):
    summary: str
    members: dict[str, EnvFields]
    conventions: dict[str, Any]
    """Fields of an `Experiment`, for one that leaves them out."""
    anchors_are_bounds: bool = False
    """Whether they are the least and the most of any return, and not the scores of agents that act at every step."""


def _anchored(id_pattern: str, anchors: Mapping[str, tuple[float, float]]) -> dict[str, EnvFields]:
    """A member's name is its id without the namespace and the version."""
    return {
        re.sub(r"-v\d$", "", name): {"source": id_pattern.format(name), "anchors": pair}
        for name, pair in anchors.items()
    }


# A uniform random policy as measured on -v5, and OpenAI Baselines' PPO at a million steps.
_PPO_PAPER = {
    "HalfCheetah": (-286, 1668.58),
    "Hopper": (17.5, 2316.16),
    "InvertedDoublePendulum": (47.5, 7102.91),
    "InvertedPendulum": (5.1, 809.43),
    "Reacher": (-42.9, -6.71),
    "Swimmer": (0.0, 111.19),
    "Walker2d": (1.6, 3424.95),
}
# A random policy and TD3, as SimbaV2 (Lee et al., 2025) normalizes.
_LOCOMOTION = {
    "HalfCheetah": (-289.415, 10574),
    "Hopper": (18.791, 3226),
    "Walker2d": (2.791, 3946),
    "Ant": (-70.288, 3942),
    "Humanoid": (120.423, 5165),
}
# A uniform random policy as measured, and Gymnasium's `reward_threshold`. Pendulum has none, and takes RL Zoo's SAC.
_DISCRETE_CONTROL = {"CartPole-v1": (22, 475), "Acrobot-v1": (-497, -100), "MountainCar-v0": (-200, -110)}
_CONTINUOUS_CONTROL = {"MountainCarContinuous-v0": (-33.3, 90), "Pendulum-v1": (-1213, -157)}
# A uniform random policy as measured, and gymnax's PPO. That lacks Seaquest, which takes the others' geometric mean.
_MINATAR = {
    "Asterix": (0.5, 15),
    "Breakout": (0.5, 28),
    "Freeway": (0.2, 58),
    "Seaquest": (0.1, 42),
    "SpaceInvaders": (2.8, 131),
}
# The two sets of SimBa (Lee et al., 2025).
_DMC = """acrobot-swingup cartpole-balance cartpole-balance_sparse cartpole-swingup cartpole-swingup_sparse cheetah-run
    finger-spin finger-turn_easy finger-turn_hard fish-swim hopper-hop hopper-stand pendulum-swingup quadruped-run
    quadruped-walk reacher-easy reacher-hard walker-run walker-stand walker-walk"""
_DMC_HARD = "dog-run dog-stand dog-trot dog-walk humanoid-run humanoid-stand humanoid-walk"
_ATARI_5 = "BattleZone DoubleDunk NameThisGame Phoenix Qbert"
_ATARI_100K = """Alien Amidar Assault Asterix BankHeist BattleZone Boxing Breakout ChopperCommand CrazyClimber
    DemonAttack Freeway Frostbite Gopher Hero Jamesbond Kangaroo Krull KungFuMaster MsPacman Pong PrivateEye Qbert
    RoadRunner Seaquest UpNDown"""


def flattened(env: Any) -> Any:
    """Returns the environment with its `Dict` as one vector. This function's name is in the keys of trials."""
    from gymnasium.wrappers import FlattenObservation

    return FlattenObservation(env)


def _dmc(summary: str, tasks: str) -> Suite:
    fields = {"wrapper": flattened, "action_repeat": 2, "anchors": (0, 1000)}
    members = {task: {"source": f"dm_control/{task}-v0", "name": task, **fields} for task in tasks.split()}
    conventions = {"steps": 500_000, "score": "evaluation"}
    return Suite(f"{summary} A step is 2 of the simulator's.", members, conventions, anchors_are_bounds=True)


def _atari(games: str) -> dict[str, EnvFields]:
    return {game: atari_fields(game) for game in games.split()}


SUITES = {
    "classic-control": Suite(
        "Gymnasium's five classic control tasks.",
        _anchored("{}", _DISCRETE_CONTROL) | _anchored("{}", _CONTINUOUS_CONTROL),
        {"steps": 500_000},
    ),
    "classic-discrete": Suite(
        "The three of those with discrete actions.", _anchored("{}", _DISCRETE_CONTROL), {"steps": 500_000}
    ),
    "mujoco": Suite(
        "HalfCheetah, Hopper, Walker2d, Ant and Humanoid.",
        _anchored("{}-v5", _LOCOMOTION),
        {"steps": 1_000_000, "score": "evaluation"},
    ),
    "mujoco-ppo": Suite("The PPO paper's seven MuJoCo tasks.", _anchored("{}-v5", _PPO_PAPER), {"steps": 1_000_000}),
    "dmc": _dmc("DeepMind Control's 20 easy and medium tasks.", _DMC),
    "dmc-hard": _dmc("Its seven tasks of the dog and the humanoid.", _DMC_HARD),
    "minatar": Suite("MinAtar's five games.", _anchored("MinAtar/{}-v0", _MINATAR), {"steps": 5_000_000}),
    "atari-5": Suite("The five Atari games that best predict all 57.", _atari(_ATARI_5), {"steps": 10_000_000}),
    "atari-100k": Suite(
        "The 26 Atari games of the benchmark for data efficiency.",
        _atari(_ATARI_100K),
        {"steps": 100_000, "score": "evaluation", "evaluation": {"episodes": 100, "max_episode_steps": 27_000}},
    ),
}


def suite_of(name: object) -> Suite | None:
    """Returns the suite that "minatar" names, or with one member that of "minatar/Breakout". An id gives None."""
    head, slash, member = name.partition("/") if isinstance(name, str) else ("", "", "")
    if not (suite := SUITES.get(head)) or not slash:
        return suite
    if member in suite.members:
        return suite._replace(members={member: suite.members[member]})
    if re.search(r"-v\d+$", member) and re.sub(r"-v\d+$", "", member) not in suite.members:
        return None  # of a namespace that the user has registered
    raise unknown(f"member of {head}", member, suite.members)


def changed_member(name: object, changes: EnvFields) -> EnvFields | None:
    """Returns the member that "dmc/cheetah-run" names, with these changes. Any other name gives None."""
    head, _, member = name.partition("/") if isinstance(name, str) else ("", "", "")
    if not (suite := SUITES.get(head)) or member not in suite.members:
        return None
    own: EnvFields = {"options": {}, "wrapper": None, "action_repeat": 1, **suite.members[member]}
    fields = own | changes
    if isinstance(fields["options"], Mapping):
        fields["options"] = {**own["options"], **fields["options"]}
    deciding_anchors = ["options", "wrapper", *["action_repeat"] * (not suite.anchors_are_bounds)]
    if any(fields[field] != own[field] for field in deciding_anchors):
        fields["anchors"] = changes.get("anchors")
    return fields


def conventions_of(names: Iterable[object]) -> dict[str, Any]:
    """Returns the conventions that they all share. There are none if any name is not a suite's."""
    first, *others = [suite.conventions if (suite := suite_of(name)) else {} for name in names] or [{}]
    return {field: value for field, value in first.items() if all(one.get(field) == value for one in others)}


def are_small_images(names: Iterable[str]) -> bool:
    """Says whether they all name MinAtar's games."""
    return all(name.partition("/")[0].lower() == "minatar" for name in names)
