"""Steady traffic with nights and weekends, as hourly totals."""

import random
from datetime import UTC, datetime, timedelta
from math import exp, pi, sin, sqrt

from cachebill.billing.totals import combined
from cachebill.core.query import PERIODS, Total
from cachebill.core.usage import Rates, Tokens

RATES = Rates(*(price * 10**7 for price in (300, 30, 375, 600, 1500, 1500)))


class HourlyTraffic:
    """Answers for `totals`, as a ledger of one app and model would."""

    def __init__(self, hours):
        self.hours = hours

    def totals(self, selection, by):
        groups = {}
        for moment, total in self.hours:
            if total.calls and (selection.since or 0) <= moment.timestamp() < (selection.until or 2**40):
                key = tuple(moment.strftime(PERIODS[name]) if name in PERIODS else None for name in by)
                groups.setdefault(key, []).append(total)
        return {key: combined(totals) for key, totals in groups.items()}


def hour_total(calls, hits, size):
    tokens = Tokens(calls * size // 10, hits * size, (calls - hits) * size, 0, calls * 300)
    return Total(
        calls=calls,
        tokens=tokens,
        cost=RATES.cost(tokens),
        input_cost=tokens.input * RATES.input,
        cache_read_cost=tokens.cache_read * RATES.cache_read,
        cache_write_short_cost=tokens.cache_write_short * RATES.cache_write_short,
        uncached_input_cost=tokens.prompt * RATES.input,
    )


def steady(seed, days=28, change=lambda hour: (1, 1)):
    """A service of random size and shape. `change` gives an hour's factors for calls and for hits.

    Conversations arrive by chance. Their first call hits only if another call came within five minutes.
    """
    chance = random.Random(seed)
    peak, turns = 10 ** chance.uniform(1, 3), chance.choice([1, 1, 3, 8])
    night, weekend = chance.choice([0, 0.02, 0.1, 0.3]), chance.choice([0, 0.05, 0.2, 0.5])
    prefixes, best = chance.choice([1, 1, 3, 10]), chance.uniform(0.7, 0.98)
    batch_hour, batch_calls = chance.randrange(1, 5), chance.choice([0, 0, 2 * peak])
    start = datetime(2026, 10, 1, tzinfo=UTC) + timedelta(hours=chance.randrange(7 * 24))
    hours, level = [], 1
    for number in range(days * 24):
        moment = start + timedelta(hours=number)
        if not moment.hour:
            level = chance.lognormvariate(0, 0.15)
        daylight = sin(pi * (moment.hour - 6) / 15) if 6 < moment.hour < 21 else 0
        rate = peak * level * max(night, daylight) * (weekend if moment.weekday() > 4 else 1)
        more, hit_factor = change(number)
        started = _count(chance, more * rate * chance.lognormvariate(0, 0.2) / turns)
        warm = 1 - exp(-started * turns / prefixes / 12)
        calls = started * turns
        hits = min(calls, _share(chance, started, best * warm) + _share(chance, calls - started, best))
        calls += _count(chance, batch_calls * (moment.hour == batch_hour))  # it shares no prefix
        hours.append((moment, hour_total(calls, int(hits * hit_factor), 20_000)))
    return hours


def _count(chance, mean):
    if mean > 30:
        return max(0, round(chance.gauss(mean, sqrt(mean))))
    count, elapsed = 0, chance.expovariate(1)
    while elapsed < mean:
        count, elapsed = count + 1, elapsed + chance.expovariate(1)
    return count


def _share(chance, count, probability):
    return sum(chance.random() < probability for _ in range(count))
