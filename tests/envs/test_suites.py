"""Suites and action repeat: their conventions, the manual's tables, and a trial on a member of each."""

import re
from argparse import Namespace
from pathlib import Path
from unittest.mock import Mock

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from support import TINY_PPO, experiment_file, weights

from harness import ATARI_GAMES, CNN, Env, Evaluation, Experiment, InputError, atari, load_policy, load_results, preset
from harness.cli.presets import remark_on_settings
from harness.cli.report import _chosen
from harness.conformance.resuming import fault_in_resuming
from harness.envs.task import resolve
from harness.executor.jobs import anchors
from harness.registry.suites import SUITES
from harness.registry.trial import Trial
from harness.store.results import Results
from harness.training.trial import train

PAGE = (Path(__file__).parents[2] / "docs/suites.md").read_text()
SHORT = Evaluation(episodes=1, max_episode_steps=10)


def on(envs, **fields):
    return Experiment(variants={"ppo": TINY_PPO}, envs=envs, **fields)


def test_a_suite_gives_the_conventions_that_an_experiment_leaves_out():
    games = on("atari-100k")
    assert (games.steps, games.score, games.evaluation.episodes, len(games.envs)) == (100_000, "evaluation", 100, 26)
    assert games.envs[20] == atari("Pong")
    own = on(["atari-100k/Pong"], steps=7, score="training", evaluation=SHORT)
    assert (own.steps, own.score, own.evaluation, own.envs) == (7, "training", SHORT, (atari("Pong"),))
    assert on(["dmc", "dmc-hard"]).steps == 500_000
    for envs in (["mujoco", "minatar"], ["mujoco", "CartPole-v1"]):
        with pytest.raises(InputError, match="steps is required"):
            on(envs)


def test_a_scored_metric_does_without_the_anchors_of_returns():
    for experiment in (
        on("mujoco", metric="x_position"),
        on("mujoco").override(metric="x_position"),
        on("Hopper-v5", steps=9, metric="x_position").override(envs=["mujoco"]),
    ):
        assert [env.anchors for env in experiment.envs] == [None] * 5


def test_a_suite_in_place_of_an_experiments_environments_keeps_those_that_it_has_customised():
    experiment = on(["Hopper-v5", Env("Ant-v5", settings={"gamma": 0.5})], steps=9).override(envs=["mujoco"])
    assert (experiment.steps, experiment.envs[1].anchors) == (9, (18.791, 3226))
    assert [experiment.config("ppo", env).gamma for env in experiment.envs] == [0.99, 0.99, 0.99, 0.5, 0.99]


def test_a_misspelt_name_gets_the_nearest_and_a_users_namespace_stays_its_own():
    with pytest.raises(InputError, match=r"Unknown member of minatar 'Breakout-v0'\. Did you mean 'Breakout'"):
        on("minatar/Breakout-v0")
    with pytest.raises(InputError, match="Did you mean 'minatar'"):
        resolve(Env("minatr"))
    assert on("mujoco/Mine-v0", steps=9).envs == (Env("mujoco/Mine-v0"),)


def test_an_env_changes_a_member_and_keeps_the_anchors_that_still_hold():
    [member], changed = on("dmc/cartpole-swingup").envs, on(Env("dmc/cartpole-swingup", action_repeat=8))
    assert dict(changed.envs[0]) == dict(member) | {"action_repeat": 8}
    assert (changed.steps, changed.score) == (500_000, "evaluation")
    assert changed.override(envs=["dmc/cartpole-swingup"]).envs[0].action_repeat == 8
    game = Env("minatar/Breakout", steps=100)
    assert (game.source, game.name, game.anchors) == ("MinAtar/Breakout-v0", "MinAtar/Breakout-v0", (0.5, 28))
    for change in ({"action_repeat": 2}, {"wrapper": abs}, {"options": {"sticky_action_prob": 0}}):
        assert Env("minatar/Breakout", **change).anchors is None
        assert Env("minatar/Breakout", **change, anchors=(1, 2)).anchors == (1, 2)
    assert Env("atari-5/Qbert", options={"mode": 0}).options == {"repeat_action_probability": 0, "mode": 0}
    scored = on([game, Env("minatar/Asterix", anchors=(1, 2))], metric="lives")
    assert [env.anchors for env in scored.envs] == [None, (1, 2)]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("MinAtar/Breakout", "Did you mean 'MinAtar/Breakout-v0'"),
        ("minatar/Brekout", "Did you mean 'Breakout'"),
        ("minatar", r"as in Env\('minatar/Asterix'\)"),
    ],
)
def test_a_hint_leads_to_the_suites_own_task(name, hint):
    with pytest.raises(InputError, match=hint):
        resolve(Env(name))


