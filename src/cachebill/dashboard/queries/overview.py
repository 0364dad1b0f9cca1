"""The first page. It asks for totals only, so a ledger of any size answers from its rollups."""

from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import TypeAlias

from msgspec import Struct

from cachebill.app.auditing.alerts import find_alerts
from cachebill.app.auditing.audit import converted_alerts
from cachebill.app.report import CAVEAT_KEYS, Breakdown
from cachebill.billing.currency import Converter
from cachebill.billing.totals import combined
from cachebill.core.alert import Alert
from cachebill.core.query import FIELDS, PERIODS, Selection, Total, Traffic

# The shortest period that keeps the chart readable, by the most days that it may cover.
_UNITS = {"hour": 2, "day": 100, "week": 731}
_DAYS_IN = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30}
_MOST_PERIODS = 1100  # of a unit that can be chosen
_SPLIT_FIELDS = ("model", "provider", "upstream")
_NAMED_VALUES = 8

ByValue: TypeAlias = dict[str | None, Total]  # of one key


class Period(Struct):
    start: datetime  # on the selection's clock
    end: datetime
    total: Total
    alerts: list[int]  # indexes into `Overview.alerts` of the alerts that began in this period


class Split(Struct):
    """The bill by the values of one field or tag, the dearest first."""

    key: str
    rows: ByValue
    others: int  # values beyond `rows`
    rest: Total  # the total of those values


class Overview(Struct):
    """Amounts are in `currency`."""

    currency: str
    total: Total
    days: list[date]  # that have calls, in order
    unit: str  # of a period: hour, day, week or month
    units: list[str]  # that can be chosen
    periods: list[Period]  # without gaps
    dearest_day: Period | None  # where there are several
    splits: list[Split]
    alerts: list[Alert]
    notes: list[str]

    def share(self, calls: int) -> float:
        return calls / self.total.calls

    @property
    def charted(self) -> Total:
        """Of the calls that have a time."""
        return combined(period.total for period in self.periods)


def make_overview(traffic: Traffic, selection: Selection, currency: str = "USD", unit: str = "") -> Overview:
    """A `unit` that would give too many periods is ignored."""
    converter = Converter(currency)
    whole = Breakdown(traffic, selection, (*_SPLIT_FIELDS, *CAVEAT_KEYS), converter)
    total = whole.total.shown
    alerts = converted_alerts(find_alerts(traffic, selection), converter)

    def totals_by(period: str) -> ByValue:
        return _shown(Breakdown(traffic, selection, [period], converter), period)

    daily = totals_by("day")
    days = [date.fromisoformat(day) for day in daily if day]
    length = (days[-1] - days[0]).days + 1 if days else 0
    units = [name for name, size in _DAYS_IN.items() if length <= size * _MOST_PERIODS or name == "month"]
    if unit not in units:
        unit = next((name for name, most in _UNITS.items() if length <= most), "month")
    periods = (
        _periods(days[0], length, unit, daily if unit == "day" else totals_by(unit), alerts) if days else []
    )

    splits = [_split(key, _shown(whole, key), total) for key in _SPLIT_FIELDS]
    splits += [_tag_split(traffic, selection, key, converter, total) for key in tag_keys(traffic)]
    telling = [one for one in splits if len(one.rows) > 1 or (any(one.rows) and one.key != "provider")]

    notes = [*whole.caveats(), *converter.notes]
    dearest = _dearest_day(days, daily)
    return Overview(converter.currency, total, days, unit, units, periods, dearest, telling, alerts, notes)


def _dearest_day(days: list[date], daily: ByValue) -> Period | None:
    day = max(days, key=lambda day: daily[str(day)].cost, default=None)
    if day is None or len(days) == 1 or not daily[str(day)].cost:
        return None
    start = datetime.combine(day, time())
    return Period(start, start + timedelta(days=1), daily[str(day)], [])


def tag_keys(traffic: Traffic) -> list[str]:
    """The tags to offer, including the project. A tag named like a field or a period is left out."""
    has_projects = any(project for (project,) in traffic.totals(Selection(), ["project"]))
    tags = [key for key in traffic.tag_keys() if key not in FIELDS and key not in PERIODS]
    return ["project"] * has_projects + tags


def dearest_first(traffic: Traffic, selection: Selection, key: str) -> ByValue:
    totals = traffic.totals(selection, [key]).items()
    return {
        value: total for (value,), total in sorted(totals, key=lambda item: (-item[1].cost, str(item[0])))
    }


def _shown(breakdown: Breakdown, key: str) -> ByValue:
    return {value: sums.shown for (value,), sums in breakdown.by(key).items()}


def _periods(first: date, days: int, unit: str, totals: ByValue, alerts: list[Alert]) -> list[Period]:
    periods: dict[str, Period] = {}
    step = timedelta(hours=1 if unit == "hour" else 24)
    for number in range(timedelta(days) // step):
        start = datetime.combine(first, time()) + number * step
        name = start.strftime(PERIODS[unit])
        periods.setdefault(name, Period(start, start, totals.get(name, Total()), [])).end = start + step
    busy = [period for period in periods.values() if period.total.calls]
    for place, alert in enumerate(alerts):
        # An alert knows only its day, so among hours it takes the first.
        begun = [period for period in busy if period.start.date() <= alert.since] or busy
        max(begun, key=lambda period: period.start.date()).alerts.append(place)
    return list(periods.values())


def _split(key: str, totals: ByValue, whole: Total) -> Split:
    rows = dict(islice(totals.items(), _NAMED_VALUES - (len(totals) > _NAMED_VALUES)))
    return Split(key, rows, len(totals) - len(rows), whole - combined(rows.values()))


def _tag_split(traffic: Traffic, selection: Selection, key: str, converter: Converter, whole: Total) -> Split:
    """A tag may have thousands of values, so only those that are named are converted day by day."""
    split = _split(key, dearest_first(traffic, selection, key), whole)
    if converter.currency != "USD":
        named = selection.narrowed(key, [value or "" for value in split.rows])
        split.rows = _shown(Breakdown(traffic, named, [key], converter), key)
        split.rest = whole - combined(split.rows.values())
    return split
