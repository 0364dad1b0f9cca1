"""How calls and money are laid out in a store."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st
from msgspec import json
from support.ledgers import DAY, START, missed, priced_call, prompt_of
from xxhash import xxh3_64_hexdigest

from cachebill.billing.totals import total_of
from cachebill.core.miss import Cause
from cachebill.core.money import USD
from cachebill.core.prompt import PromptTree
from cachebill.ledger.entry import COLUMNS, FORMAT, Entry, decode_entry
from cachebill.ledger.measures import MEASURES, add_up, measures_of, to_total
from cachebill.ledger.prompts import PromptLoader, PromptWriter
from cachebill.ledger.rollups import FIELD_CUBES, GRAINS, TimeSpan, cover, tag_cubes

amounts = st.none() | st.integers(-(10**11) * USD, 10**11 * USD)
moments = st.floats(START, START + 20 * DAY)
zones = st.sampled_from(["Europe/Berlin", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Havana"])


def test_a_new_column_comes_with_a_new_format():
    """If this fails, raise `FORMAT` so that existing ledgers migrate, and run scripts/make_old_files.py."""
    layout = (COLUMNS, MEASURES, FIELD_CUBES, tag_cubes("tag"))
    assert (FORMAT, xxh3_64_hexdigest(json.encode(layout))) == (2, "ff76825c440e522f")


def test_stored_fields_go_by_name_and_the_diagnosis_stands_apart():
    call = priced_call("a", diagnosis=missed(Cause.EXPIRED, 8, 9))
    *_, facts, diagnosis = Entry(call, {"test": 1}, 2, 3).columns()
    assert "expired" in diagnosis and "expired" not in facts
    reordered = json.decode(facts)
    reordered["call"] = {"added later": 1} | dict(reversed(reordered["call"].items()))
    assert decode_entry(json.encode(reordered), diagnosis).call == call


@given(st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=200), min_size=1, max_size=5))
def test_any_prompts_come_back_as_they_were(conversations):
    tree, writer = PromptTree(), PromptWriter()
    prompts = [
        prompt_of(tree, *map(str, texts[:length]))
        for texts in conversations
        for length in (len(texts) // 2 + 1, None)
    ]
    outlines = [writer.outline(prompt) for prompt in prompts]
    assert outlines == [PromptWriter().outline(prompt) for prompt in prompts]
    loaded = PromptLoader(lambda ids: [(key, writer.encode(key)) for key in ids]).load(outlines)
    assert [prompt.tip.id for prompt in loaded] == [prompt.tip.id for prompt in prompts]


@given(st.lists(st.tuples(amounts, amounts, st.floats(0, 1e6)), min_size=1, max_size=10))
def test_column_sums_equal_the_total(rows):
    calls = [priced_call("a", computed=ours, reported=theirs, first_byte_ms=ms) for ours, theirs, ms in rows]
    sums = add_up([measures_of(call) for call in calls])
    assert max(map(abs, sums)) < 2**63
    assert to_total(sums) == total_of(calls)


@given(moments, moments, zones, st.sets(st.sampled_from(GRAINS)))
def test_spans_tile_the_selection_and_stay_within_a_local_day(since, until, zone, grains):
    def day_at(moment):
        return (str(datetime.fromtimestamp(int(moment), UTC).astimezone(ZoneInfo(zone)).date()),)

    first = START // GRAINS[0] * GRAINS[0]
    buckets = [TimeSpan(first + n * GRAINS[0], first + (n + 1) * GRAINS[0], 1) for n in range(3)]
    reached = since
    for day, span in cover(buckets, since, until, grains, day_at):
        assert span.start == reached
        assert day_at(span.start) == day == day_at(max(span.start, span.end - 0.001))
        assert not span.rollup or span.end - span.start in grains
        reached = span.end
    assert reached == max(since, until)
