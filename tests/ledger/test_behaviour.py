"""What every kind of ledger does."""

from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace
from support.ledgers import DAY, START, priced_call, prompt_of, varied_calls

from cachebill.app.traffic import FileTraffic
from cachebill.billing.totals import select
from cachebill.core.errors import InputError
from cachebill.core.money import USD
from cachebill.core.prompt import PromptTree
from cachebill.core.query import Selection
from cachebill.core.usage import Tokens, Usage
from cachebill.ledger.open import open_ledger

ALL = Selection()
ODD_TAG = "o'd\"d \\"
QUESTIONS = [
    (ALL, []),
    (ALL, ["rate_day", "day"]),
    (ALL, [ODD_TAG]),
    (ALL, ["customer", "model"]),
    (ALL, ["upstream", "cause"]),
    (Selection(where=(("model", "small"),), zone=ZoneInfo("Europe/Berlin")), ["month", "customer"]),
    (Selection(where=(("customer", ""), ("customer", "c3"))), ["model"]),
    (Selection(where=(("customer", "c1"),)), ["upstream"]),
    (Selection(where=(("customer", "c"),)), ["upstream"]),
    (Selection(where=(("app", "shop"),)), ["cause"]),
    (ALL, ["no such tag"]),
    (Selection(zone=ZoneInfo("Europe/Berlin")), ["day", "model", "app"]),
    (Selection(zone=ZoneInfo("Asia/Kathmandu")), ["day", "customer"]),
    (Selection(START + 9 * DAY, START + 14 * DAY, zone=ZoneInfo("America/St_Johns")), ["hour"]),
    (Selection(START + 1000.5, START + 17.3 * DAY, zone=ZoneInfo("Pacific/Auckland")), ["month", "session"]),
    (Selection(until=START + 5 * DAY), ["week"]),
    (Selection(where=(("customer", "c1"), ("customer", ""))), []),
    (Selection(where=(("customer", "c2"),)), ["day"]),
    (Selection(where=(("model", "small"), ("cause", "expired"))), ["upstream"]),
    (Selection(where=(("day", "2026-10-25"), (ODD_TAG, "é\n'")), zone=UTC), ["app"]),
    (Selection(where=(("model", "x' OR 1=1 --"),)), ["model"]),
]


def assert_agrees_with_memory(ledger, calls, questions=QUESTIONS):
    memory = FileTraffic(calls)
    for selection, by in questions:
        assert ledger.totals(selection, by) == memory.totals(selection, by), (selection, by)
        assert {call.id for call in ledger.calls(selection)} == {call.id for call in memory.calls(selection)}


def test_an_empty_ledger_has_nothing(ledger):
    assert (ledger.totals(ALL, ["day"]), list(ledger.calls(ALL)), ledger.tag_keys()) == ({}, [], [])
    assert ledger.prune(START) == 0


def test_totals_equal_those_in_memory_field_for_field(ledger):
    calls = list(varied_calls(300))
    assert ledger.add(calls[:200]).new == 200
    assert_agrees_with_memory(ledger, calls[:200], QUESTIONS[:3])
    assert ledger.add(calls[100:]) == (100, 0)
    assert_agrees_with_memory(ledger, calls)
    assert ledger.tag_keys() == ["app", "customer", ODD_TAG]


def test_calls_come_back_whole_and_in_time_order(ledger, monkeypatch):
    monkeypatch.setattr("cachebill.ledger.sqlite.store.PAGE", 7)
    monkeypatch.setattr("cachebill.ledger.clickhouse.store._ROWS_PER_READ", 7)
    calls = [call for call in varied_calls(30, days=0.1) if call.started]
    calls += [priced_call(f"same moment {number}", START + 5) for number in range(20)]
    ledger.add(calls)
    assert list(ledger.calls(ALL)) == sorted(calls, key=lambda call: call.started)


def test_a_trillion_dollars_is_exact_to_the_femto_dollar(ledger):
    ledger.add(priced_call(number, computed=10**10 * USD - 1) for number in range(100))
    assert ledger.totals(ALL, [])[()].cost == 10**12 * USD - 100


def test_an_absurd_cost_is_refused_by_name(ledger):
    with pytest.raises(InputError, match="the call huge"):
        ledger.add([priced_call("huge", reported=10**40)])
    assert ledger.totals(ALL, []) == {}


def test_text_that_is_not_unicode_is_still_stored(ledger):
    calls = [priced_call("a\ud800", labels={"customer": "b\udfff"})]
    assert (ledger.add(calls).new, ledger.add(calls).new) == (1, 0)
    assert list(ledger.totals(ALL, ["customer"])) == [("b?",)]


def test_the_fullest_usage_wins_in_either_order(ledger):
    partial, full = Tokens(10, output=1), Tokens(10, output=500)
    ledger.add([priced_call("a", tokens=partial), priced_call("b", tokens=full)])
    assert ledger.add([priced_call("a", tokens=full), priced_call("b", tokens=partial)]) == (0, 1)
    assert_agrees_with_memory(ledger, [priced_call(id, tokens=full) for id in "ab"], QUESTIONS[:3])


