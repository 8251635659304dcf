"""The report's page in Chromium, at a phone's width and a desktop's, against the CSV files beside it."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from stored import CRASHED, store

from harness.registry.fingerprint import digest
from harness.reporter.report import write_report
from harness.store.records import EnvEntry
from harness.store.results import Results

MARKUP, LONG = "</script><img src=x onerror=alert(1)> <b>&amp;", "学習率を下げた方策 " + "very_long_name" * 5
VARIANTS, ENVS = ["usual", MARKUP, LONG], ["Hopper-v5", "<i>Среда</i>", *(f"InvertedPendulum-v{n}" for n in range(5))]
PUBLISHED = Path(__file__).parents[2] / "results/published"
PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}


def run(score, seed):
    """Its curve ends at its score. The machine was busier for later seeds."""
    seconds = 10 * (1 + seed)
    curves = {"return": [0, score / 4, score / 2, score], "kl": [4, 3, 2, score / 1000]}
    curves["seconds"] = [seconds * share for share in (0.25, 0.5, 0.75, 1)]
    return {"score": score, "curve_steps": [25, 50, 75, 100], "curves": curves, "seconds": seconds, "cpu_seconds": 8}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    rng = np.random.default_rng(0)
    scores = {
        variant: {env: [run(rng.normal(mean, 150), seed) for seed in range(3)] for env in ENVS}
        for variant, mean in zip(VARIANTS, (900, 1500, 950), strict=True)
    }
    scores[LONG][ENVS[2]][1] = CRASHED
    scores["usual"][ENVS[0]][0]["notes"] = ["It left the fast path."]
    return write_report(
        store(scores, dict.fromkeys(ENVS, -20), folder=tmp_path_factory.mktemp("study")), "study"
    ).folder


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    def runs(rate, clip, scale):
        config = {"class": "PPO", "lr": rate, "clip": clip}
        return [{"score": scale * rate + clip + seed, "algorithm": config} for seed in range(3)]

    cells = [(rate, clip) for rate in (1, 2, 4) for clip in (3, 5)]
    scores = {f"lr={rate}, clip={clip}": {"E": runs(rate, clip, 3), "F": runs(rate, clip, -1)} for rate, clip in cells}
    return write_report(store(scores, {"E": 0, "F": -9}, folder=tmp_path_factory.mktemp("grid")), "study").folder


@pytest.fixture(scope="module")
def scaling(tmp_path_factory):
    def runs(workers, needed):
        evaluations = [[(step, 5.0 * (step >= needed + 10 * seed)) for step in range(10, 101, 10)] for seed in range(3)]
        return [run(1, 0) | {"workers": workers, "mode": "interleaved", "evaluations": own} for own in evaluations]

    scores = {f"A3C workers={n}": {"E": runs(n, 20 + 10 * n), "F": runs(n, 40)} for n in (1, 2, 4)}
    envs = [EnvEntry(name=env, steps=100, anchor=digest(env), reference=5) for env in "EF"]
    results = store(scores, {"E": 0, "F": 0}, folder=tmp_path_factory.mktemp("scaling"), envs=envs, score="evaluation")
    return write_report(results, "study").folder


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.fail("chromium is not on the PATH")
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(params=[PHONE, DESKTOP], ids=["phone", "desktop"])
def visit(request, chromium):
    """Opens a report. It may ask for no other file, raise no error and open no dialog."""
    pages, faults = [], []

    def call(folder, **options):
        address = (folder / "report.html").as_uri()
        pages.append(page := chromium.new_page(viewport=request.param, has_touch=request.param is PHONE, **options))
        page.route(lambda url: url != address, lambda route: (faults.append(route.request.url), route.abort()))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        return page

    yield call
    for page in pages:
        page.close()
    assert not faults


def read(folder, stem):
    return pd.read_csv(folder / f"{stem}.csv")


def choose(page, kind, first, *others):
    is_folded = page.locator("#choice summary").is_visible()
    if is_folded:
        page.locator("#choice summary").click()
    page.get_by_role("button", name=f"Only {first}", exact=True).click()
    for name in others:
        page.locator("#choice label").filter(has_text=name).locator(f"[name={kind}]").check()
    if is_folded:
        page.locator("#choice summary").click()


def traces(page, section, kind=None):
    """Returns what Plotly has drawn in the section's first panel."""
    plot = page.locator(f"{section} .panel:visible .plot").first
    plot.scroll_into_view_if_needed()
    page.wait_for_function("plot => !stale.has(plot.closest('.panel'))", arg=plot.element_handle())
    drawn = plot.evaluate("plot => plot.data")
    assert plot.locator(".trace, .hm").count() == len(drawn)
    return [trace for trace in drawn if kind is None or trace["meta"]["is"] == kind]


def cut_off(page):
    """Returns the text of whatever reaches past the page's edge or scrolls sideways."""
    return page.evaluate(
        """() => [document.documentElement, ...document.querySelectorAll(".table, .forest .row, main > *")]
            .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent.trim().slice(0, 60))"""
    )


