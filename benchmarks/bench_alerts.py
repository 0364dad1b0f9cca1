"""False alerts on generated services with nights and weekends, and how soon a real change is found."""

import statistics
from collections.abc import Iterator
from math import inf

from benchmarks.harness import Bench, Row
from cachebill.app.auditing.alerts import find_alerts
from cachebill.core.query import Selection
from tests.support.weeks import HourlyTraffic, steady

_FIRST_SEED = 1000  # the thresholds were chosen on seeds below 100
_DAYS = 28
_CHANGES = {"spend_spike": (29, 1), "hit_rate_fell": (1, 0)}


def run(bench: Bench) -> Iterator[Row]:
    seeds = range(_FIRST_SEED, _FIRST_SEED + max(1, round(30 * bench.scale)))
    told = set()
    for seed in seeds:
        hours = steady(seed, _DAYS)
        for end in range(1, len(hours) + 1):
            told |= {(seed, alert.kind, alert.since) for alert in _active(hours[:end])}
    for kind, factors in _CHANGES.items():
        yield Row(f"false {kind} in {len(seeds) * _DAYS} days", "alerts", sum(one[1] == kind for one in told))
        delays = [_delay(seed, kind, factors) for seed in seeds]
        yield Row(f"{kind}: median delay", "hours", statistics.median(delays))
        yield Row(f"{kind}: not found within 3 days, of {len(seeds)}", "services", delays.count(inf))


def _active(hours: list) -> list:
    return [alert for alert in find_alerts(HourlyTraffic(hours), Selection()) if not alert.until]


def _delay(seed: int, kind: str, factors: tuple[int, int]) -> float:
    """The change comes at any hour of the week, at night too."""
    start = 15 * 24 + seed * 37 % (7 * 24)
    hours = steady(seed, _DAYS, lambda hour: factors if hour >= start else (1, 1))
    found = (late for late in range(1, 73) if any(one.kind == kind for one in _active(hours[: start + late])))
    return next(found, inf)
