"""Autopilot on several workers, billed by the reference cache."""

import random
from functools import cache
from itertools import count

import pytest
from support.fleet import run_editors
from support.reference_bill import bill_of, floor_of, marked

from benchmarks.workloads import SPREAD_THIN, WORKLOADS, first_calls, text
from cachebill.cache.optimize.scorecard import Permission, Scorecard


@cache
def traffic(name, places="", ttl="5m", calls=200):
    return [
        (at, marked(body, places, ttl)) for at, body in first_calls((WORKLOADS | SPREAD_THIN)[name], calls, 7)
    ]


def questions(gap, calls, system=None, seed=0, size=3000, start=0):
    """Without `system`, no two have the same."""
    rng = random.Random(seed)
    asks = (
        {"system": system or text(rng, size), "messages": [{"role": "user", "content": f"{n}?"}]}
        for n in count()
    )
    return [(start + gap * number, ask) for number, ask in zip(range(calls), asks, strict=False)]


@pytest.mark.parametrize(
    "fleet", [{}, {"workers": 3, "lag": 10}, {"workers": 8, "lag": None}, {"forgets": True}], ids=str
)
@pytest.mark.parametrize(("name", "places"), [("document_chats", "sl"), ("busy_tenants", "s")])
def test_well_marked_traffic_costs_no_more_whatever_the_workers_share(name, places, fleet):
    as_written, (bill, saving) = bill_of(traffic(name, places)), run_editors(traffic(name, places), **fleet)
    assert bill <= 1.005 * as_written
    assert saving == pytest.approx(as_written - bill, abs=0.005 * bill)


@pytest.mark.parametrize(("places", "ttl"), [("", "5m"), ("l", "1h"), ("s", "5m")])
def test_workers_that_share_come_near_the_floor_and_report_the_true_saving(places, ttl):
    calls = traffic("customer_handbooks", places, ttl)
    bill, saving = run_editors(calls, workers=3)
    assert bill < 1.45 * floor_of(calls) < bill_of(calls)
    assert saving == pytest.approx(bill_of(calls) - bill, abs=0.01 * bill)


@pytest.mark.parametrize("fleet", [{}, {"workers": 16, "lag": None}, {"forgets": True}], ids=str)
def test_prompts_that_never_repeat_lose_little_and_the_loss_is_reported(fleet):
    calls = questions(5, 500)
    bill, saving = run_editors(calls, **fleet)
    assert bill <= 1.01 * bill_of(calls)
    assert saving == pytest.approx(bill_of(calls) - bill, abs=1e-6)


def test_dropped_markers_return_when_the_traffic_begins_to_repeat():
    later = questions(30, 300, text(random.Random(1), 3000), start=6000)
    calls = [(at, marked(body, "s", "5m")) for at, body in questions(30, 200) + later]
    before, after = run_editors(calls[:200])[0], run_editors(calls)[0]
    assert before < 0.9 * bill_of(calls[:200])
    assert after - before < 1.1 * bill_of(calls[200:])


def test_one_large_call_cannot_stake_what_many_small_ones_cost():
    small = questions(400, 8, text(random.Random(1), 1200)) + questions(5, 490, "Be brief.", start=3200)
    calls = [(at, marked(body, "s", "5m")) for at, body in small[:8]]
    calls += [(3200, marked(questions(0, 1, size=100_000)[0][1], "s", "5m")), *small[9:]]
    assert run_editors(calls)[0] <= 1.02 * bill_of(calls)


def test_parallel_calls_share_one_limit_on_losses():
    calls = questions(30, 4, text(random.Random(1), 3000)) + questions(0, 496, start=120)
    assert run_editors(calls)[0] <= 1.02 * bill_of(calls)


def test_bursts_that_cannot_be_held_go_on_to_read_what_the_first_wrote():
    system = text(random.Random(1), 3000)
    calls = [one for burst in range(5) for one in questions(0, 100, system, start=30 * burst)]
    assert run_editors(calls)[0] < 0.5 * bill_of(calls)


def test_unread_small_writes_do_not_cost_a_large_prompt_its_marker():
    large = questions(3, 60, text(random.Random(11), 20_000), start=9000)
    calls = [(at, marked(body, "s", "5m")) for at, body in questions(30, 120, size=1100) + large]
    bill, saving = run_editors(calls, workers=4, lag=None)
    assert bill <= bill_of(calls)
    assert saving == pytest.approx(bill_of(calls) - bill, abs=0.01 * bill)


def test_workers_that_share_nothing_do_not_claim_each_others_reads(monkeypatch):
    monkeypatch.setattr(Scorecard, "permission", lambda *_: Permission.ADD)
    rng, calls = random.Random(2), []
    system = text(rng, 2500)
    for chat in range(40):
        turns = []
        for turn in range(6):
            turns = [*turns, {"role": "user", "content": text(rng, rng.randint(20, 90))}]
            calls.append((70 * chat + 11 * turn, marked({"system": system, "messages": turns}, "sl", "5m")))
            turns = [*turns, {"role": "assistant", "content": text(rng, 250)}]
    bill, saving = run_editors(calls, workers=8, lag=None)
    assert saving == pytest.approx(bill_of(calls) - bill, abs=0.005 * bill)
