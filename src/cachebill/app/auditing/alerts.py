"""Find what changed for the worse in any traffic."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from functools import partial

from msgspec import structs

from cachebill.billing.budget_alerts import budget_alerts
from cachebill.billing.days import LASTING_DAYS, Day, daily, from_day, hourly
from cachebill.billing.drift import billed_above_list, model_substituted
from cachebill.billing.spikes import spend_spikes
from cachebill.cache.diagnose.drift import Shift, hit_rate_fell, ttl_changed
from cachebill.core.alert import Alert
from cachebill.core.money import Money
from cachebill.core.query import Group, Selection, Summable, Total

_HOURLY_DAYS = 15  # hours are watched in the last days only, which hold each weekday twice before today


def find_alerts(traffic: Summable, selection: Selection) -> list[Alert]:
    """Alerts that are still active come first, sorted by cost."""
    by_day = traffic.totals(selection, ["day", "app", "model", "provider", "requested_model"])
    today = date.fromisoformat(max((day for day, *_ in by_day if day), default=str(date.today())))
    recent = from_day(selection, today - timedelta(_HOURLY_DAYS - 1))
    if (selection.since or 0) > (recent.since or 0):
        recent = selection
    by_hour = traffic.totals(recent, ["hour", "app", "model"])
    alerts = [
        *_drift(traffic, selection, by_day, by_hour, today),
        *_spikes(by_day, by_hour, today),
        *budget_alerts(traffic, selection, today),
    ]
    return sorted(alerts, key=lambda alert: (alert.until is not None, -(alert.per_day or 0), alert.key))


def _drift(
    traffic: Summable,
    selection: Selection,
    by_day: dict[Group, Total],
    by_hour: dict[Group, Total],
    today: date,
) -> Iterator[Alert]:
    current = {group: own for group, own in hourly(by_hour, 2).items() if (today - max(own)).days <= 1}
    for (app, model), days in daily(by_day, 2).items():
        blame = partial(
            _blame, traffic, selection.narrowed("model", [model or ""]).narrowed("app", [app or ""])
        )
        yield from ttl_changed(days, model, app)
        yield from hit_rate_fell(days, current.get((app, model), {}), model, app, blame)
        yield from billed_above_list(days, model, app)
    substituted = {group: total for group, total in by_day.items() if group[-1]}
    for (app, model, provider, requested), days in daily(substituted, 4).items():
        if provider and requested and model:
            yield from model_substituted(days, provider, requested, model, app)


def _spikes(by_day: dict[Group, Total], by_hour: dict[Group, Total], today: date) -> list[Alert]:
    """Models are added up, so that a move to another is no spike. A new app shows only among all calls."""
    alerts: list[Alert] = []
    for values in (1, 0):
        hours, told = hourly(by_hour, values), list(alerts)
        for group, days in daily(by_day, values).items():
            for alert in spend_spikes(days, hours.get(group, {}), next(iter(group), None), today):
                if not any(one.since <= alert.since <= (one.until or today) for one in told):
                    alerts.append(alert)
    return alerts


def _blame(traffic: Summable, selection: Selection, shift: Shift) -> str | None:
    before = _daily_loss(traffic, selection, shift.before[-LASTING_DAYS:])
    after = _daily_loss(traffic, selection, shift.after[:LASTING_DAYS])
    rises = {
        cause: lost - before.get(cause, 0) for cause, lost in after.items() if lost > before.get(cause, 0)
    }
    return max(sorted(rises), key=rises.__getitem__, default=None)


def _daily_loss(traffic: Summable, selection: Selection, days: list[Day]) -> dict[str, Money]:
    since, until = _bounds(days, selection.zone)
    totals = traffic.totals(structs.replace(selection, since=since, until=until), ["cause"])
    return {cause: total.lost // len(days) for (cause,), total in totals.items() if cause}


def _bounds(days: list[Day], zone: tzinfo) -> Iterator[float]:
    for day in (days[0].date, days[-1].date + timedelta(days=1)):
        yield datetime.combine(day, time(), zone).timestamp()
