"""Figures that could mislead, and finding one's way in real traffic, in real Chromium."""

import gzip
import re
from math import ceil

import pytest
from playwright.sync_api import expect
from support import logs
from support.browsing import PHONE, go
from support.dashboard import running_dashboard


def numbers(locator):
    return [float(text.replace(",", "")) for text in locator.all_text_contents()]


def test_the_dearest_day_is_named_and_bars_lead_to_their_period(visit, claude_code):
    page = visit(claude_code)
    expect(page.locator("#dearest-day")).to_contain_text("2026-05-04, 99.14 USD")
    expect(page.locator("#recommendations")).to_contain_text("cachebill apply compact")
    week = page.locator(".spend .column", has_text="2026-05-04 to 05-10")
    cost = re.search(r": ([\d.,]+) USD", week.text_content())[1]
    week.click()
    expect(page.locator("#cost")).to_contain_text(cost)
    page.go_back()
    page.get_by_role("link", name="Day", exact=True).click()
    expect(page.locator(".timeline h2").first).to_contain_text("Spend by day")
    expect(page.locator("#to-save:not([aria-busy])")).to_be_visible()
    page.locator(".spend .column", has_text="2026-05-04").click()
    expect(page.locator("#cost")).to_contain_text("99.14")
    expect(page.get_by_label("Through")).to_have_value("2026-05-04")