def test_the_first_screen_has_the_answer_and_nothing_is_cut_off(visit, study):
    page, verdicts = visit(study), read(study, "verdicts").set_index("variant")
    difference, low, high = verdicts.loc[MARKUP, ["difference", "difference_low", "difference_high"]]
    interval = f"{difference:.2f} [{low:.2f}, {high:.2f}]"
    expect(page.get_by_text(f"Better than usual: {MARKUP}, by {interval}")).to_be_in_viewport(ratio=1)
    row = page.locator(".forest .row").filter(has_text=MARKUP)
    expect(row.get_by_text("better")).to_be_in_viewport(ratio=1)

    def x(mark):
        box = mark.bounding_box()
        return box["x"] + box["width"] / 2

    tick, zero = page.locator(".axis .track span").last, x(row.locator(".zero"))
    scale = float(tick.text_content()) / (x(tick) - zero)
    assert (x(row.locator(".mean")) - zero) * scale == pytest.approx(difference, abs=0.005)
    assert row.locator(".interval").bounding_box()["width"] * scale == pytest.approx(high - low, abs=0.005)
    by_env = read(study, "by-environment").query("variant == @MARKUP")["difference"].tolist()
    assert [(x(mark) - zero) * scale for mark in row.locator(".env").all()] == pytest.approx(by_env, abs=0.005)
    page.locator("#runs").scroll_into_view_if_needed()
    expect(page.get_by_role("cell", name="It left the fast path.")).to_be_visible()
    assert not cut_off(page)


def test_every_link_leads_somewhere(visit, study):
    page = visit(study)
    targets = page.locator("a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert {"runs.csv", "table.tex", "curves.pdf", "verdicts.pdf", "#runs", "#notes"} <= set(targets)
    assert [t for t in targets if not (page.locator(t).count() if t[0] == "#" else (study / unquote(t)).exists())] == []
    sections = page.locator("section:not(#variants, #methods):not(:has(.files a))")
    assert sections.evaluate_all("sections => sections.map(one => one.id)") == []


def test_one_choice_drives_every_chart(visit, study):
    page, env = visit(study), ENVS[1]
    choose(page, "variant", "usual", MARKUP)
    expect(warning := page.locator(".forest").get_by_text("not of the chosen ones")).to_be_hidden()
    choose(page, "env", env)
    expect(warning).to_be_visible()
    runs = read(study, "runs").query("env == @env and variant != @LONG")
    scores = runs.groupby("variant", sort=False)["score"]
    for section, scale in (("#curves", 1), ("#diagnostics", 1000)):
        expect(page.locator(f"{section} .panel:visible h3")).to_have_text([env])
        assert [scale * mean["y"][-1] for mean in traces(page, section, "mean")] == pytest.approx(
            scores.mean().tolist()
        )
    widths = [band["y"][3] - band["y"][4] for band in traces(page, "#curves", "band")]
    assert widths == pytest.approx((2 * scores.sem()).tolist())
    for profile, (_, own) in zip(traces(page, "#profiles"), runs.groupby("variant", sort=False), strict=True):
        assert profile["y"] == pytest.approx([(own["normalized"] > bar + 1e-12).mean() for bar in profile["x"]])
    assert page.locator(".forest .env:visible").count() == 1
    assert page.locator("#runs tr:not([hidden]) [data-label=Key]").all_text_contents() == runs["key"].tolist()


def test_curves_are_shown_by_seed_smoothed_by_cpu_seconds_and_enlarged(visit, study):
    page, runs = visit(study), read(study, "runs").query("env == 'Hopper-v5' and variant == 'usual'")
    controls, mean = page.locator("#curves"), runs["score"].mean()
    choose(page, "variant", "usual")
    controls.get_by_label("Each seed").check()
    (seeds,) = traces(page, "#curves", "seeds")
    assert seeds["y"][3::5] == pytest.approx(runs["score"].tolist())
    assert seeds["hovertext"][3::5] == [f"usual, seed {seed}" for seed in runs["seed"]]
    expect(controls.get_by_text("Thin lines are the seeds")).to_be_visible()
    expect(controls.get_by_text("Bands are")).to_be_hidden()

    controls.get_by_label("Against").select_option("CPU seconds")
    assert traces(page, "#curves", "seeds")[0]["x"][3::5] == pytest.approx(runs["cpu_seconds"].tolist())
    (line,) = traces(page, "#curves", "mean")
    assert (line["x"][-1], line["y"][-1]) == pytest.approx((runs["cpu_seconds"].median(), mean))

    controls.get_by_label("Against").select_option("steps")
    controls.get_by_label("Smoothing").fill("3")
    expected = mean * np.array([0, (0 + 0.25 + 0.5) / 3, (0.25 + 0.5 + 1) / 3, (0.5 + 1) / 2])
    assert traces(page, "#curves", "mean")[0]["y"] == pytest.approx(expected.tolist())
    expect(controls.get_by_text("centred mean of 3 points")).to_be_visible()

    drawing = controls.locator(".main-svg").first
    before = drawing.bounding_box()
    controls.get_by_role("button", name="Enlarge").first.click()
    expect(drawing).to_have_attribute("height", str(round(0.75 * page.viewport_size["height"])))
    assert drawing.bounding_box()["height"] > 1.5 * before["height"]
    assert not cut_off(page)


def test_runs_sort_by_their_full_values_with_missing_ones_last(visit, study):
    page, runs = visit(study), read(study, "runs")
    keys, table = page.locator("#runs [data-label=Key]"), page.locator("#runs")
    table.scroll_into_view_if_needed()
    for ascending in (True, False):
        table.get_by_role("button", name="Normalized").click()
        ordered = runs.sort_values("normalized", ascending=ascending, kind="stable")
        shown = runs.set_index("key").loc[keys.all_text_contents(), "normalized"]
        np.testing.assert_array_equal(shown, ordered["normalized"])
    table.get_by_role("button", name="Status").click()
    expect(table.locator("tbody tr").first).to_contain_text(re.compile("crashed.*ValueError: oops"))


def test_names_stay_text_in_a_chart(visit, study):
    page = visit(study)
    choose(page, "variant", MARKUP)
    traces(page, "#curves")
    plot = page.locator("#curves .plot").first
    plot.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 1, pointNumber: 2}])")
    expect(plot.locator(".hovertext")).to_contain_text(MARKUP)
    assert page.locator("img, main i:not(.track i)").count() == 0


