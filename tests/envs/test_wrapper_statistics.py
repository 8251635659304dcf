"""Gymnasium's NormalizeObservation learns as training goes, and evaluation and play must see what it learned."""

import gymnasium as gym
import numpy as np
import pytest
from studies import runs, write
from support import TINY_PPO

from harness import A2C, A3C, Env, Evaluation, load_policy, load_results
from harness.envs.task import resolve
from harness.executor.jobs.anchors import AnchorJob
from harness.registry.trial import Trial
from harness.training.trial import train


class Counting(gym.Env):
    """It shows 0 to 9 and starts again, so the mean is 4.5 and the variance 8.25."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.full(1, self.t, np.float32), 0.0, self.t == 9, False, {}


class PaysWhatItShows(gym.Wrapper):
    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, float(observation[0]), *rest


NORMALIZED = Env(Counting, wrapper=lambda env: PaysWhatItShows(gym.wrappers.NormalizeObservation(env)))
RIGHT = sum((t - 4.5) / 8.25**0.5 for t in range(1, 10))


@pytest.mark.parametrize(
    "algorithm", [TINY_PPO, A2C(actors=2, horizon=50, processes=True), A3C(t_max=50)], ids=["one", "actors", "workers"]
)
def test_evaluation_has_the_statistics_of_training_frozen(algorithm):
    task = resolve(NORMALIZED)
    outcome = train(Trial(algorithm, task.identity, 0, 900, Evaluation(episodes=2), "eager"), task)
    assert outcome.history.evaluations[-1][1] == pytest.approx(RIGHT, abs=0.15)


def test_such_trials_have_new_keys_and_their_anchors_do_not():
    task = resolve(Env("CartPole-v1", wrapper=gym.wrappers.NormalizeObservation))
    anchor = AnchorJob(task, "").key
    del task.identity["wrapper statistics"]
    assert AnchorJob(task, "").key == anchor


def test_what_goes_wrong_in_environments_reaches_the_record_and_the_report(harness):
    write("""
import gymnasium as gym, numpy as np

class Unbounded(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(np.float32([-3.4e38, 2]), np.float32([3.4e38, 4]))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), action[1:] - action[:1] ** 2, True, False, {}

def coarse(env):
    env.unwrapped.model.opt.timestep = 0.1
    return env

normalized = Env("Pendulum-v1", wrapper=gym.wrappers.NormalizeObservation, anchors=(-2000, 0))
unstable = Env("HalfCheetah-v5", wrapper=coarse, options={"max_episode_steps": 64}, anchors=(0, 1000))
experiment = study([normalized, Unbounded, unstable], a=TINY)
""")
    assert harness("run", "study.py", "--no-mlflow").returncode == 0
    frames, policy = load_results("study"), load_policy("study", experiment="study.py")
    assert frames.anchors["random"][1] == pytest.approx(3 - 1, abs=0.2)
    assert any("MuJoCo found HalfCheetah-v5 unstable" in note for note in frames.notes)
    assert policy.evaluate() == pytest.approx(runs()["eval_score"][0], rel=1e-12)
    env = policy.make_env()
    assert (round(env.obs_rms.count), env.update_running_mean) == (129, False)
