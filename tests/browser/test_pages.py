"""What a user sees, in Chromium."""

import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright
from stored import CRASHED, store

from harness.reporter.report import write_report

ODD = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    chromium = (
        shutil.which("chromium") or shutil.which("chromium-browser") or pytest.fail("chromium is not on the PATH")
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1400, "height": 900})
        page.route(lambda url: not url.startswith(("file:", "data:", "http://127.0.0.1:")), lambda route: route.abort())
        expect.set_options(timeout=60_000)
        yield page


@pytest.fixture
def report():
    runs = [{"score": score, "curves": {"return": [1, score], "seconds": [1, 2], "kl": [1, 2]}} for score in range(12)]
    return write_report(store({"usual": {"E": runs[:6]}, ODD: {"E": [*runs[7:], CRASHED]}}, {"E": 0}), "study")


def test_mlflow_lists_the_runs_and_draws_a_curve(page, report, start):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page.goto(start("ui", "--port", port).stdout.readline().split()[-1])
    expect(page.get_by_role("link", name=f"{ODD} / E / 0")).to_be_visible()
    page.get_by_role("link", name="usual / E / 3").click()
    page.get_by_role("tab", name="Model metrics").click()
    expect(page.locator(".js-plotly-plot path.js-line").first).to_be_attached()
