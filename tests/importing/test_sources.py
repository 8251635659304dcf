from pathlib import Path

import pandas as pd
import pytest
from foreign_files import file, read_runs
from stored import store

from harness import InputError, load_results
from harness.importing.anchors import read_anchors
from harness.store.results import Results

CLEAN = "variant,env,seed,score\nNA,E,0,1234.5\n0.10,E,1,-0.25\nNone é,E,2,7\n"
HEAD = "variant,env,seed,score\n"
EPISODES = "variant,env,seed,step,return\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("-", "\N{MINUS SIGN}"),
        "variant;env;seed;score\nNA;E;0;1.234,5\n0.10;E;1;-0,25\nNone é;E;2;7\n",
        'Runs, 2026\n\n Score ,note,SEED,Env,Variant\n"1,234.5",x,0.0,E,NA\n,,,,\n-.25,,1,E,0.10\n7,,2,E, None é,,\n',
        CLEAN.replace("0.10", f"{HEAD}0.10"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(content):
    runs = [(run.variant, run.seed, run.score) for run in read_runs(file(content))]
    assert runs == [("NA", 0, 1234.5), ("0.10", 1, -0.25), ("None é", 2, 7)]


@pytest.mark.parametrize(("row", "score"), [("a,E,0,1.234", 1.234), ("a;E;0;1,234", 1.234), ("a\tE\t0\t1,5", 1.5)])
def test_a_lone_mark_is_a_decimal_one_where_the_delimiter_says_so(row, score):
    assert read_runs(file(HEAD.replace(",", row[1]) + row))[0].score == score


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEAD + "a,E,0,1\n\na,E,0,2", "row 4: a on E, seed 0 is in row 2 already"),
        (HEAD + "a,E,0,", "row 2: the score is empty"),
        (HEAD + "a,E,0,n/a", "row 2: the score 'n/a' is not a finite number"),
        (HEAD + "a,E,0,inf", "not a finite number"),
        (HEAD + ",E,0,1", "row 2: the variant is empty"),
        (HEAD + "a,E,0.5,1", "row 2: the seed '0.5' is not a whole number"),
        (HEAD + "a,E,0,1,5", "row 2: it has more cells"),
        (HEAD + 'a,E,0,"1,234"', "could be 1234 or 1.234"),
        (HEAD + 'a,E,0,1.5\na,E,1,"2,5"', "row 3: the score '2,5' has another decimal mark"),
        (HEAD.replace(",", ";") + "a;E;0;1.234", "could be 1234 or 1.234"),
        ("title\nvariant,env,score\na,E,1", "row 2: the header lacks seed"),
        ("variant,env,seed,reward\na,E,0,1", "needs score"),
        ("variant,env,seed,score,Score\na,E,0,1,2", "two columns named score"),
        (HEAD, "no rows"),
        ('variant,env,seed,score,note\na,E,0,1,"again\nb,E,0,2,\n', "row 2: .* quote left open"),
        ("variant,env,seed,score,\na,E,0,12,5", "row 2: it has more cells"),
        (CLEAN.encode("cp1252"), "not text in UTF-8"),
        (HEAD + "\x1b[31ma,E,0,1", "row 2: the variant .* has control characters"),
        (EPISODES + "a,E,0,5,1\na,E,0,9,2\n" * 2, "row 4: every episode"),
        (EPISODES + "".join(f"a,E,0,{step % 5},{step}\n" for step in range(12)), "row 7: the steps of a on E, seed 0"),
    ],
)
def test_a_fault_is_named_with_its_row(content, cause):
    with pytest.raises(InputError, match=cause):
        read_runs(file(content))


def test_anchors_fix_the_best_only_where_it_is_given():
    assert read_anchors(file("env;random;best\nE;1,5;\nF;-2;3")) == {"E": (1.5, None), "F": (-2, 3)}
    with pytest.raises(InputError, match="row 2: the best score of E"):
        read_anchors(file("env,random,best\nE,1,1"))


def test_episodes_are_scored_on_the_last_hundred_in_order_of_step(harness):
    rows = [f"'=x,E,0,{10 * n},{n}\n" for n in range(150, 0, -1)] + ["b,E,0,1500,200\n"]
    file(EPISODES + "".join(rows))
    assert harness("report", "runs.csv", "--anchors", file("env,random\nE,0", "a.csv")).returncode == 0
    runs = load_results("runs").runs
    assert runs[["variant", "steps", "score", "normalized"]].iloc[0].tolist() == ["=x", 1500, 100.5, 100.5 / 200]


