import re

import pytest
from playwright.sync_api import expect, sync_playwright
from support.dashboard import CHROMIUM, running_dashboard


@pytest.fixture(scope="module")
def claude_code(unpacked):
    with running_dashboard(unpacked("claude-code")) as dashboard:
        yield dashboard.url


@pytest.fixture(scope="module")
def example():
    with running_dashboard("--example") as dashboard:
        yield dashboard.url


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, no other test could start an event loop."""
    if not CHROMIUM:
        pytest.skip("no Chromium is on PATH; on Debian, install the package chromium")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Open a page. The test fails on any console error, and on any request to somewhere else."""
    faults, contexts = [], []

    def open_page(url, expected_status=None, **options):
        home = url if url.startswith("file:") else url[: url.index("/", len("https://")) + 1]
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        # A page may poll once more after its test has stopped the server.
        expected = re.compile(f"responded with a status of {expected_status}|net::ERR_(CONNECTION|EMPTY)")

        def on_console(message):
            if message.type == "error" and not expected.search(message.text):
                faults.append(message.text)

        page.on("console", on_console)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.goto(url)
        return page

    yield open_page
    seen = list(faults)
    for context in contexts:
        context.close()
    assert not seen
