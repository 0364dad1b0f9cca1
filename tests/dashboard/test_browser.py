"""The pages in real Chromium."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect
from support import logs
from support.browsing import PHONE, go, shown
from support.dashboard import running_dashboard

from cachebill.app.auditing.audit import EXAMPLE
from cachebill.views.figures import plural

MARKUP = "<img src=x onerror=alert(1)>\"'</script></title>&amp;{{7*7}}"


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def walk_through(page):
    expect(page.locator("#to-save:not([aria-busy])")).to_be_visible()
    assert fits_the_screen(page)
    for view in ("Profile", "Compaction", "Findings", "Policies", "Compare", "Planner", "Conversations"):
        go(page, view)
        assert fits_the_screen(page), view
    page.locator("tbody a").first.click()
    expect(page.locator(".call.chosen")).to_be_visible()
    assert fits_the_screen(page)


def test_the_overview_shows_the_audits_figures(visit, example, cli):
    audit = json.loads(cli("audit", "--example", "--json").stdout)
    page = visit(example)
    expect(page.locator("#cost")).to_contain_text(shown(audit["total"]["cost_usd"]))
    expect(page.locator("#to-save .figure")).to_contain_text(shown(audit["saving_usd"]))
    expect(page.locator(".spend .column")).to_have_count(5)
    expect(page.locator(".split h2")).to_have_text(["By model", "By app", "By customer"])


def test_recommendations_come_first_each_with_something_to_copy(visit, example, cli):
    advice = json.loads(cli("audit", "--example", "--json").stdout)["recommendations"]
    page = visit(example, permissions=["clipboard-read", "clipboard-write"])
    expect(page.locator("main .card").first).to_have_id("recommendations")
    rows = page.locator(".recommendation")
    expect(rows.locator(".figure")).to_have_text([f"{shown(one['saving_usd'])} USD" for one in advice])
    page.locator("#recommendations summary").click()
    copied = []
    for row in rows.all():
        row.get_by_role("button").last.click()
        expect(row.get_by_role("button").last).to_have_text("Copied")
        copied.append(page.evaluate("navigator.clipboard.readText()"))
    assert copied[:2] == [advice[0]["change"], "cachebill proxy --stable-tools"]
    assert list(map(json.loads, copied[2:])) == [one["settings"] for one in advice[2:]]
    rows.nth(1).get_by_role("link", name="Why").click()
    expect(page.locator(".finding:target")).to_contain_text("tool_order")


def test_the_flame_graph_opens_by_part_and_by_tool(visit, example, cli):
    rows = json.loads(cli("profile", EXAMPLE, "--json").stdout)["rows"]
    dearest = next(row for row in rows if row["part"] == "tool_result")
    tool, cost = dearest["name"], shown(dearest["cost_usd"])
    page = visit(f"{example}profile")
    frame = page.locator(".frame:visible")
    frame.locator(".flame a", has_text="Tool results").first.click()
    expect(frame.locator("h2")).to_contain_text("The whole bill / Tool results")
    expect(frame.locator("tbody tr").first).to_have_text(re.compile(rf"{tool}.*{cost}", re.DOTALL))
    page.go_back()
    expect(frame.locator("h2")).not_to_contain_text("/")
    frame.get_by_role("link", name="By tool").click()
    frame.locator("tbody").get_by_role("link", name=tool).click()
    expect(frame.locator("tbody tr", has_text="Tool results")).to_contain_text(cost)


def test_the_curve_of_the_bill_is_that_of_replays_with_each_threshold(visit, example, cli):
    page = visit(f"{example}compaction?where=app=restocking")
    expect(page.locator(".curve circle.best")).to_have_count(1)
    page.get_by_text("As a table").click()
    for row in (page.locator("tbody tr").first, page.locator("tbody tr").last):
        options = (
            "--where",
            "app=restocking",
            "--compact-at",
            row.locator("th").inner_text().replace(",", ""),
        )
        scenario = json.loads(cli("replay", EXAMPLE, "--json", *options).stdout)["policies"][-1]
        expect(row.locator("b")).to_have_text(shown(scenario["cost_usd"]))


def test_a_conversation_shows_its_context_and_the_suggested_compactions(visit, example, cli):
    advice = json.loads(cli("audit", "--example", "--json").stdout)["recommendations"]
    saving = next(one["saving_usd"] for one in advice if one["kind"] == "compact")
    page = visit(f"{example}conversations?q=restocking")
    page.locator("tbody a").first.click()
    expect(page.locator(".held .column")).to_have_count(70)
    expect(page.locator(".context .legend")).to_contain_text("tool results")
    marks = plural(page.locator(".held .suggested").count(), "compaction")
    expect(page.locator(".context p")).to_contain_text(
        f"{marks} in this conversation and save {shown(saving)}"
    )


def test_before_and_after_are_those_of_the_command(visit, example, cli):
    def saving(*options):
        return shown(json.loads(cli("compare", "--example", "--json", *options).stdout)["saving_usd"]).lstrip(
            "-"
        )

    page = visit(f"{example}compare?where=app=support")
    page.get_by_label("Time of the change").fill("2026-10-07")
    page.get_by_role("button", name="Compare by time").click()
    expect(page.locator("#verdict h2")).to_contain_text(
        saving("--at", "2026-10-07", "--where", "app=support")
    )
    page.locator("select[name=before]").select_option("customer=acme")
    page.locator("select[name=after]").select_option("customer=globex")
    page.get_by_role("button", name="Compare by tag").click()
    sides = ("--before", "customer=acme", "--after", "customer=globex")
    expect(page.locator("#verdict h2")).to_contain_text(saving(*sides, "--where", "app=support"))
    page.get_by_label("Time of the change").fill("soon")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Cannot read the date")


def test_findings_rank_by_saving_and_lead_to_their_calls(visit, example):
    page = visit(example, permissions=["clipboard-read", "clipboard-write"])
    go(page, "Findings")
    causes = [re.compile(f"^{cause}") for cause in ("volatile_value", "tool_order", *["expired"] * 3)]
    expect(page.locator(".finding .top code")).to_have_text(causes)
    first = page.locator("#finding-1")
    assert first.locator("del").inner_text() != first.locator("ins").inner_text()
    first.get_by_role("button", name="Copy").click()
    expect(first.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == first.locator(".fix span").inner_text()

    first.locator("summary").click()
    call = first.locator("tbody a").first
    call_id = call.inner_text()
    call.click()
    expect(page.locator(".call.chosen")).to_contain_text(call_id)
    page.get_by_role("link", name="See the fix").click()
    expect(page.locator(".finding:target")).to_contain_text("volatile_value")


def test_a_conversation_shows_pauses_and_answers_to_mouse_and_keys(visit, example):
    page = visit(f"{example}conversations?where=app=contracts")
    page.locator("tbody a").first.click()
    expect(page.locator(".turn")).to_have_count(5)
    expect(page.locator(".pause .gone")).to_have_count(4)
    page.locator(".turn").nth(1).click()
    expect(page.locator(".call:visible")).to_contain_text("Call 2: The cache expired")
    expect(page.locator(".call:visible")).to_contain_text("against a lifetime of 5 min")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".call:visible")).to_contain_text("Call 3")
    page.reload()
    expect(page.locator(".call:visible")).to_contain_text("Call 3")


def test_policies_are_those_of_the_replay(visit, example, cli):
    replay = json.loads(cli("replay", EXAMPLE, "--json").stdout)["policies"]
    page = visit(f"{example}policies")
    expect(page.locator("#policy-table th b")).to_have_text([row["policy"] for row in replay])
    expect(page.locator("#policy-table td b")).to_have_text([shown(row["cost_usd"]) for row in replay])


def test_filters_live_in_the_address_and_reach_every_view_and_the_csv(visit, example, cli):
    options = ["--since", "2026-10-07", "--where", "model=claude-sonnet-4-6", "--where", "app=orders"]
    total = json.loads(cli("audit", "--example", "--json", "--currency", "EUR", *options).stdout)["total"]
    page = visit(example)
    page.get_by_label("From").fill("2026-10-07")
    page.locator("[name=model]").select_option("claude-sonnet-4-6")
    page.locator("select[name=where]").select_option("app=orders")
    page.locator("[name=currency]").select_option("EUR")
    page.get_by_role("button", name="Apply").click()
    query = "?since=2026-10-07&model=claude-sonnet-4-6&where=app%3Dorders&currency=EUR"
    expect(page).to_have_url(example + query)
    expect(page.locator("#cost")).to_contain_text(f"{shown(total['cost'])} EUR")

    go(page, "Findings")
    expect(page.locator("main")).not_to_contain_text("volatile_value")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert (len(rows), {row["tag:app"] for row in rows}) == (total["calls"], {"orders"})
    page.get_by_role("link", name="Remove the filter app=orders").click()
    expect(page.locator("main")).to_contain_text("volatile_value")


def test_the_planner_draws_the_curve_of_a_conversation(visit, example):
    page = visit(f"{example}planner?models=claude-sonnet-4-6&prefix=50000&turns=10&growth=500")
    expect(page.locator(".plans")).to_contain_text("0.34 USD instead of 1.57 USD")
    expect(page.locator("polyline")).to_have_count(2)


def test_the_keyboard_reaches_the_views(visit, example):
    page = visit(example)
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("Profile")


def test_dark_follows_the_system(visit, example):
    background = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] * 1"
    assert visit(example, **PHONE).evaluate(background) < 50 < visit(example).evaluate(background)


@pytest.mark.parametrize("name", ["claude-code", "evanto"])
def test_real_traffic_fits_a_phone(visit, corpus, unpacked, name):
    path = unpacked(name) if name == "claude-code" else corpus / "evanto/exchanges.jsonl.gz"
    with running_dashboard(path) as dashboard:
        page = visit(dashboard.url, **PHONE)
        page.locator(".rate .alert circle").last.click()
        expect(page.locator(".alerts li:target")).to_be_visible()
        walk_through(page)


def test_an_empty_ledger_says_what_to_do_and_fills_in(visit, cli, home):
    with running_dashboard() as dashboard:
        page = visit(dashboard.url)
        expect(page.locator("main")).to_contain_text("cachebill ui --example")
        cli("import", logs.write(home / "log.jsonl", logs.exchange("a")))
        expect(page.locator("main")).to_contain_text("1 call,")
        expect(page.get_by_role("button", name="Apply")).to_be_visible()


def test_a_growing_file_redraws_the_page_unless_it_is_being_read(visit, home):
    calls = [logs.exchange(str(number), number) for number in range(3)]
    with running_dashboard(logs.write(home / "log.jsonl", *calls[:1])) as dashboard:
        page = visit(dashboard.url)
        logs.write(home / "log.jsonl", *calls[:2])
        expect(page.locator("main")).to_contain_text("2 calls,")
        page.get_by_text("As a table").click()
        logs.write(home / "log.jsonl", *calls)
        page.get_by_role("link", name="Show them").click()
        expect(page.locator("main")).to_contain_text("3 calls,")


def test_users_text_stays_text(visit, cli, home):
    def call(number):
        system = [{"type": "text", "text": f"{'rule ' * 3000}{number}{MARKUP}", "cache_control": {}}]
        system[0]["cache_control"]["type"] = "ephemeral"
        request = {"model": logs.MODEL, "system": system, "messages": [{"role": "user", "content": "hi"}]}
        response = logs.answer(f"m{number}", fresh=3, write=4000)
        return logs.exchange(
            f"{MARKUP}{number}", 20 * number, response, request=request, tags={MARKUP: MARKUP}
        )

    odd = logs.exchange("odd", response=logs.answer("odd", model=MARKUP + "x" * 100))
    log = logs.write(home / "log.jsonl", call(1), call(2), call(3), odd)
    cli("audit", log, "--html", "report.html", "--excerpts")
    report = visit((home / "report.html").as_uri(), **PHONE)
    expect(report.locator("samp").first).to_contain_text("<img src=x")
    assert fits_the_screen(report) and not report.locator("img").count()
    with running_dashboard(log) as dashboard:
        page = visit(dashboard.url, **PHONE)
        page.get_by_role("link", name=MARKUP + "x").click()
        expect(page.locator("#cost")).to_contain_text("100.0% of calls unpriced")
        page.get_by_role("link", name="Clear filters").click()
        walk_through(page)
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)


def test_the_file_works_on_its_own(visit, cli, home):
    cli("audit", "--example", "--html", "report.html")
    page = visit((home / "report.html").as_uri())
    expect(page.locator(".recommendation").first).to_be_in_viewport()
    page.locator(".frame:visible tbody a").first.click()
    expect(page.locator(".frame:visible h2")).to_contain_text("The whole bill /")
    for view in ("Overview", "Profile", "Compaction", "Conversations", "Policies", "Compare", "Findings"):
        go(page, view)
    finding = page.locator("#finding-2")
    finding.locator("summary").click()
    finding.locator("tbody a").first.click()
    expect(page.locator(".call:visible").last).to_contain_text("The tools changed order")
    expect(page.locator(".call:visible").last).to_be_in_viewport()
