"""The filter bar, the figures and the download agree, in real Chromium."""

from playwright.sync_api import expect
from support.browsing import download, go
from support.dashboard import running_dashboard


def calls_shown(page):
    return page.locator("main > .heading p")


def test_going_back_restores_the_bar_with_the_figures(visit, example):
    page = visit(example)
    page.locator("select[name=where]").select_option("customer=acme")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".chips")).to_contain_text("customer=acme")
    page.go_back()
    expect(calls_shown(page)).to_contain_text("265 calls")
    expect(page.locator("select[name=where]")).to_have_value("")
    assert len(download(page)) == 265


def test_a_download_applies_what_the_bar_says(visit, example):
    page = visit(example)
    page.locator("select[name=where]").select_option("customer=acme")
    rows = download(page)
    assert {row["tag:customer"] for row in rows} == {"acme"}
    expect(calls_shown(page)).to_contain_text(f" {len(rows)} calls")
    expect(page).to_have_url(f"{example}?where=customer%3Dacme&currency=USD")


def test_the_command_lines_filters_show_in_the_bar_and_can_be_removed(visit):
    options = ("--since", "2026-10-07", "--where", "app=orders", "--where", "model=claude-sonnet-4-6")
    with running_dashboard("--example", *options) as dashboard:
        page = visit(dashboard.url)
        expect(page.get_by_label("From")).to_have_value("2026-10-07")
        expect(page.locator("[name=model]")).to_have_value("claude-sonnet-4-6")
        assert {row["tag:app"] for row in download(page)} == {"orders"}
        page.get_by_role("link", name="Remove the filter app=orders").click()
        page.get_by_label("From").fill("")
        page.locator("[name=model]").select_option("")
        page.get_by_role("button", name="Apply").click()
        go(page, "Findings")
        go(page, "Overview")
        expect(calls_shown(page)).to_contain_text("265 calls")


def test_from_after_through_is_explained_in_the_bar(visit, example):
    page = visit(f"{example}findings?where=app=orders", expected_status=400)
    page.get_by_label("From").fill("2026-10-09")
    page.get_by_label("Through").fill("2026-10-01")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".filters [role=alert]")).to_have_text(
        "From (2026-10-09) must be before Through (2026-10-01)."
    )
    page.get_by_label("From").fill("2026-09-09")
    page.get_by_label("Through").fill("2026-10-31")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".finding .top code")).to_contain_text(["tool_order"])
    expect(page.locator(".chips")).to_contain_text("app=orders")


def test_filters_outlast_a_visit_to_the_planner(visit, example):
    page = visit(f"{example}planner?where=customer%3Dacme")
    page.get_by_role("link", name="A service desk").click()
    page.locator("select[name=currency]").select_option("EUR")
    page.get_by_role("button", name="Calculate").click()
    expect(page.locator("#plan")).to_contain_text("EUR")
    go(page, "Overview")
    expect(calls_shown(page)).to_contain_text("EUR for 90 calls")
