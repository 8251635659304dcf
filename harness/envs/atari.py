"""Atari games with the preprocessing of Mnih et al. (2015), in the form of OpenAI's Baselines."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from harness.registry.errors import unknown
from harness.registry.experiment import Env

Pixels = NDArray[np.uint8]
_SIDE, _STACK, _REPEAT, _MOST_NO_OPS = 84, 4, 4, 30

ATARI_GAMES = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "Asteroids": (719.1, 47388.7),
    "Atlantis": (12850.0, 29028.1),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "BeamRider": (363.9, 16926.5),
    "Berzerk": (123.7, 2630.4),
    "Bowling": (23.1, 160.7),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "Centipede": (2090.9, 12017.0),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "Defender": (2874.5, 18688.9),
    "DemonAttack": (152.1, 1971.0),
    "DoubleDunk": (-18.6, -16.4),
    "Enduro": (0.0, 860.5),
    "FishingDerby": (-91.7, -38.7),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Gravitar": (173.0, 3351.4),
    "Hero": (1027.0, 30826.4),
    "IceHockey": (-11.2, 0.9),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MontezumaRevenge": (0.0, 4753.3),
    "MsPacman": (307.3, 6951.6),
    "NameThisGame": (2292.3, 8049.0),
    "Phoenix": (761.4, 7242.6),
    "Pitfall": (-229.4, 6463.7),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "Riverraid": (1338.5, 17118.0),
    "RoadRunner": (11.5, 7845.0),
    "Robotank": (2.2, 11.9),
    "Seaquest": (68.4, 42054.7),
    "Skiing": (-17098.1, -4336.9),
    "Solaris": (1236.3, 12326.7),
    "SpaceInvaders": (148.0, 1668.7),
    "StarGunner": (664.0, 10250.0),
    "Surround": (-10.0, 6.5),
    "Tennis": (-23.8, -8.3),
    "TimePilot": (3568.0, 5229.2),
    "Tutankham": (11.4, 167.6),
    "UpNDown": (533.4, 11693.2),
    "Venture": (0.0, 1187.5),
    "VideoPinball": (16256.9, 17667.9),
    "WizardOfWor": (563.5, 4756.5),
    "YarsRevenge": (3092.9, 54576.9),
    "Zaxxon": (32.5, 9173.3),
}
"""The 57 games, each with a random policy's and a human tester's mean score.

Both are with up to 30 no-ops at the start, as in DeepMind's DQN Zoo.
"""


def atari(game: str) -> Env:
    """A game as the papers play it, without sticky actions, and scored so that the human tester is 1."""
    if game not in ATARI_GAMES:
        raise unknown("game", game, ATARI_GAMES)
    return Env(f"ALE/{game}-v5", name=game, options={"repeat_action_probability": 0.0}, anchors=ATARI_GAMES[game])


class Preprocessed(gym.Wrapper[Pixels, Any, Any, Any]):
    """Repeats each action four times, and shows the last four screens, grey and 84 by 84.

    An episode is a whole game, with its raw score. `info["life_lost"]` tells the learner to end its return there.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        from harness.envs.atari_screens import Screens  # which loads numba

        super().__init__(env)
        game: Any = env.unwrapped
        self.observation_space = gym.spaces.Box(0, 255, (_STACK, _SIDE, _SIDE), np.uint8)
        self._ale = game.ale
        self._screens = Screens(*self._ale.getScreenDims(), side=_SIDE)
        self._serves = game.get_action_meanings()[1] == "FIRE"

    @property
    def saved_emulator(self) -> bytes:
        """With the generator of sticky actions, which runs on from game to game."""
        return bytes(self._ale.cloneState(include_rng=True).serialize())

    @saved_emulator.setter
    def saved_emulator(self, state: bytes) -> None:
        self._ale.restoreState(type(self._ale.cloneState())(state))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Pixels, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, _MOST_NO_OPS + 1)):
            self.env.step(0)
        self._play(int(self._serves))
        self._stack = np.stack([self._screens.frame()] * _STACK)
        return self._stack, {}

    def step(self, action: Any) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        lives = self._ale.lives()
        reward, terminated, truncated, info = self._play(action)
        # Some games show no lives for a few frames before they end.
        life_lost = 0 < self._ale.lives() < lives and not (terminated or truncated)
        if life_lost and self._serves:  # or a policy that never presses FIRE would wait for ever
            more, terminated, truncated, info = self._play(1)
            reward += more
        self._stack = np.concatenate([self._stack[1:], self._screens.frame()[None]])
        return self._stack, reward, terminated, truncated, info | {"life_lost": life_lost}

    def _play(self, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        total = 0.0
        for frame in range(_REPEAT):
            _, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                for which in range(2):
                    self._screens.read(self._ale, which)
                break
            if frame >= _REPEAT - 2:
                self._screens.read(self._ale, frame % 2)
        return total, terminated, truncated, info
