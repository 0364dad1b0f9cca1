"""How calls and money are laid out in a store."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st
from support.ledgers import DAY, START, priced_call

from cachebill.billing.totals import total_of
from cachebill.core.miss import Cause, Miss
from cachebill.core.money import USD
from cachebill.ledger.entry import decode_entry
from cachebill.ledger.measures import MEASURES, add_up, measures_of, to_total
from cachebill.ledger.rollups import GRAINS, Span, cover

amounts = st.none() | st.integers(-(10**11) * USD, 10**11 * USD)
moments = st.floats(START, START + 20 * DAY)
zones = st.sampled_from(["Europe/Berlin", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Havana"])


def test_ledgers_of_the_first_schema_are_still_read():
    """If this fails, raise `SCHEMA_VERSION` and convert old ledgers, or add your field last."""
    entry = decode_entry(
        '[["a",1792454400.0,"anthropic","claude-sonnet-4-5",[[10,900,90,0,50,0],"","",false,[],null,null'
        '],"test","","","","","",null,"","","",200,null,null,{"app":"shop"},null,"r","",0,[3000000000,30'
        '0000000,3750000000,6000000000,15000000000,15000000000],1387500000000,5,false,7,["expired",8,9,"tools",null,"","",null],3],null,{"test":1},2,3]'
    )
    miss = Miss(Cause.EXPIRED, 8, 9, "tools")
    facts = {"labels": {"app": "shop"}, "record": "r", "reported": 5, "autopilot_saving": 3}
    assert entry.call == priced_call("a", expected_read=7, miss=miss, **facts)
    assert len(MEASURES) == 40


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
    buckets = [Span(first + n * GRAINS[0], first + (n + 1) * GRAINS[0], 1) for n in range(3)]
    reached = since
    for day, span in cover(buckets, since, until, grains, day_at):
        assert span.start == reached
        assert day_at(span.start) == day == day_at(max(span.start, span.end - 0.001))
        assert not span.rollup or span.end - span.start in grains
        reached = span.end
    assert reached == max(since, until)
