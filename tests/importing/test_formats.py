"""The text and NumPy files of other tools, and the names of their folders."""

import json
from pathlib import Path

import numpy as np
import pytest
from foreign_files import file, monitor, read_runs

from harness import InputError
from harness.importing.options import Options
from harness.importing.sources import read_run, read_source

SB3 = "eval/mean_reward,time/total_timesteps,rollout/ep_rew_mean,train/loss\n,50,,1\n,100,4,\n9,150,,\n,200,6,0.5\n"
PAPER = ",exp_name,env_name,seed,metric,env_step,value\n"


def places(path, label="", **options):
    return [(run.variant, run.env, run.seed, run.score) for run in read_runs(path, label, **options)]


def progress(folder, score=6):
    return file(SB3.replace(",6,", f",{score},"), f"{folder}/progress.csv")


def test_a_running_mean_is_not_averaged_again():
    (run,) = read_runs(progress("ppo"))
    assert (run.variant, run.kind, run.points, run.score) == ("ppo", "means", [(100, 4), (200, 6)], 6)
    assert read_runs("ppo", score="evaluation")[0].points == [(150, 9)]


def test_a_log_whose_rows_were_sorted_is_put_back_in_order():
    head, *rows = SB3.splitlines(keepends=True)
    assert read_runs(file(head + "".join(reversed(rows)), "progress.csv"))[0].points == [(100, 4), (200, 6)]


def test_a_table_of_runs_may_be_named_like_a_log():
    assert places(file("variant,env,seed,score\na,E,3,1\n", "progress.csv")) == [("a", "E", 3, 1)]


@pytest.mark.parametrize(
    "header", ["timesteps_total,episode_reward_mean", "num_env_steps_sampled_lifetime,env_runners/episode_return_mean"]
)
def test_rllibs_trials_are_named_by_their_parameters(header):
    for seed in (4, 5):
        folder = f"tune/PPO_my_env_ab12c_0000{seed}_2026-01-02_03-04-05"
        file(
            f'{header},hist_stats/episode_reward\n10.0,nan,[]\n20.0,3,"[1, 5]"\n30.0,{seed},[]\n',
            f"{folder}/progress.csv",
        )
        config = {"env": "my_env", "seed": seed, "lr": 0.1, "callbacks": f"<Logger object at 0x7f{seed}>"}
        file(json.dumps(config), f"{folder}/params.json")
    assert places("tune") == [("PPO", "my_env", 4, 4), ("PPO", "my_env", 5, 5)]
    first, second = read_runs("tune")
    assert (first.points, first.notes, first.hyperparameters) == ([(20, 3), (30, 4)], [], second.hyperparameters)


def test_a_log_that_ends_in_nan_says_so():
    (run,) = read_runs(file("timesteps_total,episode_reward_mean\n1,5\n2,nan\n", "progress.csv"))
    assert (run.score, "may have diverged" in run.notes[0]) == (5, True)


def test_spinning_up_is_scored_as_its_own_plots_are():
    logs = {"ppo": "AverageEpRet\tTotalEnvInteracts\n1\t40\n2\t80\n"}
    logs["sac"] = "AverageEpRet\tAverageTestEpRet\tTotalEnvInteracts\n1\t3\t39\n2\t4\t79\n"
    for name, text in logs.items():
        file(text, f"data/{name}/{name}_s10/progress.txt")
        file(json.dumps({"exp_name": name, "seed": 10, "logger_kwargs": {}}), f"data/{name}/{name}_s10/config.json")
    assert places("data", env="Ant-v4") == [("ppo", "Ant-v4", 10, 2), ("sac", "Ant-v4", 10, 4)]
    assert [run.score for run in read_runs("data", score="training")] == [2, 2]