def test_a_cut_archive_is_announced_on_the_pages_and_in_the_file(visit, cli, home):
    whole = gzip.compress(logs.as_lines(*(logs.exchange(f"{number:x}", number) for number in range(500))))
    (folder := home / "private-folder/logs").mkdir(parents=True)
    (folder / "cut.jsonl.gz").write_bytes(whole[: len(whole) // 2])
    with running_dashboard(folder) as dashboard:
        page = visit(dashboard.url)
        expect(page.locator("#incomplete")).to_contain_text("The totals may be incomplete")
        go(page, "Findings")
        expect(page.locator("#incomplete")).to_contain_text("cut.jsonl.gz")
        (folder / "whole.jsonl.gz").write_bytes(whole)
        cli("audit", folder, "--html", "report.html")
        (folder / "cut.jsonl.gz").unlink()
        expect(page.locator("#incomplete")).to_have_count(0)
    report = visit((home / "report.html").as_uri())
    expect(report.locator("#incomplete")).to_contain_text("The totals may be incomplete")
    assert "private-folder" not in report.content()


def test_legend_and_bars_agree_and_partly_unpriced_rows_are_marked(visit, corpus):
    with running_dashboard(corpus / "exchanges") as dashboard:
        page = visit(dashboard.url)
        titles = page.locator(".spend .column title").all_text_contents()
        bars = sum(float(found[1]) for title in titles if (found := re.match(r".*?: ([\d.]+) USD", title)))
        undated = float(re.search(r"cost ([\d.]+) USD", page.locator("#undated").inner_text())[1])
        assert sum(numbers(page.locator(".timeline .legend b"))) == pytest.approx(bars, abs=0.1)
        assert bars + undated == pytest.approx(
            float(page.locator("#cost .figure").inner_text().split()[0]), abs=0.1
        )
        assert undated > 1
        expect(page.locator(".split td", has=page.locator(".partly")).first).to_have_text(
            re.compile(r"[\d.]+ \+ [\d,]+ unpriced")
        )


def test_policies_recommend_one_and_say_how_to_switch_it_on(visit, example):
    page = visit(f"{example}policies?where=app=contracts")
    advised = page.locator("#policy-table tr", has=page.get_by_text("recommended"))
    name, saving = advised.locator("th b").inner_text(), advised.locator("td .good").inner_text().lstrip("−")
    expect(page.locator("#advised-policy h2")).to_have_text(f"Recommended: {name}, which saves {saving} USD")
    expect(page.locator("#advised-policy").get_by_role("button", name="Copy").first).to_be_visible()
    expect(page.locator("dt")).to_contain_text(["Marker", "Lifetime", "Floor"])


def test_policies_that_cannot_be_replayed_are_unknown_and_list_prices_are_named(visit, claude_code):
    page = visit(f"{claude_code}policies")
    expect(page.locator("#policy-table tr", has_text="autopilot")).to_contain_text("unknown")
    expect(page.locator("#advised-policy")).not_to_contain_text("keep-warm")
    expect(page.locator("main")).to_contain_text("API list prices")
    expect(page.locator("main")).not_to_contain_text("real bill")


def test_the_planner_takes_only_what_was_typed_and_sets_models_side_by_side(visit, example):
    page = visit(f"{example}planner")
    typed = {
        "Models": "claude-sonnet-5-5",
        "Shared prefix": "20000",
        "Requests a day": "1000",
        "Cold starts": "20",
    }
    for label, text in typed.items():
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Calculate").click()
    expect(page.locator("#plan")).to_contain_text("2.96 USD instead of 40.00 USD")
    page.get_by_label("Models").fill("claude-sonnet-5-5, gpt-6.1-sol")
    page.keyboard.press("Enter")
    expect(page.locator("#models tbody tr")).to_have_text(
        [re.compile(r"40\.00\s+2\.96"), re.compile("gpt-6.1-sol")]
    )


@pytest.mark.parametrize(
    ("label", "text", "message"),
    [
        (
            "Cold starts a day",
            "99",
            "“Cold starts a day” cannot exceed “Requests a day” times “Turns per request”",
        ),
        ("Answer", "many", "“Answer” takes a whole number"),
        ("Parallel calls", "0", "“Parallel calls” must be from 1"),
        ("Models", "nonesuch", "nonesuch"),
    ],
)
def test_the_planner_shows_an_error_at_its_field(visit, example, label, text, message):
    page = visit(f"{example}planner?models=claude-sonnet-5-5&prefix=20k&hours=8", **PHONE)
    page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Calculate").click()
    expect(page.get_by_label(label)).to_have_accessible_description(re.compile(message))
    expect(page.get_by_label(label)).to_be_focused()
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_a_long_conversation_lists_its_misses_and_leads_from_one_to_the_next(visit, claude_code):
    page = visit(f"{claude_code}conversations")
    name = page.locator("tbody code").first.inner_text()
    page.locator("tbody a").first.click()
    expect(page.locator("main > .heading code")).to_have_text(name)
    expect(page.locator(".misses tbody a")).to_have_count(15)
    misses = page.locator(".misses tbody a").all_inner_texts()
    page.locator(".misses tbody a").nth(9).click()
    for miss in misses[9:12]:  # across two pictures
        expect(page.locator(".call:visible h3")).to_have_text(f"Call {miss}")
        page.get_by_role("link", name="Next miss").click()


def test_conversations_can_be_paged_to_the_end_and_searched(visit, claude_code):
    page = visit(f"{claude_code}conversations")
    count = int(page.locator("main > .heading p").inner_text().split()[0])
    rows = page.locator("tbody th").all_inner_texts()
    name = page.locator("tbody code:not(:empty)").last.inner_text()
    for number in range(2, ceil(count / 50) + 1):
        page.get_by_role("link", name="Next page").click()
        expect(page.locator(".paging")).to_contain_text(f"Page {number} of")
        rows += page.locator("tbody th").all_inner_texts()
    assert len(set(rows)) == count > 100
    page.get_by_role("searchbox").fill(name.upper())
    page.keyboard.press("Enter")
    expect(page.locator("main > .heading p")).to_contain_text("found")
    expect(page.locator("tbody code", has_text=name).first).to_be_visible()
    assert page.locator("tbody tr").count() < 20


def test_on_a_phone_losses_are_on_screen_and_bars_can_be_tapped(visit, claude_code):
    def width(selector):
        return page.locator(selector).first.bounding_box()["width"]

    page = visit(claude_code, **PHONE)
    assert width(".spend .column .cache_read") >= 16
    assert page.locator(".spend text.x:visible").count() == page.locator(".spend text.x").count()
    go(page, "Findings")
    page.locator("#finding-1 summary").click()
    for loss in (
        page.locator("#finding-1 .amounts dd").first,
        page.locator("#finding-1 tbody td:last-child").first,
    ):
        box = loss.bounding_box()
        assert box["x"] + box["width"] <= PHONE["viewport"]["width"]
    page.locator("#finding-1 tbody a").first.click()
    assert width(".turn .cache_read") >= 16
    page.locator(".turns .scale").scroll_into_view_if_needed()
    expect(page.locator(".turn[aria-current]")).to_be_in_viewport()
