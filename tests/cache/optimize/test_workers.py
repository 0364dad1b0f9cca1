"""Autopilot on several workers, billed by the reference cache."""

import random
from functools import cache
from itertools import count

import pytest
from support.fleet import run_editors
from support.reference_bill import bill_of, floor_of, marked

from benchmarks.workloads import SPREAD_THIN, WORKLOADS, first_calls, text


@cache
def traffic(name, places="", ttl="5m", calls=200):
    return [
        (at, marked(body, places, ttl)) for at, body in first_calls((WORKLOADS | SPREAD_THIN)[name], calls, 7)
    ]


def questions(gap, calls, system=None, seed=0):
    """Without `system`, no two have the same."""
    rng = random.Random(seed)
    asks = (
        {"system": system or text(rng, 3000), "messages": [{"role": "user", "content": f"{n}?"}]}
        for n in count()
    )
    return [(gap * number, ask) for number, ask in zip(range(calls), asks, strict=False)]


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
    later = [(6000 + at, body) for at, body in questions(30, 300, text(random.Random(1), 3000))]
    calls = [(at, marked(body, "s", "5m")) for at, body in questions(30, 200) + later]
    before, after = run_editors(calls[:200])[0], run_editors(calls)[0]
    assert before < 0.9 * bill_of(calls[:200])
    assert after - before < 1.1 * bill_of(calls[200:])