def test_evaluations_are_each_a_mean_of_episodes():
    np.savez("evaluations.npz", timesteps=[50, 90], results=[[9, 9], [1, 5]], successes=[[True, True], [False, True]])
    assert read_runs("evaluations.npz")[0].points == [(50, 9), (90, 3)]
    assert read_runs("evaluations.npz", columns={"eval_return": "successes"})[0].score == 0.5


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"scores": [1]}, "needs the arrays timesteps and results, and has scores"),
        ({"timesteps": [1, 2], "results": [[1]]}, "needs a row for each step"),
        ({"timesteps": [1], "results": np.array([{}], object)}, "cannot be read"),
    ],
)
def test_other_arrays_are_refused_and_never_unpickled(arrays, cause):
    np.savez("mine.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_runs("mine.npz")


def test_a_papers_table_is_scored_by_the_last_evaluation_of_one_metric():
    rows = [("avg_return", "0.0", 1), ("avg_success", "0.0", "nan"), ("avg_return", "1000.0", 7), ("cost", "1e3", 2)]
    path = file(PAPER + "".join(f"{n},Mine,dog-run,2000,{m},{step},{v}\n" for n, (m, step, v) in enumerate(rows)))
    assert places(path) == [("Mine", "dog-run", 2000, 7)]
    assert read_runs(path)[0].points == [(0, 1), (1000, 7)]
    assert places(path, columns={"eval_return": "cost"})[0][3] == 2
    with pytest.raises(
        InputError, match=r"which metric is the score. Give --column eval_return=NAME, of reward, avg_s"
    ):
        read_runs(file(path.read_text().replace("avg_return", "reward")))


@pytest.mark.parametrize(
    "text", [",A,0.1\n0,1,4\n1,2,\n", "A;0.1\n1,0;4\n2\n", "Final scores\nseed,A,0.1\n0,1,4\n1,2,\n"]
)
def test_a_column_for_each_variant_takes_the_files_name_for_its_task(text):
    assert places(file(text, "Ant.csv")) == [("A", "Ant", 0, 1), ("A", "Ant", 1, 2), ("0.1", "Ant", 0, 4)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            ",timestep,reward\n0,10,1\n1,20,2\n",
            "has no returns under a name that is known here. It has reward, timestep",
        ),
        ("Wall time,Step,Value\n1.5,10,1\n", "--column episode_return=NAME"),
        (",A,B\n0,1,nan\n", "row 2: the score of B is not a finite number"),
        (",A,B\n0,1,2\nmean,1,2\n", "row 3: .* a row starts with a seed's number, not 'mean'"),
        (",A,B\nAnt,1,2\nHopper,3,4\n", "not 'Ant'"),
        (",A,A\n0,1,2\n", "two columns named A"),
        ("seed,A,B\n1,1,2\n1,3,4\n", "row 3: seed 1 is in row 2 already"),
        ("algo,env,seed,score\na,E,0,1\nb,E,0,2\n", "--column variant=NAME"),
        ("variant,task,seed,score\na,E,0,1\na,E,1,2\na,F,2,3\n", "'task' differs among rows .* --column env=NAME"),
        ("variant,env,run,step,eval_return\na,E,0,5,1\na,E,1,5,2\n", "several rows at one step.* --column seed=NAME"),
        ("variant,env,seed,step,score\na,E,0,5,1\na,E,0,9,2\n", "--column eval_return=score"),
        ("", "is empty"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_runs(file(text))


def test_a_table_of_scores_may_have_other_figures_of_each_run():
    path = file("variant,env,seed,score,mean_return,return,global_step\na,E,3,1,2,3,900\n")
    assert places(path) == [("a", "E", 3, 1)]


def test_every_column_can_be_mapped():
    path = file("Algo,Task,Run,Frames,Reward\na,E,4,10,1\na,E,4,30,5\n")
    columns = {"variant": "algo", "env": "task", "seed": "run", "step": "frames"}
    for role, score in (("episode_return", 3), ("mean_return", 5), ("eval_return", 5)):
        assert places(path, columns=columns | {role: "reward"}) == [("a", "E", 4, score)]


def test_a_log_without_the_named_column_is_never_a_seed_of_those_that_have_it():
    progress("logs/ppo_1")
    file("time/total_timesteps,rollout/ep_rew_mean,rollout/success_rate\n100,50,0.5\n", "logs/ppo_2/progress.csv")
    options = Options({"mean_return": "rollout/success_rate"})
    reading = read_source(Path("logs"), options)
    assert ([run.score for run in reading.runs], "logs/ppo_1" in reading.notes[0]) == ([0.5], True)
    assert "is scored by rollout/ep_rew_mean" in read_source(Path("logs/ppo_1"), options).notes[0]


def test_rliables_files_are_a_variant_each():
    file('{"Pong": [1, 2.5], "Alien": [3]}', "scores/DQN.json")
    file('{"IQN": {"Pong": [4]}}', "scores/more.json")
    file("env,random\nPong,0\n", "scores/anchors.csv")
    assert places("scores") == [
        ("DQN", "Pong", 0, 1),
        ("DQN", "Pong", 1, 2.5),
        ("DQN", "Alien", 0, 3),
        ("IQN", "Pong", 0, 4),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"Pong": [[1, 2]]}', "score 1 of Pong is not a finite number"),
        ('{"Pong": [1, NaN]}', "score 2 of Pong"),
        ('{"Pong": [true]}', "score 1 of Pong"),
        ('{"Pong": [1], "Pong": [2]}', "'Pong' twice"),
        ("[1]", "does not hold scores by task"),
        ('{\n"Pong": [1,]}', "row 2: this is not JSON"),
    ],
)
def test_other_json_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_runs(file(text, "DQN.json"))


def test_wandbs_own_step_is_not_the_environments():
    history = ",_step,{},rollout/ep_rew_mean\n0,0,100,1\n1,1,,\n2,2,200,5\n"
    assert read_runs(file(history.format("global_step")))[0].points == [(100, 1), (200, 5)]
    (run,) = read_runs(file(history.format("frames")))
    assert (run.score, run.steps, "--column step=NAME" in run.notes[0]) == (5, None, True)
    assert read_runs("runs.csv", columns={"step": "frames"})[0].last_step == 200