def test_settings_that_are_not_for_images_get_a_line_on_minatar(capsys):
    remark_on_settings(["pqn"], ["CartPole-v1"])
    remark_on_settings(["dqn-atari"], ["minatar"])
    remark_on_settings(["pqn", "dqn-atari", "rainbow"], ["minatar/Breakout"])
    [line] = capsys.readouterr().err.splitlines()
    assert re.search("of pqn, rainbow are for .*classic control.* value-methods", line)


def test_the_manual_has_every_member_and_anchor():
    numbers = set(map(float, re.findall(r"-?\d+(?:\.\d+)?", PAGE)))
    for name, suite in SUITES.items():
        assert re.search(rf"^\| `{name}` \|.*\| ({suite.conventions['steps']:,}|The same)", PAGE, re.M)
        for member, fields in suite.members.items():
            assert member in PAGE
            assert set(fields["anchors"]) <= numbers or fields["anchors"] == ATARI_GAMES[member]


def test_classic_control_scores_gymnasiums_thresholds_as_one():
    for env in on("classic-control").envs[:4]:
        assert env.anchors[1] == gym.spec(env.source).reward_threshold


@pytest.mark.matrix
@pytest.mark.parametrize("name", SUITES)
def test_every_member_can_be_made(name):
    for env in on(name).envs:
        assert resolve(env).notes == []


@pytest.mark.parametrize(
    ("member", "steps"),
    [
        ("dmc/reacher-easy", 1280),
        ("minatar/Asterix", 640),
        *(
            pytest.param(member, 1280, marks=pytest.mark.matrix)
            for member in (
                "classic-control/Pendulum",
                "classic-discrete/Acrobot",
                "mujoco/Humanoid",
                "mujoco-ppo/Walker2d",
                "dmc-hard/humanoid-stand",
                "atari-5/Qbert",
                "atari-100k/Breakout",
            )
        ),
    ],
)
def test_a_trial_repeats_with_its_seed_and_resumes_as_the_unbroken_one(member, steps):
    task = resolve(on(member).envs[0])
    algorithm = TINY_PPO.replace(minibatch=64, epochs=1)
    if task.spaces.image:
        algorithm = algorithm.replace(network=CNN(convolutions=((2, 8, 8),), hidden=(8,)))
    first, again, other = (
        weights(train(Trial(algorithm, task.identity, seed, 128, SHORT, "eager"), task)).tolist() for seed in (0, 0, 1)
    )
    assert first == again != other
    assert fault_in_resuming(Trial(algorithm, task.identity, 0, steps, SHORT, "eager"), task) is None


class Counting(gym.Env):
    """Its t-th step pays t and costs 1, and only the first has a key "early". It reuses one `info`."""

    observation_space, action_space = gym.spaces.Box(0, 9), gym.spaces.Box(-1, 1)

    def reset(self, *, seed=None, options=None):
        self.time, self.info = 0, {}
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.info.clear()
        self.info |= {"cost": 1, "time": self.time} | ({"early": 5} if self.time == 1 else {})
        return np.float32([self.time]), self.time, False, False, self.info


def test_a_repeated_action_keeps_returns_and_metrics_whole_and_counts_as_one_step():
    plain, task = (resolve(Env(Counting, options={"max_episode_steps": 7}, action_repeat=n)) for n in (1, 3))
    (env := task.make()).reset()
    steps = [env.step(np.zeros(1, np.float32))[:4] for _ in range(3)]
    assert steps == [([3], 6, False, False), ([6], 15, False, False), ([7], 7, False, True)]
    assert task.identity == plain.identity | {"action repeat": 3}
    task = task.recording((("cost", "sum"), ("early", "last"), ("time", "last")))
    history = train(Trial(TINY_PPO, task.identity, 0, 6, SHORT, "eager"), task).history
    assert history.episodes().tolist() == [[3, 28, 3], [6, 28, 3]]
    assert history.metrics(3).tolist() == [[7, 5, 7]] * 2
    assert history.info_keys == {"cost", "early", "time"}


