"""The server's guards and its answers to bad input."""

import signal
import socket

import httpx
import pytest
from support import logs
from support.dashboard import running_dashboard

VIEWS = (
    "",
    "savings",
    "profile",
    "compaction",
    "findings",
    "conversations",
    "policies",
    "compare",
    "planner",
    "calls.csv",
)


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("shop.example", 403), ("127.0.0.1.example", 403)],
)
def test_without_a_token_only_loopback_names_are_served(example, host, status):
    assert httpx.get(example, headers={"host": host}).status_code == status


def test_it_is_read_only_and_admits_nothing_from_elsewhere(example):
    assert httpx.post(example).status_code == httpx.delete(f"{example}findings").status_code == 405
    policy = httpx.get(example).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_another_address_needs_a_token(cli):
    result = cli("ui", "--example", "--host", "0.0.0.0")
    assert result.exit_code == 2 and "--token" in result.stderr


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("ui", "--example", "--port", taken.getsockname()[1])
    assert result.exit_code == 2 and "--port" in result.stderr


def test_a_token_guards_every_address_and_is_never_printed():
    with running_dashboard("--example", "--token", "sésame") as dashboard, httpx.Client() as client:
        for view in (*VIEWS, "version", "?token=wrong"):
            refused = client.get(dashboard.url + view)
            assert refused.status_code == 401 and "claude" not in refused.text
        assert client.get(dashboard.url, headers={"authorization": "Bearer sésame".encode()}).is_success
        page = client.get(f"{dashboard.url}?token=sésame&currency=EUR", follow_redirects=True)
        assert page.is_success and page.url == f"{dashboard.url}?currency=EUR"
        dashboard.process.send_signal(signal.SIGINT)
        assert dashboard.process.wait(20) == 0
        assert dashboard.process.stderr.read() == ""


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("?since=soon", 400, "Cannot read the date"),
        ("?since=2026-10-09&until=2026-10-01", 400, "must be before"),
        ("findings?currency=XXX", 400, "No exchange rate"),
        ("calls.csv?where=app", 400, "KEY=VALUE"),
        ("conversation?call=none", 400, "not among"),
        ("conversations?page=-9e9&q=%00%27", 200, "0 found"),
        ("conversations?page=999999999999999999999", 200, "in all"),
        ("compare?before=app=orders", 200, "both sides"),
        ("compare?at=2030-01-01", 200, "too little data"),
        ("compare?at=2020-01-01&since=2026-10", 200, "between From and Through"),
        ("?unit=year", 200, "Spend by day"),
        ("nowhere", 404, "no page"),
        ("?model=other", 200, "No calls match"),
        ("?since=0001-01-01&until=9999-12-30", 200, "265 calls"),
        ("findings?since=7d&where=app=", 200, "No calls match"),
        ("planner?models=nonesuch&prefix=1", 200, "nonesuch"),
        ("planner?models=claude-sonnet-4-6&prefix=9k&currency=XXX", 200, "No exchange rate"),
    ],
)
def test_an_odd_address_is_explained(example, address, status, message):
    response = httpx.get(example + address)
    assert response.status_code == status and message in response.text


def test_every_view_copes_with_calls_that_lack_time_price_and_usage(home):
    untimed = logs.exchange("a", time=None, response=logs.answer(model="nonesuch"))
    cut_off = logs.exchange("b", time=None, response=logs.answer("b") | {"usage": None})
    with (
        logs.write(home / "log.jsonl", untimed, cut_off).open() as log,
        running_dashboard("-", stdin=log) as dashboard,
    ):
        pages = {view: httpx.get(dashboard.url + view).raise_for_status().text for view in VIEWS}
    assert "unknown without prices" in pages["savings"]
    assert "which have no time" in pages[""]


def test_the_command_lines_filters_hold_unless_the_address_replaces_them():
    with running_dashboard("--example", "--where", "app=reviews") as dashboard:
        assert "60 calls," in httpx.get(dashboard.url).text
        assert "25 calls," in httpx.get(f"{dashboard.url}?where=app=contracts").text
