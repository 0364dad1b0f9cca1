"""Daily and hourly series of totals, from which alerts are computed."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime, time
from typing import NamedTuple

from msgspec import structs

from cachebill.billing.totals import combined
from cachebill.core.query import Group, Selection, Total

# On fewer calls, a day's rates are noise.
BUSY_CALLS = 20
# A change that has ended is reported only if it lasted this many busy days.
LASTING_DAYS = 3
_NOTHING = Total()


class Day(NamedTuple):
    date: date
    total: Total

    @property
    def is_weekend(self) -> bool:
        return self.date.isoweekday() > 5


Hours = dict[date, list[Total]]  # 24 for each day with calls


def from_day(selection: Selection, day: date) -> Selection:
    return structs.replace(selection, since=datetime.combine(day, time(), selection.zone).timestamp())


def hourly(totals: dict[Group, Total], values: int) -> dict[Group, Hours]:
    """As `daily`, for totals keyed by hour."""
    series: dict[Group, Hours] = defaultdict(dict)
    for (label, *group), total in totals.items():
        if label:
            moment = datetime.fromisoformat(label)
            hours = series[tuple(group[:values])].setdefault(moment.date(), [_NOTHING] * 24)
            hours[moment.hour] = total if hours[moment.hour] is _NOTHING else hours[moment.hour] + total
    return series


def daily(totals: dict[Group, Total], values: int) -> dict[Group, list[Day]]:
    """Turn totals keyed by day into one series for each combination of the next `values` keys."""
    series: dict[Group, dict[str, list[Total]]] = defaultdict(lambda: defaultdict(list))
    for (day, *group), total in totals.items():
        if day:
            series[tuple(group[:values])][day].append(total)
    return {
        group: [Day(date.fromisoformat(day), combined(days[day])) for day in sorted(days)]
        for group, days in series.items()
    }


def busy(days: Iterable[Day]) -> list[Day]:
    return [day for day in days if day.total.calls >= BUSY_CALLS]


def pooled(days: Iterable[Day]) -> Total:
    return combined(day.total for day in days)


def last_day_if_over(stretch: list[Day], days: list[Day]) -> date | None:
    return None if stretch[-1] is days[-1] else stretch[-1].date


def is_lasting(stretch: list[Day], days: list[Day]) -> bool:
    return stretch[-1] is days[-1] or len(stretch) >= LASTING_DAYS
