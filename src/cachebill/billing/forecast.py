"""What a month will have cost when it ends."""

from calendar import monthrange
from collections.abc import Mapping
from datetime import date, timedelta

from cachebill.core.money import Money

WEEK = 7
_FEWEST_DAYS = 3
_ONE_OFF = 3  # a day counts as at most this many times the next dearest


def month_end_forecast(costs: Mapping[date, Money], today: date) -> Money | None:
    """The cost of the month of `today`, if each day to come costs what its weekday last did.

    `costs` are by day, and may begin before the month. `today` may be incomplete. With less than a week
    before it, the mean day stands for all; with fewer than three days there is no forecast.
    """
    known = min(WEEK, (today - min(costs, default=today)).days)
    if known < _FEWEST_DAYS:
        return None
    recent = [costs.get(today - timedelta(back), 0) for back in range(known, 0, -1)]
    if second := sorted(recent)[-2]:
        recent = [min(cost, _ONE_OFF * second) for cost in recent]
    week = recent if known == WEEK else [sum(recent) // known] * WEEK  # from today's weekday on
    days_left = monthrange(today.year, today.month)[1] - today.day
    before = sum(cost for day, cost in costs.items() if today.replace(day=1) <= day < today)
    ahead = sum(week[offset % WEEK] for offset in range(1, days_left + 1))
    return before + max(costs.get(today, 0), week[0]) + ahead