def test_episodes_that_end_on_one_step_count_alike():
    (run,) = read_runs(file(EPISODES + "".join(f"a,E,0,200,{n}\n" for n in range(301))))
    assert run.score == 150


def test_a_misspelt_anchor_is_pointed_out(harness):
    store({"a": {"E": [1], "F": [1]}}, {"E": 0, "F": 0}, threshold=0.9)
    harness("report", "study", "--anchors", file("env,random\nE,-1\nf,-1"), "--name", "kept")
    assert load_results("kept").notes[0] == "The anchors given have no row for F. Unused: f."
    assert Results("results").manifest("kept").threshold == 0.9


def test_imported_runs_join_our_own_with_warnings(harness):
    store({"ours": {"E-v5": [4, 6]}}, {"E-v5": 2})
    file(EPISODES + "theirs,E-v4,0,500,10\ntheirs,E-v4,1,500,8\n")
    assert harness("report", "study", "runs.csv").returncode == 0
    frames = load_results("study+runs")
    assert frames.table["mean"].tolist() == [3 / 8, 7 / 8]
    assert frames.notes[:2] == [
        "Runs on E-v4 are scored as E-v5, which is another version.",
        "Budgets differ on E-v5: ours had 100 steps, and theirs 500.",
    ]
    assert "Give another --name" in harness("report", "runs.csv", "--name", "study").stderr


@pytest.mark.matrix
def test_a_random_policy_is_measured_where_the_environment_is_installed(harness):
    done = harness("report", file(HEAD + "a,Nowhere-v0,0,100"))
    assert (done.returncode, "--anchors" in done.stderr, Path("results").exists()) == (2, True, False)
    assert harness("report", file(HEAD + "a,CartPole-v1,0,100")).returncode == 0
    assert pd.read_csv("results/runs/anchors.csv")["random"][0] == pytest.approx(22, abs=1.5)


def curve(steps, column="return", env="E"):
    rows = "".join(f"a,{env},{seed},{step},{10 * n}\n" for seed in range(2) for n, step in enumerate(steps))
    return file(EPISODES.replace("return", column) + rows)


@pytest.mark.parametrize(
    ("steps", "env", "cause"),
    [
        ([0, 70, 200], "E", "row 2: no episode ends at step 0"),
        ([2048, 6144, 8192], "CartPole-v1", "3,072 steps apart, and an episode there has at most 500"),
    ],
)
def test_rows_that_cannot_be_episodes_get_a_question_whose_answers_work(steps, env, cause):
    with pytest.raises(InputError, match=f"{cause}. Are these evaluations. Then give --column eval_return=return"):
        read_runs(curve(steps, env=env))
    for column, score in (("eval_return", 20), ("episode_return", 10)):
        renamed = read_runs(curve(steps, column, env))[0]
        flagged = read_runs(curve(steps, env=env), columns={column: "return"})[0]
        assert (renamed.score, renamed.last_step) == (flagged.score, flagged.last_step) == (score, steps[-1])


def test_rows_that_may_be_evaluations_get_a_warning():
    assert "eval_return" in read_runs(curve([200, 400, 600], env="Pendulum-v1"))[0].notes[0]
    assert not read_runs(file(EPISODES + "a,E,0,5,1\na,E,0,9,2\na,E,0,20,2\n"))[0].notes


def test_the_episodes_of_the_last_evaluation_are_averaged():
    assert read_runs(curve([9, 5, 9], "eval_return"))[0].score == 10


def test_a_column_that_looks_like_a_hyperparameter_gets_a_warning():
    rows = "".join(f"a,E,{seed},1,{seed // 2},{seed + 0.5},x\n" for seed in range(4))
    (note,) = read_runs(file("variant,env,seed,score,lr,hours,host\n" + rows))[0].notes
    assert "'lr' differs" in note


@pytest.mark.parametrize("other", ["PPÓ", "ppó.", "ppo\N{COMBINING ACUTE ACCENT}"])
def test_a_label_spelled_in_two_ways_gets_a_warning(other):
    runs = read_runs(file(EPISODES + f"ppó,E,0,5,1\n{other},E,0,9,2\nsac,E,0,9,2\n"))
    assert ["spelled differently" in "".join(run.notes) for run in runs] == [True, True, False]
