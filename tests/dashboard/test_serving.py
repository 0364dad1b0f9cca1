"""A dashboard that runs for long: time passes, prices change, it is restarted, or it sits behind a proxy."""

import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect
from support import clickhouse, logs
from support.browsing import go
from support.dashboard import running_dashboard
from support.tls_proxy import TlsProxy

PRICE = """
[[prices]]
provider = "anthropic"
model = "house-model"
input = 1000
output = 0
"""


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


@pytest.mark.parametrize(("options", "query"), [((), "?since=7d"), (("--since", "7d"), "")])
def test_calls_age_out_of_a_relative_range(visit, home, options, query):
    def call(name, started):
        return logs.exchange(name, time=datetime.fromtimestamp(started, UTC).isoformat())

    with running_dashboard(
        log := logs.write(home / "log.jsonl", call("new", time.time())), *options
    ) as dashboard:
        page = visit(f"{dashboard.url}profile{query}")
        bill = page.locator(".frame.chosen h2")
        expect(bill).to_contain_text("0.0045")
        # The server has started and drawn a page, so these seconds need only cover one more.
        leaves = time.time() + 8
        logs.write(log, call("old", leaves - 7 * 86_400), call("new", time.time()))
        while "0.0090" not in bill.inner_text() and time.time() < leaves:
            page.reload()
        expect(bill).to_contain_text("0.0090")
        time.sleep(max(leaves - time.time(), 0))
        page.reload()
        assert "0.0045" in bill.inner_text()


@pytest.mark.parametrize("source", ["file", "ledger"])
def test_a_new_price_shows_on_the_next_reload(visit, cli, home, source):
    log = logs.write(home / "log.jsonl", logs.exchange(response=logs.answer(model="house-model")))
    if source == "ledger":
        cli("import", log)
    with running_dashboard(*([log] if source == "file" else [])) as dashboard:
        page = visit(dashboard.url, expected_status=503)
        expect(page.locator("#cost")).to_contain_text("100.0% of calls unpriced")
        for text, shown in [
            (PRICE, "1.00 USD for 1 call"),
            ("[[prices", "cachebill.toml"),
            (PRICE.replace("1000", "2000"), "2.00 USD for 1 call"),
        ]:
            (home / "cachebill.toml").write_text(text)
            page.reload()
            assert shown in page.locator("main").inner_text()
        go(page, "Profile")
        expect(page.locator(".frame.chosen h2")).to_contain_text("2.00 USD")


def test_after_a_restart_an_open_page_asks_for_the_token_and_keeps_its_filters(browser):
    options = ("--example", "--token", "pass word", "--port", clickhouse.free_port())
    with browser.new_page() as page:
        for _ in range(2):
            with running_dashboard(*options) as dashboard:
                if page.url == "about:blank":
                    page.goto(f"{dashboard.url}policies?currency=EUR")
                expect(page.get_by_role("heading", level=1)).to_have_text("This dashboard needs its token")
                sign_in(page, "pass word")
                expect(page.locator("#policy-table thead")).to_contain_text("EUR")


def test_signing_in_behind_a_tls_proxy(visit, home):
    log = logs.write(home / "log.jsonl", logs.exchange("a"))
    with (
        running_dashboard(log, "--token", "pass word") as dashboard,
        closing(TlsProxy(dashboard.url, "/llm/bill/", home)) as proxy,
    ):
        page = visit(f"{proxy.url}findings?currency=EUR", expected_status=401, ignore_https_errors=True)
        sign_in(page, "wrong")
        expect(page.get_by_role("heading", level=1)).to_have_text("That is not the token")
        sign_in(page, "pass word")
        expect(page).to_have_url(f"{proxy.url}findings?currency=EUR")
        [cookie] = page.context.cookies()
        assert cookie["secure"] and cookie["httpOnly"] and "pass word" not in cookie["value"]
        go(page, "Overview")
        logs.write(log, logs.exchange("a"), logs.exchange("b", 1))
        expect(page.locator("main")).to_contain_text("2 calls,")
        # Chromium saves no download from a host whose certificate it does not know.
        link = page.get_by_role("link", name="Download CSV")
        assert len(link.evaluate("link => fetch(link.href).then(answer => answer.text())").splitlines()) == 3


def test_a_page_follows_a_clickhouse_ledger_through_an_outage(visit, cli, home, monkeypatch):
    if not clickhouse.BINARY:
        pytest.skip("clickhouse-server is not installed; run scripts/install-clickhouse")
    [server] = clickhouse.start_cluster(home / "clickhouse", 1)
    monkeypatch.setenv("CACHEBILL_LEDGER", f"clickhouse://{server.address}/bill")

    def add(name, seconds):
        assert cli("import", logs.write(home / f"{name}.jsonl", logs.exchange(name, seconds))).exit_code == 0

    try:
        add("a", 0)
        with running_dashboard() as dashboard:
            overview, profile = visit(dashboard.url), visit(f"{dashboard.url}profile")
            expect(overview.locator("main")).to_contain_text("1 call,")
            add("b", 1)
            expect(overview.locator("main")).to_contain_text("2 calls,")
            expect(profile.locator(".frame.chosen h2")).to_contain_text("0.0090")
            server.kill()
            expect(overview.get_by_role("status")).to_contain_text("Not up to date")
            server.start()
            add("c", 2)
            expect(overview.locator("main")).to_contain_text("3 calls,")
            expect(overview.get_by_role("status")).to_be_empty()
    finally:
        server.kill()