def chart(axis, runs, spread=0):
    names = [f"{run} - eval/mean_reward{end}" for run in runs for end in ("", "__MIN", "__MAX")]
    rows = [[axis, *names], [10, 1, 1, 1, 2, 2, 2], [20, 3, 3 - spread, 3, "", "", ""]]
    return file("".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows), "export.csv")


def test_a_wandb_chart_has_a_run_in_each_column():
    path = chart("global_step", ["ppo - big_seed4", "Ant-v4__sac__1__1700000000"])
    assert places(path) == [("ppo - big", "export", 4, 3), ("sac", "Ant-v4", 1, 2)]
    assert [run.last_step for run in read_runs(path)] == [20, 10]
    path = chart("Step", ["sunny-sweep-1", "misty-sweep-2"])
    assert places(path, "ppo", env="E") == [("ppo", "E", 0, 3), ("ppo", "E", 1, 2)]
    assert [run.last_step for run in read_runs(path)] == [0, 0]
    assert [run.last_step for run in read_runs(path, columns={"step": "Step"})] == [20, 10]


def test_a_grouped_chart_is_refused():
    for columns in ({}, {"mean_return": "eval/mean_reward"}):
        with pytest.raises(InputError, match="A grouped chart has no seeds"):
            read_runs(chart("Step", ["algo: ppo", "algo: sac"], spread=1), columns=columns)
    assert read_runs(chart("Step", ["a", "b"], spread=1), columns=columns)[0].score == 3


@pytest.mark.parametrize(
    ("folder", "place"),
    [
        ("ppo/Ant-v4_2", ("ppo", "Ant-v4", 2)),
        ("Ant-v4/PPO_2", ("PPO", "Ant-v4", 2)),
        ("ppo/Ant-v4/seed_2/logs", ("ppo", "Ant-v4", 2)),
        ("Ant-v4/seed2/ppo-v2/tb", ("ppo-v2", "Ant-v4", 2)),
        ("ppo_Ant-v4_seed=2", ("ppo", "Ant-v4", 2)),
        ("td3/run_2", ("td3", "unnamed", 2)),
        ("td3/2026-01-02_03-04-05", ("td3", "unnamed", 0)),
        ("lr=0.1", ("lr=0.1", "unnamed", 0)),
    ],
)
def test_a_runs_path_names_it(folder, place):
    progress(f"all/{folder}")
    assert places("all") == [(*place, 6)]


def test_a_layout_settles_folders_that_cannot_be_guessed():
    progress("all/hopper/ppo/try3/out")
    assert places("all", layout=("env", "variant", "seed", "*")) == [("ppo", "hopper", 3, 6)]
    with pytest.raises(InputError, match="'out' is the seed"):
        read_runs("all", layout=("seed",))


def test_monitor_logs_keep_their_parent_as_the_variant_unless_their_own_names_differ():
    monitor("one/ppo/pendulum_1", 0, 0, [(1, 5, 1)])
    monitor("one/ppo/cartpole_1", 0, 0, [(2, 5, 1)], "CartPole-v1")
    assert places("one") == [("ppo", "CartPole-v1", 1, 2), ("ppo", "Pendulum-v1", 1, 1)]
    monitor("two/ppo_1", 0, 0, [(1, 5, 1)])
    monitor("two/sac_2", 0, 0, [(2, 5, 1)])
    assert places("two") == [("ppo", "Pendulum-v1", 1, 1), ("sac", "Pendulum-v1", 2, 2)]


def test_a_lone_monitor_log_is_named_by_its_header():
    path = file('#{"t_start": 0, "env_id": "E-v0"}\nr,l,t\n2,5,1\n4,6,2\n', "mine/monitor.csv")
    assert places("mine") == places(path) == [("mine", "E-v0", 0, 3)]


def test_a_run_that_left_logs_in_two_folders_counts_once():
    monitor("logs/ppo/Pendulum-v1_1", 0, 0, [(1, 5, 1)])
    progress("logs/csv/PPO_1")
    reading = read_source(Path("logs"), Options())
    assert ([run.score for run in reading.runs], "another format: logs/csv/PPO_1" in reading.notes[0]) == ([1], True)


def test_the_one_run_in_a_folder_is_found_or_the_cause_is_named():
    file("{}", "trial/config.json")
    with pytest.raises(InputError, match="holds no log of returns"):
        read_run(Path("trial"))
    file("step,episode_return\n5,1\n12,3\n", "trial/out/returns.csv")
    file("step,loss\n5,1\n", "trial/out/losses.csv")
    assert (read_run(Path("trial")).kind, read_run(Path("trial")).points) == ("episodes", [(5, 1), (12, 3)])
    progress("trial/a")
    progress("trial/b")
    with pytest.raises(InputError, match=r"holds 2 runs and not one, in a/progress\.csv, b/progress\.csv"):
        read_run(Path("trial"))
