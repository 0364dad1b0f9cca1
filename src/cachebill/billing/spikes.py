"""Spend far above anything that an application's earlier days have seen."""

from collections.abc import Iterator
from datetime import date, timedelta
from statistics import median_high
from typing import NamedTuple

from cachebill.billing.days import BUSY_CALLS, Day, Hours, pooled
from cachebill.billing.forecast import WEEK
from cachebill.core.alert import Alert, AlertKind, rounded_usd
from cachebill.core.money import USD, Money

_BASELINE_DAYS = 28
# A spike costs this many times the most that is usual. Less than a week may not have shown a busy day.
_FACTOR, _EARLY_FACTOR = 3, 10
_LEAST_EXCESS = USD
_NEARBY_HOURS = 2  # jobs and people do not start at the same time every day
_Costs = dict[date, list[Money]]  # of each hour of a day


class _Spike(NamedTuple):
    day: Day
    usual: list[Day]
    hours: list[int]  # empty where only the day as a whole stands out
    cost: Money  # of those hours or that day
    usual_cost: Money


def spend_spikes(days: list[Day], hours: Hours, app: str | None, today: date) -> Iterator[Alert]:
    """`hours` may cover only the last days. One alert for each run of days."""
    costs = {day: [total.cost for total in totals] for day, totals in hours.items()}
    spikes: dict[date, _Spike] = {}
    runs: list[list[_Spike]] = []
    for position, day in enumerate(days):
        # An earlier spike hides no later one, unless it comes each week.
        usual = [
            other
            for other in days[max(0, position - _BASELINE_DAYS) : position]
            if other.date not in spikes or other.date.weekday() == day.date.weekday()
        ]
        # The first day may be a part of one, and a weekend says little about a Monday.
        if not any(other.total.cost and not other.is_weekend for other in usual[1:]):
            continue
        factor = _FACTOR if (day.date - days[0].date).days > WEEK else _EARLY_FACTOR
        if spike := _in_hours(day, usual, hours, costs, factor) or _in_day(day, usual, factor):
            if day.date - timedelta(1) not in spikes:
                runs.append([])
            spikes[day.date] = spike
            runs[-1].append(spike)
    return (_alert(run, app, today) for run in runs)


def _in_day(day: Day, usual: list[Day], factor: int) -> _Spike | None:
    costs = [other.total.cost for other in usual]
    if day.total.cost < max(factor * max(costs), max(costs) + _LEAST_EXCESS + _spread(costs)):
        return None
    return _Spike(day, usual, [], day.total.cost, median_high(costs))


def _in_hours(day: Day, usual: list[Day], hours: Hours, costs: _Costs, factor: int) -> _Spike | None:
    """Hours that each stand out at their time of day, and together add at least half of a busy day."""
    if not all(other.date in costs for other in (day, *usual[-WEEK:])):
        return None
    own, known = costs[day.date], [other for other in usual if other.date in costs]
    alike = [other for other in known if other.is_weekend == day.is_weekend]
    by_hour = list(zip(*(costs[other.date] for other in (alike if len(alike) > 1 else known)), strict=True))
    peaks, nearby = list(map(max, by_hour)), range(-_NEARBY_HOURS, _NEARBY_HOURS + 1)
    high = [hour for hour in range(24) if own[hour] > factor * max(peaks[(hour + by) % 24] for by in nearby)]
    cost, usual_cost = sum(own[hour] for hour in high), sum(median_high(by_hour[hour]) for hour in high)
    totals = [other.total.cost for other in usual]
    if sum(hours[day.date][hour].calls for hour in high) < BUSY_CALLS:
        return None
    if cost - usual_cost < max(_LEAST_EXCESS, max(totals) * factor // (2 * _FACTOR) + _spread(totals)):
        return None
    return _Spike(day, usual, high, cost, usual_cost)


def _spread(costs: list[Money]) -> Money:
    """Room for chance: little where days are alike, much where work comes in bursts."""
    return 3 * (max(costs) - sorted(costs)[len(costs) * 2 // 3])


def _alert(run: list[_Spike], app: str | None, today: date) -> Alert:
    worst = max(run, key=lambda spike: spike.cost - spike.usual_cost)
    before, after = pooled(worst.usual), worst.day.total
    count, unit = (len(worst.hours), "an hour") if worst.hours else (1, "a day")
    return Alert(
        kind=AlertKind.SPEND_SPIKE,
        since=run[0].day.date,
        hour=min(run[0].hours, default=None),
        until=run[-1].day.date if (today - run[-1].day.date).days > 1 else None,
        app=app,
        before=f"{rounded_usd(worst.usual_cost // count)} {unit}",
        after=f"{rounded_usd(worst.cost // count)} {unit}",
        likely_cause=(
            f"{after.calls:,} calls at {rounded_usd(after.cost // after.calls)} each on {worst.day.date}; "
            f"usual are {before.calls // len(worst.usual):,} a day "
            f"at {rounded_usd(before.cost // before.calls)}."
        ),
        per_day=sum(spike.cost - spike.usual_cost for spike in run) // len(run),
    )
