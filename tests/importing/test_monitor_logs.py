import itertools
import shutil
from types import SimpleNamespace

import gymnasium as gym
import pytest
from foreign_files import file, launch, monitor, read_runs
from stable_baselines3.common import monitor as sb3_monitor
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv
from stable_baselines3.common.env_util import make_vec_env

from harness import InputError

RUN = "logs/ppo/Pendulum-v1_1"
ATARI = "stable_baselines3.common.atari_wrappers.AtariWrapper"


def read():
    (run,) = read_runs("logs")
    return run


def test_folders_of_one_name_are_two_variants():
    for rate in ("high", "low"):
        monitor(f"logs/{rate}/ppo/Pendulum-v1_1", 0, 0, [])
    assert [run.variant for run in read_runs("logs")] == ["high/ppo", "low/ppo"]


def test_a_folder_of_logs_is_one_run_merged_by_time():
    folder = "logs/ppo/Pendulum-v1_1"
    monitor(folder, 0, 100.0, [(1, 10, 1.0), (3, 30, 9.0)])
    monitor(folder, 1, 105.0, [(2, 20, 0.5)], env="Pendulum-v0")
    monitor(folder, 2, 100.0, [])
    file("!!python/object/apply:os.mkdir\n- - - seed\n    - 42\n", f"{folder}/Pendulum-v1/args.yml")
    (run,) = read_runs("logs")
    assert (run.variant, run.env, run.seed, run.points) == ("ppo", "Pendulum-v1", 42, [(10, 1), (30, 2), (60, 3)])
    assert "Pendulum-v0" in run.notes[0]
    shutil.copytree(folder, "logs/ppo/Pendulum-v1_2")
    with pytest.raises(InputError, match="are both ppo on Pendulum-v1, seed 42"):
        read_runs("logs")


def test_stable_baselines3s_own_logs_of_a_resumed_run_with_a_frame_skip(monkeypatch):
    monkeypatch.setattr(sb3_monitor, "time", SimpleNamespace(time=itertools.count().__next__))
    launch(RUN, env="Pendulum-v1", config={"env_wrapper": [{MaxAndSkipEnv: {"skip": 2}}]})
    truth, steps = [], 0
    for seed, length in enumerate((50, 10, 30)):
        envs = make_vec_env(
            lambda: gym.make("Pendulum-v1", max_episode_steps=10),
            n_envs=2,
            seed=seed,
            monitor_dir=RUN,
            monitor_kwargs={"override_existing": not seed},
            wrapper_class=MaxAndSkipEnv,
            wrapper_kwargs={"skip": 2},
        )
        envs.reset()
        for _ in range(length):
            truth += [info["episode"]["r"] for info in envs.step([[0.0], [0.0]])[3] if "episode" in info]
            steps += 2
        envs.close()
    run = read()
    assert ([total for _, total in run.points], run.last_step) == (truth, steps)
    assert "resumed" in run.notes[0]


def test_files_with_different_numbers_of_restarts_are_merged_by_steps():
    monitor(RUN, 0, 0, [(1, 10, 5), (3, 10, 1), (4, 10, 2)])
    monitor(RUN, 1, 0, [(2, 15, 0.5), (5, 20, 3)])
    assert [total for _, total in read().points] == [1, 2, 3, 4, 5]


def test_rows_that_were_moved_are_not_taken_for_restarts():
    monitor(RUN, 0, 0, [(time, 10, time) for time in (3, 8, 1, 7, 2, 6, 5, 4)])
    with pytest.raises(InputError, match="row 5: t goes back here and 3 more times"):
        read()


@pytest.mark.parametrize(
    ("wrappers", "steps"),
    [
        ([ATARI], 300),
        (ATARI, 300),
        ([{ATARI: {"frame_skip": 1}}], 1200),
        ([{ATARI: {"noop_max": 0}}, {"rl_zoo3.wrappers.FrameSkip": {"skip": 3}}], 100),
        (["gymnasium.wrappers.FlattenObservation"], 1200),
    ],
)
def test_frames_become_the_agents_steps(wrappers, steps):
    launch(RUN, env="PongNoFrameskip-v4", steps=1200, config={"env_wrapper": wrappers, "n_timesteps": 300})
    run = read()
    assert run.last_step == steps
    assert any("n_timesteps of 300" in note for note in run.notes) == (steps != 300)


@pytest.mark.parametrize(("env", "steps"), [("PongNoFrameskip-v4", 100), ("ALE/Pong-v5", 400)])
def test_an_atari_log_without_its_config_says_what_was_assumed(env, steps):
    monitor("logs/ppo/run_1", 0, 0, [(1, 400, 1)], env)
    assert (read().last_step, "No config.yml" in read().notes[0]) == (steps, True)


@pytest.mark.parametrize(
    ("training", "evaluation"),
    [("train", "eval"), ("0", "Test_0"), ("0", "eval/0"), ("train/0", "evaluation_logs/0"), ("ppo", "ppo-val")],
)
def test_evaluations_are_left_out_and_named(training, evaluation):
    monitor(RUN, training, 0, [(1, 10, 1), (2, 10, 3)])
    monitor(RUN, evaluation, 0, [(90, 10, 2)])
    assert read().points == [(10, 1), (20, 2)]
    assert f"{evaluation}.monitor.csv" in read().notes[0]


def test_an_environment_named_test_is_no_evaluation():
    launch("logs/test/Test-v0_1", env="Test-v0")
    assert read().last_step == 30


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["0", "greedy"], "one run's training"), (["seed1", "seed2"], "one run's"), (["eval"], "no log of training")],
)
def test_files_that_may_not_be_one_runs_training_get_a_question(names, cause):
    for name in names:
        monitor(RUN, name, 0, [(1, 10, 1)])
    with pytest.raises(InputError, match=cause):
        read()


@pytest.mark.parametrize(("name", "start", "note"), [("", 50, "not all written at one time"), ("run", 0, "parallel")])
def test_files_that_may_be_of_two_runs_get_a_warning(name, start, note):
    monitor(RUN, f"{name}0", 0, [(1, 10, 1)])
    monitor(RUN, f"{name}1", start, [(1, 10, 1)])
    assert note in read().notes[0]


def test_an_empty_config_is_not_taken_for_one_with_no_wrappers():
    launch(RUN)
    file("", f"{RUN}/E-v0/config.yml")
    with pytest.raises(InputError, match=r"config\.yml is not a list"):
        read()
