"""`harness report` with labels, choices and flags, and what its report then says."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from foreign_files import file
from stored import store

from harness import load_results
from harness.store.results import Results

pytestmark = pytest.mark.usefixtures("without_curves")
SCORES = "variant,env,seed,score\n"


def progress(folder, score, steps=200):
    rows = f"{steps // 4},0,\n{steps // 2},1,\n{steps},{score},{2 * score}\n"
    return file(f"time/total_timesteps,rollout/ep_rew_mean,eval/mean_reward\n{rows}", f"{folder}/progress.csv")


def scores(name):
    return load_results(name).runs.groupby("variant", sort=False)["score"].agg(list).to_dict()


def page(name):
    return Path(f"results/{name}/table.md").read_text()


def test_a_label_names_a_variant_and_gathers_its_seeds(harness):
    sources = [f"lr=0.1={progress('a=b', 3)}", f"lr=0.1={progress('c', 5)}", f"other={progress('d', 7).parent}"]
    assert harness("report", *sources, sources[0]).returncode == 0
    assert scores("lr=0.1+other") == {"lr=0.1": [3, 5], "other": [7]}
    assert load_results("lr=0.1+other").runs[["seed", "steps"]].values.tolist() == [[0, 200], [1, 200], [0, 200]]
    assert "score is the last mean of training returns that it logged" in page("lr=0.1+other")


def test_unnumbered_runs_are_not_pooled_without_a_label_nor_counted_twice(harness):
    assert "LABEL=PATH" in harness("report", progress("a/ppo", 3), progress("b/ppo", 5)).stderr
    assert "hold the same run" in harness("report", "x=a", f"x={progress('copy', 3)}").stderr


def test_a_label_tells_apart_the_variants_of_a_source_that_has_several(harness):
    store({"a": {"E": [1]}, "b": {"E": [2]}}, {"E": 0})
    harness("report", "old=study", f"new={file(SCORES + 'a,E,0,3')}", "--baseline", "new")
    assert scores("old+new") == {"a (old)": [1], "b (old)": [2], "new": [3]}


def test_envs_and_variants_choose_from_a_table_before_any_anchor_is_needed(harness):
    file(SCORES + "a,A,0,1\na,B,0,9\nb,A,0,2\nb,C,0,9\nc,A,0,4\n")
    anchors = ["--anchors", file("env,random\nA,0", "a.csv")]
    assert harness("report", "runs.csv", *anchors, "--envs", "A", "--variants", "b,a").returncode == 0
    assert load_results("runs").table["mean"].tolist() == [0.5, 1]
    assert "give --envs A." in harness("report", "runs.csv", "--raw").stdout
    assert "Unknown variant 'd'" in harness("report", "runs.csv", "--variants", "d").stderr
    assert "leave no run of C" in harness("report", "runs.csv", "--variants", "a", "--envs", "A,C").stderr


def test_they_choose_from_our_own_experiment_and_leave_it_whole(harness):
    store({label: {"E": [n], "F": [9]} for n, label in enumerate(["a", "b, big", "c"], 2)}, {"E": 0, "F": 0})
    before = Results("results").manifest("study")
    assert harness("report", "study", "--envs", "E", "--variants", "b, big,c").returncode == 0
    assert pd.read_csv("results/study/table.csv")["mean"].tolist() == [0.75, 1]
    assert "Against b, big" in page("study")
    assert Results("results").manifest("study") == before
    harness("report", "study", "--variants", "c", "--name", "part")
    assert scores("part") == {"c": [4, 9]}


def test_all_missing_anchors_are_named_before_any_is_measured(harness):
    done = harness("report", file(SCORES + "a,CartPole-v1,0,9\na,Nowhere-v0,0,1\na,os:Else-v0,0,1\n"))
    assert "random policy on Nowhere-v0, os:Else-v0." in done.stderr
    assert (done.returncode, "--raw" in done.stderr, Path("results").exists()) == (2, True, False)


def test_a_raw_report_needs_no_anchor_and_compares_within_each_environment(harness):
    means = {("a", "E"): 10, ("b", "E"): 20, ("a", "F"): 5000, ("b", "F"): 5000}
    file(SCORES + "".join(f"{v},{env},{n},{mean + n - 2}\n" for (v, env), mean in means.items() for n in range(5)))
    assert harness("report", "runs.csv", "--raw").returncode == 0
    found = pd.read_csv("results/runs/raw-differences.csv")
    assert found[["env", "difference", "verdict"]].values.tolist() == [["E", 10, "better"], ["F", 0, "cannot tell yet"]]
    assert found["p_adjusted"][0] == pytest.approx(2 * 2 / 252)
    assert "20 [18, 22]" in page("runs")
    assert ("random policy" in page("runs"), Path("results/_anchors").exists()) == (False, False)
    harness("report", "runs", "--anchors", file("env,random\nE,0\nF,0", "a.csv"))
    assert ("random policy" in page("runs"), Path("results/runs/raw-differences.csv").exists()) == (True, False)


def test_a_table_that_names_no_task_is_raw_unless_its_file_has_anchors(harness):
    file(",a,b\n0,1,4\n", "maze.csv")
    for row, expected in (("other", [np.nan] * 2), ("maze", [0.25, 1])):
        assert harness("report", "maze.csv", "--anchors", file(f"env,random\n{row},0")).returncode == 0
        np.testing.assert_equal(load_results("maze").runs["normalized"].tolist(), expected)


def test_variants_that_were_scored_in_different_ways_are_named(harness):
    store({"ours": {"E": [1]}}, {"E": 0})
    progress("sb3", 3)
    np.savez("evaluations.npz", timesteps=[100], results=[[5, 9]])
    sources = ["study", "sb3", "npz=evaluations.npz", "--name", "all"]
    assert "give --env" in harness("report", *sources).stderr
    harness("report", *sources, "--env", "E")
    assert scores("all") == {"ours": [1], "sb3": [3], "npz": [7]}
    assert load_results("all").runs["scored_from"].tolist() == ["episodes", "means", "evaluations"]
    assert (
        "scored in different ways. ours: the mean return of all its 7 training episodes. sb3: the last mean of "
        "training returns that it logged. npz: the mean return of its last evaluation."
    ) in page("all")
    assert "Import its files again" in harness("report", "all", "--score", "evaluation").stderr
    harness("report", *sources, "--env", "E", "--score", "evaluation")
    assert scores("all") == {"ours": [2], "sb3": [6], "npz": [7]}
    assert "different ways" not in page("all")


def test_imported_curves_share_one_grid_which_is_that_of_our_own_runs(harness):
    for name, steps in (("a", 1000), ("b", 977), ("c", 33)):
        progress(f"logs/{name}", 3, steps)
    harness("report", "logs")
    steps = load_results("logs").curves.groupby("variant")["step"].agg(list)
    assert steps["a"][-1] == 1000
    assert all(own == steps["a"][: len(own)] and len(own) >= 10 for own in steps)
    store({"ours": {"E": [1]}}, {"E": 0})
    harness("report", "study", "logs/b", "--env", "E")
    assert load_results("study+b").curves.query("variant == 'b'")["step"].tolist() == list(range(1, 978))


def test_the_methods_claim_nothing_of_imported_runs(harness):
    provenance = {"versions": {"torch": "2"}, "hardware": {"cpu": "a CPU"}}
    store({"ours": {"E": [{"score": 1, "provenance": provenance, "cpu_seconds": 7200}]}}, {"E": 0})
    harness("report", "study", file(SCORES + "theirs,E,0,2"))
    methods = page("study+runs").partition("## Methods")[2]
    assert "The runs that were not imported took 2 CPU hours" in methods
    assert "of 100 steps where that is known" in methods
    harness("report", "runs.csv", "--anchors", file("env,random\nE,0", "a.csv"))
    methods = page("runs").partition("## Methods")[2]
    assert not [claim for claim in ("We ran", "hours", "steps", "diverged", "episodes") if claim in methods]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--column", "eval_return=rewrad"], "nothing that was read has a column or tag named 'rewrad'"),
        (["--column", "reward=x"], "The roles are variant, env"),
        (["--column", "score"], "ROLE=NAME"),
        (["--layout", "variant/sede"], "Did you mean 'seed'"),
        (["--envs", "E"], "use --env"),
        (["--raw", "--anchors", "a.csv"], "Leave out --raw or --anchors"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_refused(harness, flags, cause):
    done = harness("report", progress("ppo", 1), *flags)
    assert (done.returncode, cause in done.stderr) == (2, True)