def test_tables_and_the_answer_need_no_scripts(visit, study):
    page = visit(study, java_script_enabled=False)
    expect(page.locator(".forest .mean").first).to_be_visible()
    expect(page.locator("#choice")).to_be_hidden()
    expect(page.get_by_role("link", name="curves.pdf")).to_be_visible()
    means = page.locator("#table [data-label=Mean]").all_inner_texts()
    assert [text.split()[0] for text in means] == [f"{mean:.2f}" for mean in read(study, "table")["mean"]]


def test_a_dark_page_prints_whole_and_light(visit, study):
    page = visit(study, color_scheme="dark")
    traces(page, "#curves")
    ink = "document.querySelector('#curves .xtick text').style.fill"
    assert page.evaluate(ink) == "rgb(228, 232, 237)"
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    # No time may pass, since a printer gives none.
    drawn = "dispatchEvent(new Event('beforeprint')); document.querySelectorAll('.panel:has(.trace)').length"
    assert page.evaluate(drawn) == 2 * len(ENVS) + 1
    assert page.evaluate(ink) == "rgb(27, 31, 36)"
    assert not cut_off(page)


def test_a_grid_opens_with_its_heat_map(visit, grid):
    page = visit(grid)
    expect(page.locator("header .plot").first).to_be_in_viewport(ratio=0.9)
    expect(page.locator("header")).not_to_contain_text("Better than")
    means = read(grid, "sensitivity").pivot(index="lr", columns="clip", values="mean")
    np.testing.assert_allclose(traces(page, "header")[0]["z"], means)
    cells = page.locator("header .plot:visible .heatmap-label text")
    expect(cells.locator("[style*=bold]")).to_have_text([f"{means.max(axis=None):.2f}"])
    choose(page, "env", "F")
    choose(page, "variant", "lr=2, clip=5")
    mean = read(grid, "runs").query("env == 'F' and variant == 'lr=2, clip=5'")["normalized"].mean()
    assert traces(page, "header")[0]["z"] == [[None, None], [None, pytest.approx(mean)], [None, None]]
    expect(cells).to_have_text([f"{mean:.2f}"])
    expect(page.get_by_text("This answer does not follow")).to_be_visible()


def test_worker_scaling_opens_with_speed_ups_against_the_ideal(visit, scaling):
    page, overall = visit(scaling), read(scaling, "speed-up")
    expect(page.get_by_text(f"4 workers, projected: A3C by {overall['projected'].iloc[-1]:.2f}")).to_be_in_viewport()
    expect(page.locator("header .plot").first).to_be_in_viewport(ratio=0.9)
    ideal, projected = traces(page, "header")
    assert ideal["x"] == ideal["y"] == projected["x"] == [1, 2, 4]
    assert projected["y"] == pytest.approx(overall["projected"].tolist())
    choose(page, "env", "F")
    in_one = read(scaling, "speed-up-by-env").query("env == 'F'")["projected"]
    assert traces(page, "header")[1]["y"] == pytest.approx(in_one.tolist())


@pytest.fixture(scope="module")
def objectives(tmp_path_factory):
    shutil.copytree(PUBLISHED / "ppo-objectives", (folder := tmp_path_factory.mktemp("published")) / "ppo-objectives")
    return write_report(Results(folder), "ppo-objectives").folder


def test_two_published_objectives_on_hopper_are_two_curves(visit, objectives):
    page = visit(objectives)
    expect(page.get_by_text("Worse than clip 0.2: no clip")).to_be_in_viewport(ratio=1)
    assert not cut_off(page)
    choose(page, "variant", "no clip", "clip 0.2")
    choose(page, "env", "Hopper-v5")
    assert [mean["hovertext"] for mean in traces(page, "#curves", "mean")] == ["no clip", "clip 0.2"]
    assert page.locator("#curves .plot:visible").bounding_box()["width"] > 0.7 * page.viewport_size["width"]
