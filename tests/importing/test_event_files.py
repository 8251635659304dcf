"""Event files from the real writer, laid out and tagged as each tool does it."""

import importlib.util
import itertools
import json
from argparse import Namespace
from pathlib import Path

import pytest
from foreign_files import file, read_runs
from torch.utils.tensorboard import SummaryWriter

from harness import InputError
from harness.importing.options import Options
from harness.importing.sources import read_source

RETURN, MEAN = "charts/episodic_return", "rollout/ep_rew_mean"


def events(folder, scalars, texts=None, **options):
    with SummaryWriter(folder) as writer:
        for tag, text in (texts or {}).items():
            writer.add_text(tag, text)
        for tag, points in scalars.items():
            for step, value in points:
                writer.add_scalar(tag, value, step, **options)


def cleanrl(env="Hopper-v4", seed=1, returns=((10, 1), (30, 3)), time=1700000000, **arguments):
    arguments = {"exp_name": "ppo_mine", "seed": seed, "cuda": seed == 1, "env_id": env, "gamma": 0.99} | arguments
    table = "|param|value|\n|-|-|\n" + "\n".join(f"|{name}|{value}|" for name, value in arguments.items())
    scalars = {RETURN: returns, "charts/SPS": [(64, 900)], "losses/value_loss": [(64, 0.5)]}
    events(f"runs/{env}__ppo_mine__{seed}__{time}", scalars, {"hyperparameters": table})


def places(path, **options):
    return [(run.variant, run.env, run.seed, run.score) for run in read_runs(path, **options)]


def test_cleanrl_is_scored_on_its_last_hundred_episodes_and_none_is_dropped():
    cleanrl(returns=[(5 * n, n) for n in range(1, 1201)])
    (run,) = read_runs("runs")
    assert (run.kind, len(run.values), run.last_step, run.score) == ("episodes", 1200, 6000, 1150.5)


def test_cleanrls_arguments_name_the_run_even_where_a_slash_splits_its_folder():
    cleanrl("ALE/Pong-v5", 1)
    cleanrl("ALE/Pong-v5", 2)
    assert places("runs") == [("ppo_mine", "ALE/Pong-v5", 1, 2), ("ppo_mine", "ALE/Pong-v5", 2, 2)]
    assert [run.hyperparameters for run in read_runs("runs")] == [{"gamma": "0.99"}] * 2


def test_its_folders_name_is_enough():
    events("runs/Ant-v4__td3__7__1700000000", {RETURN: [(5, 4)]}, new_style=True)
    assert places("runs") == [("td3", "Ant-v4", 7, 4)]


def test_a_script_that_logged_no_returns_is_explained_or_left_out_by_name():
    cleanrl(returns=[])
    with pytest.raises(InputError, match=r"On Gymnasium 1\.x, .* logs its losses and no returns"):
        read_runs("runs")
    cleanrl(time=1700000001)
    reading = read_source(Path("runs"), Options())
    assert len(reading.runs) == 1
    assert reading.notes == [
        "Left out, since their logs have no returns to score: runs/Hopper-v4__ppo_mine__1__1700000000."
    ]


def test_one_seed_that_was_run_twice_is_refused():
    cleanrl()
    cleanrl(time=1700000001)
    with pytest.raises(InputError, match="are both ppo_mine on Hopper-v4, seed 1"):
        read_runs("runs")


@pytest.mark.parametrize(
    ("test", "train"), [("test/reward", "train/reward"), ("test/returns_stat/mean", "training/returns_stat/mean")]
)
@pytest.mark.parametrize(("folder", "seed"), [("log/maze/dqn", 0), ("log/maze/dqn/4/260102-030405", 4)])
def test_tianshou_is_scored_by_its_last_test(test, train, folder, seed):
    events(folder, {test: [(0, 1), (500, 9), (1000, 7)], train: [(900, 2)]})
    assert places("log") == [("dqn", "maze", seed, 7)]
    assert places("log", score="training") == [("dqn", "maze", seed, 2)]


