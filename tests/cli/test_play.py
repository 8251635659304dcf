from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import pytest
from support import TINY_PPO

from harness import LSTM, Clip, Env, Evaluation, Experiment, InputError, load_policy, run_experiment
from harness.registry.trial import derive_seed


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    class Mine(Clip):
        """As a notebook's would be, it is in no module that a trial could import."""

    variants = {
        "plain": TINY_PPO,
        "memory": TINY_PPO.replace(lstm=LSTM(cells=4), shared_network=True, objective=Mine()),
    }
    envs = ["CartPole-v1", Env("Pendulum-v1", name="heavy", options={"g": 20.0, "max_episode_steps": 30})]
    experiment = Experiment(variants=variants, envs=envs, steps=256, seeds=1, evaluation=Evaluation(episodes=2))
    results = tmp_path_factory.mktemp("results")
    return experiment, results, run_experiment(experiment, "study", results=results, mlflow=False, jobs=1)


@pytest.mark.parametrize("variant", ["plain", "memory"])
@pytest.mark.parametrize("env", ["CartPole-v1", "heavy"])
def test_a_loaded_policy_earns_its_recorded_score_from_raw_observations(trained, variant, env):
    experiment, results, frames = trained
    recorded = frames.runs.set_index(["variant", "env"])["eval_score"][variant, env]
    policy, total = load_policy("study", variant, env, results=results, experiment=experiment), 0
    assert policy.evaluate() == recorded
    world = gym.make(experiment.envs[env == "heavy"].source, **experiment.envs[env == "heavy"].options)
    for episode in range(2):
        (observation, _), ended = world.reset(seed=derive_seed(0, "evaluation", episode)), []
        policy.reset()
        while not any(ended):
            observation, reward, *ended, _ = world.step(policy(observation))
            total += reward
    assert total / 2 == pytest.approx(recorded, rel=1e-4)


def test_an_environment_with_options_is_not_played_without_them(trained):
    with pytest.raises(InputError, match=r"other options.*--file"):
        load_policy("study", env="heavy", results=trained[1])


def test_play_films_each_step_of_an_episode(trained, harness):
    done = harness("play", "study", "--results", trained[1], "--episodes", 1, "--video", "./-a b.mp4")
    assert done.returncode == 0, done.stderr
    steps = float(done.stdout.split("return of ")[1].split(",")[0])
    assert imageio_ffmpeg.count_frames_and_secs(str(Path("-a b.mp4").resolve()))[0] == steps + 1
    assert "Did you mean 'plain'?" in harness("play", "study", "--results", trained[1], "--variant", "plan").stderr
