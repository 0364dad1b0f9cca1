"""Autopilot in real worker processes, billed by the reference cache. Each run is also printed to stderr."""

import statistics
import sys
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.harness import Bench, Row
from benchmarks.later_workloads import LATER
from benchmarks.workloads import SPREAD_THIN, WORKLOADS, first_calls
from tests.support.reference_bill import bill_of, floor_of, markings
from tests.support.worker_fleet import run_workers

_SEED = 11
_FLEETS = {
    "1 worker": (1, "fresh"),
    "4 workers": (4, "fresh"),
    "16 workers": (16, "fresh"),
    "a restart for each call": (0, "fresh"),
    "8 workers, stale state": (8, "stale"),
    "8 workers, no shared state": (8, "none"),
}


class _Run(NamedTuple):
    workload: str
    marking: str
    fleet: str
    times_written: float
    times_floor: float
    saving_error: float  # reported minus true, as a share of the bill


def run(bench: Bench) -> Iterator[Row]:
    runs = list(_runs(bench))
    for fleet in _FLEETS:
        own = [one for one in runs if one.fleet == fleet]
        name = f"autopilot, {fleet}, worst of {len(own)} runs"
        yield Row(f"{name}: bill", "× as written", max(one.times_written for one in own))
        yield Row(
            f"{name}: error of the saving", "% of the bill", 100 * max(abs(r.saving_error) for r in own)
        )
        six = [one.times_floor for one in own if one.workload in WORKLOADS and one.marking == "unmarked"]
        if len(six) == len(WORKLOADS):
            yield Row(
                f"autopilot, {fleet}, mean of the six", "% above floor", 100 * statistics.mean(six) - 100
            )


def _runs(bench: Bench) -> Iterator[_Run]:
    calls = 500 if bench.scale >= 1 else 8
    for name, shape in (WORKLOADS | SPREAD_THIN | LATER).items():
        traffic, sorts = first_calls(shape, calls, _SEED), name == "shuffled_tools"
        steady = [(at, body | {"tools": sorted(body["tools"], key=str)}) for at, body in traffic if sorts]
        floor = floor_of(steady or traffic)
        for marking, marked in markings(traffic).items():
            written = bill_of(marked)
            for fleet in _FLEETS if bench.scale > 1 else _some_fleets(name, marking):
                folder = bench.scratch / f"{name} {marking} {fleet}"
                bill, saving = run_workers(marked, folder, *_FLEETS[fleet], stable_tools=sorts)
                figures = (bill / written, bill / floor, (saving - (written - bill)) / bill)
                print(name, marking, fleet, *(f"{x:.3f}" for x in figures), sep=" | ", file=sys.stderr)
                yield _Run(name, marking, fleet, *figures)


def _some_fleets(name: str, marking: str) -> list[str]:
    """The large size runs every fleet on everything."""
    one, four, sixteen, restarts, stale, apart = _FLEETS
    if name in LATER:
        more = {"unmarked": [four], "well marked": [apart]}
    elif name in SPREAD_THIN:
        more = {
            "unmarked": [stale, apart],
            "well marked": [sixteen, restarts, stale, apart],
            "badly marked": [four],
        }
    elif name == "customer_handbooks":
        more = {
            "unmarked": [sixteen, restarts],
            "well marked": [sixteen],
            "badly marked": [sixteen, restarts],
        }
    else:
        more = {"unmarked": [sixteen]}
    return [one, *more.get(marking, [])]