def test_tianshous_arguments_are_read_and_not_run():
    arguments = Namespace(task="Ant-v4", algo_name="sac", seed=5, lr=0.1, device="cpu", net=Path, sizes=[8, 8])
    events("anywhere", {"test/reward": [(9, 1)]}, {"args": str(arguments)})
    assert places("anywhere") == [("sac", "Ant-v4", 5, 1)]
    assert read_runs("anywhere")[0].hyperparameters == {"lr": "0.1", "net": "<class 'pathlib.Path'>", "sizes": "[8, 8]"}


@pytest.mark.parametrize(
    ("mean", "steps"),
    [("env_runners/episode_return_mean", "num_env_steps_sampled_lifetime"), ("episode_reward_mean", "timesteps_total")],
)
def test_rllibs_steps_are_the_environments_and_not_its_iterations(mean, steps):
    folder = "ray_results/PPO_2026-01-02_03-04-05/PPO_Ant-v4_ab12c_00000_0_seed=6_2026-01-02_03-04-05"
    events(folder, {f"ray/tune/{mean}": [(2, 20), (3, 30)], f"ray/tune/{steps}": [(1, 4e3), (2, 8e3), (3, 12e3)]})
    file(json.dumps({"env": "Ant-v4", "seed": 6}), f"{folder}/params.json")
    assert places("ray_results") == [("PPO", "Ant-v4", 6, 30)]
    assert read_runs("ray_results")[0].points == [(8000, 20), (12000, 30)]


def test_rllibs_iterations_are_never_taken_for_steps():
    events("trial", {"ray/tune/env_runners/episode_return_mean": [(1, 20), (2, 30)]})
    (run,) = read_runs("trial")
    assert (run.score, run.steps, "--column step=NAME" in run.notes[0]) == (30, None, True)


def test_a_run_resumed_from_a_checkpoint_replaces_what_it_did_again():
    for points in ([(100, 1), (200, 2), (300, 3), (400, 4)], [], [(300, 7)]):
        events("tb/PPO_1", {MEAN: points})
    (run,) = read_runs("tb")
    assert (run.variant, run.points) == ("PPO", [(100, 1), (200, 2), (300, 7)])
    assert "checkpoint" in run.notes[0]


def test_steps_that_start_again_get_a_question_whose_answer_works():
    for points in ([(100, 1), (200, 2)], [(100, 3), (200, 4)]):
        events("tb/PPO_1", {MEAN: points})
    with pytest.raises(InputError, match=r"go from 200 back to 100\. .* --resumed"):
        read_runs("tb")
    assert read_runs("tb", resumed=True)[0].points == [(100, 1), (200, 2), (300, 3), (400, 4)]


@pytest.mark.parametrize("counts", [(30, 30), (2, 1)])
def test_two_runs_of_episodes_in_one_folder_are_not_taken_for_one(counts):
    for first, count in zip((10, 15), counts, strict=True):
        events("run", {RETURN: list(zip(itertools.count(first, 20), range(count)))})
    with pytest.raises(InputError, match="two runs"):
        read_runs("run")


def test_other_tags_are_listed_and_can_be_named():
    events("run", {"loss": [(1, 0)], "my/reward": [(1, 2), (2, 4)], "frames": [(1, 50), (2, 90)]})
    with pytest.raises(InputError, match=r"It has my/reward, loss, frames\. Name them with --column"):
        read_runs("run")
    assert read_runs("run", columns={"episode_return": "my/reward"})[0].score == 3
    assert read_runs("run", columns={"eval_return": "my/reward", "step": "frames"})[0].points == [(50, 2), (90, 4)]


def test_a_damaged_file_says_that_it_was_not_read_to_its_end():
    events("run", {MEAN: [(100, 1), (200, 2)]})
    (path,) = Path("run").iterdir()
    assert not any("damaged" in note for note in read_runs(path)[0].notes)
    path.write_bytes(path.read_bytes()[:-3])
    (run,) = read_runs("run")
    assert (run.score, "cut short or damaged" in run.notes[0]) == (1, True)


def test_without_tensorboard_the_extra_is_named(monkeypatch):
    events("run", {MEAN: [(100, 1)]})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"rl-harness\[tensorboard\]"):
        read_runs("run")
