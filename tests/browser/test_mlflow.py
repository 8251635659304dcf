"""MLflow's UI in Chromium, as a user comes to it."""

import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright
from stored import store

ODD = "<img src=x onerror=alert(1)> and then a good many more words"


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.fail("There is no chromium.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1400, "height": 900})
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        yield page


def test_the_home_page_and_the_printed_link_lead_to_the_runs(page, start):
    runs = [{"score": score, "curves": {"return": [1, score]}} for score in range(4)]
    store({"usual": {"E": runs}, ODD: {"E": runs}}, {"E": 0})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    link = start("ui", "--port", port).stdout.readline().split()[-1]

    page.goto(f"http://127.0.0.1:{port}")
    page.get_by_role("link", name="study", exact=True).click()
    expect(page.get_by_role("link", name=f"s0: {ODD} / E")).to_be_visible()
    assert not page.get_by_text("Ask questions about your").is_visible()
    page.get_by_role("link", name="s3: usual / E").click()
    expect(page.get_by_role("link", name="normalized", exact=True)).to_be_visible()
    page.get_by_role("tab", name="Model metrics").click()
    expect(page.locator(".js-plotly-plot path.js-line").first).to_be_attached()

    # As in a browser whose user has chosen the other mode.
    page.evaluate("""localStorage["mlflow.workflowType_v1"] = '"genai"'""")
    page.goto("about:blank")
    page.goto(link)
    expect(page.get_by_role("link", name="s3: usual / E")).to_be_visible()
