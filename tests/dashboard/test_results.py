"""What the pages are drawn from, and the shareable file."""

import lzma
import re
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import logs
from support.ledgers import DAY, START, priced_call, varied_calls

from cachebill.app.auditing.audit import EXAMPLE, make_audit
from cachebill.app.selection import make_selection
from cachebill.app.traffic import FileTraffic, open_traffic
from cachebill.billing.totals import combined
from cachebill.cache.diagnose.conversations import find_conversations
from cachebill.cache.profile.charges import Charge
from cachebill.cache.simulate.replay import POLICY_NAMES
from cachebill.core.alert import AlertKind
from cachebill.core.content import Part
from cachebill.core.miss import Cause
from cachebill.core.money import USD
from cachebill.core.query import Selection
from cachebill.core.recommendation import Kind
from cachebill.dashboard.pages import charts, flame, words
from cachebill.dashboard.pages.file import report_file
from cachebill.dashboard.queries import conversations
from cachebill.dashboard.queries.feed import Feed
from cachebill.dashboard.queries.overview import make_overview
from cachebill.dashboard.queries.sample import newest

TOOLS = ["", "mcp__git__log", "mcp__git__diff", *(f"tool_{number}" for number in range(30))]


@pytest.mark.parametrize(("days", "unit"), [(1, "hour"), (20, "day"), (300, "week"), (2000, "month")])
def test_periods_and_splits_add_up_to_the_bill(days, unit):
    calls = [call for call in varied_calls(200, days) if call.started]
    overview = make_overview(FileTraffic(calls), make_selection(timezone="Asia/Kolkata"))
    assert overview.unit == unit
    assert combined(period.total for period in overview.periods) == overview.total
    for split in overview.splits:
        assert combined([*split.rows.values(), split.rest]) == overview.total


def test_a_tags_unnamed_values_are_converted_like_the_named_ones():
    calls = [priced_call(n, START - 9 * n * DAY, labels={"customer": f"c{n}"}) for n in range(20)]
    *_, split = make_overview(FileTraffic(calls), Selection(), "JPY").splits
    unnamed = [call for call in calls if call.tags["customer"] not in split.rows]
    assert split.others == len(unnamed) == 13
    assert split.rest == make_overview(FileTraffic(unnamed), Selection(), "JPY").total


@pytest.mark.parametrize(
    ("names", "titles"),
    [
        (Cause, words.CAUSES),
        (AlertKind, words.ALERTS),
        (Part, words.PARTS),
        (Kind, words.CHANGES),
        (POLICY_NAMES, words.POLICIES),
    ],
)
def test_everything_that_a_page_can_name_has_a_title(names, titles):
    assert set(names) == set(titles)


@given(
    st.dictionaries(
        st.tuples(st.sampled_from(Part), st.sampled_from(TOOLS)), st.integers(0, 10**18), max_size=80
    )
)
def test_frames_add_up_and_stay_inside_their_graph(costs):
    for root in flame.flame_graphs({key: Charge(cost) for key, cost in costs.items()}).values():
        frames = [frame for frame, _ in flame.opened(root)]
        assert root.cost == sum(costs.values()) and len({frame.id for frame in frames}) == len(frames)
        for frame in frames:
            assert sum(child.cost for child in frame.children) <= frame.cost
            assert all(0 <= box.x <= box.x + box.width <= 100.001 for box in flame.boxes(frame))


def test_a_feed_reprices_calls_that_cannot_be_read_again(home):
    log = logs.write(home / "log.jsonl", logs.exchange(response=logs.answer(model="house-model")))
    feed = Feed(["-"], lambda warn: open_traffic([log]))
    (home / "cachebill.toml").write_text(
        '[[prices]]\nprovider="anthropic"\nmodel="house-model"\ninput=1000\noutput=0'
    )
    feed.refresh()
    assert [call.cost for call in feed.traffic.calls(Selection())] == [USD]


def test_the_overview_never_asks_for_calls():
    class TotalsOnly:
        traffic = FileTraffic(list(varied_calls(100)))
        totals, tag_keys = traffic.totals, traffic.tag_keys

    assert make_overview(TotalsOnly(), Selection(), "EUR").total.calls == 100