def test_a_repeat_does_not_add_to_the_random_policys_steps(monkeypatch):
    monkeypatch.setattr(anchors, "_STEPS", 800)
    for repeat in (1, 8):
        task = resolve(Env(Counting, options={"max_episode_steps": 16}, action_repeat=repeat))
        job, results = anchors.AnchorJob(task, ""), Results("results")
        job.run(results, lambda steps: None, Mock(inputs=dict), None)
        assert (results.anchor(job.key).episodes, results.anchor(job.key).mean) == (800 / 16, sum(range(17)))


@pytest.mark.parametrize(
    ("env", "cause"),
    [("Taxi-v4", "mask forbids"), (lambda: gym.make_vec("CartPole-v1"), "cannot be put on a VectorEnv")],
)
def test_an_action_is_not_repeated_where_that_would_be_wrong(env, cause):
    with pytest.raises(InputError, match=cause):
        resolve(Env(env, action_repeat=2))


def test_a_member_is_trained_from_the_command_line_and_played_without_a_file(harness):
    options = "--steps 640 --seeds 1 --jobs 1 --no-mlflow --name study --set horizon=640 --set epochs=1"
    done = harness("train", "ppo", "dmc/cartpole-balance", *options.split())
    assert done.returncode == 0, done.stderr
    assert "640 steps (1,280 of the simulator's, with each action held for 2)" in " ".join(done.stdout.split())
    assert "eager engine, unless given --engine compiled" in done.stderr
    stored = Results("results").manifest("study")
    for asked in ("dmc", "dmc/cartpole-balance"):
        assert _chosen(Namespace(envs=[asked], variants=None), stored).entries == stored.entries
    assert "Unknown environment 'minatar'" in harness("report", "study", "--envs", "minatar").stderr
    [run] = load_results("study").runs.to_dict("records")
    assert (run["env"], run["normalized"]) == ("cartpole-balance", pytest.approx(run["eval_score"] / 1000))
    env = load_policy("study").make_env()
    env.reset(seed=0)
    assert (env.observation_space.shape, env.metadata["render_fps"]) == ((5,), 50)
    assert [env.step(np.zeros(1))[2:4] for _ in range(500)] == [(False, False)] * 499 + [(False, True)]


@pytest.mark.matrix
def test_deepmind_control_is_filmed_without_a_screen(harness):
    harness("train", "ppo", "dmc/cartpole-balance", "--steps", 64, "--seeds", 1, "--no-mlflow", "--name", "study")
    done = harness("play", "study", "--episodes", 1, "--video", "film.mp4")
    assert done.returncode == 0, done.stderr
    assert imageio_ffmpeg.count_frames_and_secs(str(Path("film.mp4").resolve())) == (501, pytest.approx(10, abs=0.1))


def test_a_preset_for_small_images_changes_only_its_network():
    assert preset("dqn-atari", small_images=True) == preset("dqn-atari").replace(network=CNN.small(init="torch"))
    assert preset("pqn", small_images=True).network == CNN.small(layer_norm=True)
    assert preset("sb3-ppo", small_images=True) == preset("sb3-ppo")


def minigrid_outcome(folder, env, steps, engine="eager"):
    experiment = experiment_file(folder, re.findall(r"```python\n(.*?)```", PAGE, re.S)[-1]).load()
    task = resolve(experiment.envs[env])
    assert task.notes == []
    return train(Trial(experiment.variants["PPO"], task.identity, 0, steps, SHORT, engine), task)


def test_the_manuals_minigrid_example_trains(tmp_path):
    outcome = minigrid_outcome(tmp_path, 0, 1024)
    assert (16, 20, 3, 3) in {tuple(one.shape) for one in outcome.agent.parameters()}
    assert outcome.history.episodes()[:, 1].max() > 0


@pytest.mark.matrix
def test_it_learns_to_open_the_door(tmp_path):
    assert minigrid_outcome(tmp_path, 1, 100_000, "compiled").history.episodes()[-100:, 1].mean() > 0.9


def test_codes_that_are_declared_as_pixels_get_a_note():
    from minigrid.wrappers import ImgObsWrapper

    [note] = resolve(Env("MiniGrid-Empty-5x5-v0", wrapper=ImgObsWrapper)).notes
    assert "none was above 8" in note
