"""Alerts on budgets that were passed, or will be by the end of the month."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import accumulate, groupby

from cachebill.billing.budgets import Budget, Limit, load_budgets
from cachebill.billing.days import Day, daily, from_day, pooled
from cachebill.billing.forecast import WEEK, month_end_forecast
from cachebill.core.alert import Alert, AlertKind, rounded_usd
from cachebill.core.money import Money
from cachebill.core.query import Selection, Summable

# A forecast must pass the budget by this factor. Less than a week may hold no weekend, and so runs high.
_MARGIN, _EARLY_MARGIN = 1.05, 1.5
_MOST_WEEKS_AHEAD = 11  # a forecast from three days adds at most so many times their cost


def budget_alerts(traffic: Summable, selection: Selection, today: date) -> Iterator[Alert]:
    """`today` is the last day with calls."""
    first = date.min
    if selection.since is not None:
        first = datetime.fromtimestamp(selection.since, selection.zone).date().replace(day=1)
        selection = from_day(selection, min(first, today - timedelta(WEEK + 1)))
    for budget in load_budgets():
        keys = [budget.key] if budget.key else []
        scope = _near_limit(traffic, selection, budget, today) if keys else selection
        for group, days in daily(traffic.totals(scope, ["day", *keys]) if scope else {}, len(keys)).items():
            value = "".join(filter(None, group))
            counted = [day for day in days if day.date >= first]
            for limit in budget.limits_of(value):
                if budget.period == "day":
                    yield from _days_passed(counted, limit, budget.tag(value), today)
                    continue
                for _, month in groupby(counted, lambda day: day.date.replace(day=1)):
                    yield from _month_passed(list(month), limit, budget.tag(value))
                yield from _forecast(days, limit, budget.tag(value), today)


def _near_limit(traffic: Summable, selection: Selection, budget: Budget, today: date) -> Selection | None:
    """Narrow the selection to the values that can have an alert, which keeps the daily query small."""
    week = traffic.totals(from_day(selection, today - timedelta(WEEK)), [budget.key])
    ahead = {value: _MOST_WEEKS_AHEAD * total.cost for (value,), total in week.items()}
    values = {
        value
        for (_, value), total in traffic.totals(selection, ["month", budget.key]).items()
        if value and any(total.cost + ahead.get(value, 0) > one.amount for one in budget.limits_of(value))
    }
    return selection.narrowed(budget.key, values) if values else None


def _month_passed(month: list[Day], limit: Limit, tag: str | None) -> Iterator[Alert]:
    spent = accumulate(day.total.cost for day in month)
    if over := [day.date for day, so_far in zip(month, spent, strict=True) if so_far > limit.amount]:
        total = pooled(month)
        yield Alert(
            kind=AlertKind.BUDGET,
            since=over[0],
            tag=tag,
            before=f"budget of {rounded_usd(limit.amount)}",
            after=f"{rounded_usd(total.cost)} spent in {over[0]:%Y-%m}",
            likely_cause=_cause(month, limit.amount),
            per_day=total.cost // ((month[-1].date - month[0].date).days + 1),
        )


def _days_passed(days: list[Day], limit: Limit, tag: str | None, today: date) -> Iterator[Alert]:
    """One alert for each run of days."""
    over = [day for day in days if day.total.cost > limit.amount]
    for _, members in groupby(enumerate(over), lambda pair: pair[1].date.toordinal() - pair[0]):
        run = [day for _, day in members]
        per_day = pooled(run).cost // len(run)
        yield Alert(
            kind=AlertKind.BUDGET,
            since=run[0].date,
            until=run[-1].date if (today - run[-1].date).days > 1 else None,  # today may yet pass it
            tag=tag,
            before=f"daily budget of {rounded_usd(limit.amount)}",
            after=f"{rounded_usd(per_day)} spent a day",
            likely_cause=_cause(run, limit.amount * len(run)),
            per_day=per_day,
            occasion=f"{run[0].date} daily {limit.amount}",
        )


def _forecast(days: list[Day], limit: Limit, tag: str | None, today: date) -> Iterator[Alert]:
    month = [day for day in days if day.date >= today.replace(day=1)]
    forecast = month_end_forecast({day.date: day.total.cost for day in days}, today) or 0
    margin = _MARGIN if (today - days[0].date).days > WEEK else _EARLY_MARGIN
    if month and (spent := pooled(month).cost) <= limit.amount < forecast / margin:
        yield Alert(
            kind=AlertKind.BUDGET_FORECAST,
            since=today,
            tag=tag,
            before=f"budget of {rounded_usd(limit.amount)}",
            after=f"{rounded_usd(forecast)} expected in {today:%Y-%m}",
            likely_cause=f"{rounded_usd(spent)} is spent so far, and the rest follows the last days' pace.",
            per_day=spent // ((today - month[0].date).days + 1),
            occasion=f"{today:%Y-%m} {limit.amount}",
        )


def _cause(days: list[Day], limit: Money) -> str:
    total = pooled(days)
    if total.cost - total.lost <= limit:
        return f"Cache misses lost {rounded_usd(total.lost)}; without them the budget would have held."
    return f"Volume: {total.calls:,} calls at {rounded_usd(total.cost // total.calls)} each."