def test_the_newest_calls_are_taken_in_whole_hours():
    traffic = FileTraffic(calls := [priced_call(number, START + 360 * number) for number in range(100)])
    selection, left_out = newest(traffic, Selection(), 25)
    assert (traffic.calls(selection), left_out) == (calls[-20:], 80)


def test_a_long_conversation_is_shown_in_parts_that_leave_no_call_out():
    calls = [priced_call("same id", START + number, thread="t") for number in range(301)]
    whole = conversations.Conversations(FileTraffic(calls), Selection(), len(calls))
    seen, following = [], calls[0]
    while following:
        window = whole.window(conversations.call_key(following))
        seen, following = seen + [turn.call for turn in window.turns], window.later
    assert seen == calls


def test_conversations_hold_together_while_their_system_prompt_changes():
    calls = open_traffic([EXAMPLE]).calls(Selection(where=(("app", "support"),)))
    assert [len(one.calls) for one in find_conversations(calls)] == [6] * 10


def test_calls_that_continue_no_other_form_a_series():
    [series] = find_conversations([priced_call(number, START + DAY * number) for number in range(3)])
    assert series.is_series and [turn.outlived for turn in series.turns()] == [False, True, True]


@given(st.lists(st.floats(0, timedelta(days=400).total_seconds()), min_size=1, max_size=120))
def test_bars_stay_apart_and_inside_the_picture(times):
    [conversation] = find_conversations(priced_call(time, START + time) for time in sorted(times))
    picture = charts.picture(conversation.turns())
    edges = [bar.x + side * picture.bar / 2 for bar in picture.bars for side in (-1, 1)]
    assert [0, *edges, 100] == sorted([0, *edges, 100])
    assert all(bar.start <= bar.alive_until <= bar.x + 1e-9 and bar.top >= 0 for bar in picture.bars)


def test_a_feed_keeps_its_calls_when_the_file_is_gone(home):
    log = logs.write(home / "log.jsonl", logs.exchange())
    feed = Feed([str(log)], lambda warn: open_traffic([log]))
    log.unlink()
    feed.refresh()
    assert "no such file" in feed.problem and len(feed.traffic.calls(Selection())) == 1


def test_the_file_holds_prompt_text_only_when_asked_and_never_a_path(cli, home):
    assert cli("audit", EXAMPLE, "--html", "plain.html").exit_code == 0
    cli("audit", EXAMPLE, "--html", "full.html", "--excerpts")
    plain, full = ((home / name).read_text() for name in ("plain.html", "full.html"))
    assert "support agent" in full and "support agent" not in plain
    assert str(EXAMPLE.parent) not in full


def test_the_file_without_prices_calls_savings_unknown(cli, home):
    log = home / "log.jsonl"
    log.write_bytes(re.sub(rb"claude-[a-z]+-4-\d", b"house-model", lzma.decompress(EXAMPLE.read_bytes())))
    (home / "notes.txt").write_text("no log")
    cli("audit", log, "notes.txt", "--html", "report.html")
    page = (home / "report.html").read_text()
    assert "Savings are unknown without prices" in page and "long enough for a compaction" not in page
    assert "Skipped 1 file in no known format." in page


def test_a_saving_that_shrinks_after_the_cache_fixes_says_so():
    traffic = open_traffic([EXAMPLE])
    audit = make_audit(traffic, Selection(), "USD")
    audit.shown.recommendations[0].after_fixes = USD
    assert "1.00 after the cache fixes" in report_file(traffic, Selection(), audit, "", "")


def test_the_file_of_an_empty_ledger_says_so(cli, home):
    assert cli("audit", "--html", "report.html").exit_code == 0
    assert "No calls yet" in (home / "report.html").read_text()


def test_the_file_never_replaces_the_log(cli, home):
    log = logs.write(home / "log.jsonl", logs.exchange())
    assert cli("audit", log, "--html", log).exit_code == 2
    assert log.read_bytes() == logs.as_lines(logs.exchange())


def test_the_file_names_even_the_earliest_date(cli, home):
    cli("audit", "--example", "--since", "0001-01-01", "--timezone", "Asia/Tokyo", "--html", "report.html")
    assert "Only calls from" in (home / "report.html").read_text()
