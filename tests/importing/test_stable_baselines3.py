"""One tiny run of the real Stable-Baselines3, read from each of the logs that it leaves."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from foreign_files import read_runs
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor

from harness import InputError
from harness.importing.options import Options
from harness.importing.sources import read_run

STEPS = 640


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of a run that was trained in two parts, its episodes' returns, and its last evaluation."""
    folder = tmp_path_factory.mktemp("logs") / "ppo" / "CartPole-v1_3"
    folder.mkdir(parents=True)
    env = Monitor(gym.make("CartPole-v1"), str(folder))
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0, policy_kwargs={"net_arch": [8]})
    evaluation = EvalCallback(
        Monitor(gym.make("CartPole-v1")), log_path=str(folder), eval_freq=200, n_eval_episodes=3, verbose=0
    )
    for formats in (["tensorboard"], ["csv", "tensorboard"]):
        model.set_logger(configure(str(folder), formats))
        model.learn(STEPS // 2, evaluation, reset_num_timesteps=False)
        model.logger.close()
    env.close()
    return folder, env.get_episode_rewards(), evaluation.last_mean_reward


def only(trained, pattern):
    shutil.copytree(
        trained[0], "logs/ppo/CartPole-v1_3", ignore=lambda _, names: [n for n in names if pattern not in n]
    )
    return "logs"


@pytest.mark.parametrize(("pattern", "kind"), [("monitor", "episodes"), ("progress", "means"), ("tfevents", "means")])
def test_each_log_of_training_gives_the_mean_of_the_last_episodes(trained, pattern, kind):
    (run,) = read_runs(only(trained, pattern))
    assert (run.variant, run.env, run.seed, run.kind) == ("ppo", "CartPole-v1", 3, kind)
    assert run.score == pytest.approx(np.mean(trained[1][-100:]))
    assert run.last_step == (sum(trained[1]) if kind == "episodes" else STEPS)


@pytest.mark.parametrize("pattern", ["progress", "tfevents", "npz", ""])
def test_each_log_of_evaluations_gives_the_last_one(trained, pattern):
    (run,) = read_runs(only(trained, pattern), score="evaluation")
    assert (run.kind, run.last_step, run.score) == ("evaluations", 600, pytest.approx(trained[2]))


def test_the_event_files_of_both_parts_are_one_curve(trained):
    assert len(list(trained[0].glob("*tfevents*"))) == 2
    assert read_runs(only(trained, "tfevents"))[0].steps.tolist() == list(range(64, STEPS + 1, 64))


def test_a_folder_with_all_of_them_is_one_run_of_episodes(trained):
    run = read_run(trained[0].parents[1])
    assert (run.kind, run.values.tolist(), run.notes) == ("episodes", trained[1], [])
    assert run.until(100).points == [point for point in run.points if point[0] <= 100]


def test_a_named_column_is_found_in_whichever_log_has_it(trained):
    run = read_run(trained[0], Options({"eval_return": "eval/mean_ep_length"}))
    assert (run.path.name, run.score) == ("progress.csv", pytest.approx(trained[2]))


@pytest.mark.parametrize(("pattern", "score"), [("monitor", "evaluation"), ("npz", "training")])
def test_a_score_that_a_log_lacks_is_refused(trained, pattern, score):
    with pytest.raises(InputError, match="Leave out --score"):
        read_runs(only(trained, pattern), score=score)