def test_a_call_seen_in_two_formats_counts_once(ledger):
    live = priced_call("x", START - 2, Tokens(10), source="live", response_id="r", labels={"app": "shop"})
    logged = priced_call("y", START + 2, Tokens(10, output=9), source="log", response_id="r")
    for call in (live, logged, live, logged):
        ledger.add([call])
        assert ledger.totals(ALL, [])[()].calls == 1
    assert list(ledger.calls(ALL)) == [replace(logged, labels={"app": "shop"})]
    assert list(ledger.totals(ALL, ["day", "app"])) == [("2026-10-20", "shop")]


def test_a_record_that_gains_its_answer_joins_its_twin(ledger):
    ledger.add([priced_call("x", source="one", usage=None), priced_call("y", source="two", response_id="r")])
    ledger.add([priced_call("x", source="one", response_id="r")])
    assert len(list(ledger.calls(ALL))) == ledger.totals(ALL, [])[()].calls == 1


def test_redacted_response_ids_pair_off_and_do_not_collapse(ledger):
    for source in ("one", "two", "one", "two"):
        ledger.add(priced_call(f"{source}{n}", source=source, response_id="REDACTED") for n in range(3))
        assert ledger.totals(ALL, [])[()].calls == 3


def test_prompts_come_back_shared_and_without_text(ledger):
    tree = PromptTree(ledger.key)
    texts = [f"message {number} " * 20 for number in range(150)]
    prompts = [prompt_of(tree, *texts[:100]), prompt_of(tree, *texts)]
    for number, prompt in enumerate(prompts):
        ledger.add([priced_call(number, START + number, prompt=prompt)])
    short, long = (call.prompt for call in ledger.calls(ALL))
    assert long.tip.path()[99] is short.tip
    assert (long.plan, long.settings, long.dialect) == (prompts[1].plan, {"effort": "high"}, "anthropic")
    for ours, sent in zip(long.tip.path(), prompts[1].tip.path(), strict=True):
        assert (ours.id, ours.place, ours.end, ours.block.text) == (sent.id, sent.place, sent.end, None)
        assert ours.block.sketch == sent.block.sketch


def test_everyone_who_opens_a_ledger_gets_its_key(ledger, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with open_ledger() as again, open_ledger(tmp_path / "other.sqlite") as other:
        assert again.key == ledger.key != other.key


def test_pruning_drops_old_calls_and_keeps_the_prompts_of_the_rest(ledger):
    tree, cutoff = PromptTree(ledger.key), START + 13.37 * DAY
    old = priced_call("old", prompt=prompt_of(tree, "shared", "old"), labels={"gone": "yes"})
    new = priced_call("new", START + 15 * DAY, prompt=prompt_of(tree, "shared", "new"))
    calls = [old, new, *varied_calls(100)]
    ledger.add([old])
    ledger.add(calls)
    ledger.totals(ALL, [])
    kept = [call for call in calls if call.started is None or call.started >= cutoff]
    assert ledger.prune(cutoff) == len(calls) - len(kept)
    assert_agrees_with_memory(ledger, kept, QUESTIONS[:4])
    assert [call.prompt.tip.id for call in ledger.calls(ALL) if call.prompt] == [new.prompt.tip.id]
    assert "gone" not in ledger.tag_keys()
    assert ledger.pruned_before() == cutoff


def test_only_days_under_another_catalog_are_repriced(ledger):
    ledger.add([priced_call("stale")], "old")
    ledger.add([priced_call("fresh", START + DAY, computed=1)], "new")
    ledger.totals(ALL, [])
    ledger.reprice("new", ledger.stale_days("new"), lambda call: replace(call, computed=7))
    assert (ledger.totals(ALL, [])[()].cost, ledger.stale_days("new")) == (8, {})
    ledger.reprice("newer", ledger.stale_days("newer"), lambda call: replace(call, computed=None))
    assert ledger.totals(ALL, [])[()].unpriced_calls == 2


def test_news_are_the_calls_that_would_add_something(ledger):
    ledger.add([priced_call("same"), priced_call("grown", session="s")])
    grown = priced_call("grown", usage=Usage(Tokens(10, output=10**6)))
    news = ledger.new_or_changed([priced_call("same", computed=None), grown, priced_call("new")])
    assert list(news) == [replace(grown, session="s"), priced_call("new")]


def test_notes_are_replaced_and_removed(ledger):
    ledger.write_notes({"a:1": "x", "a:2": "y", "b:1": "z"})
    ledger.write_notes({"a:1": "", "a:2": "'"})
    assert ledger.notes("a:") == {"2": "'"}


@pytest.mark.parametrize(
    "where", [(("session", "s1"),), (("session", "s1"), ("session", "")), (("thread", "t2"),)]
)
@pytest.mark.parametrize("span", [(None, None), (START + 1234.5, START + 1.3 * DAY)])
def test_the_calls_of_some_threads_or_sessions_are_all_found(ledger, where, span):
    calls = [replace(call, thread=f"t{number % 3}") for number, call in enumerate(varied_calls(200, days=2))]
    ledger.add(calls)
    selection = Selection(*span, where)
    expected = [call.id for call in select(ledger.calls(Selection()), selection)]
    assert expected and [call.id for call in ledger.calls(selection)] == expected
