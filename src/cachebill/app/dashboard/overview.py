"""The first page. It asks for totals only, so a ledger of any size answers from its rollups."""

from datetime import date, datetime, time, timedelta

from msgspec import Struct

from cachebill.app.alerts import find_alerts
from cachebill.app.audit import converted_alerts
from cachebill.app.report import CAVEAT_KEYS, Breakdown
from cachebill.billing.currency import Converter
from cachebill.billing.totals import combined
from cachebill.core.alert import Alert
from cachebill.core.query import FIELDS, PERIODS, Selection, Total, Traffic

# The shortest period that keeps the chart readable, by the most days that it may cover.
_UNITS = {"hour": 2, "day": 100, "week": 731}
_SPLIT_FIELDS = ("model", "provider", "upstream", "project")
_NAMED_VALUES = 8


class Period(Struct):
    start: datetime  # on the selection's clock
    total: Total
    alerts: list[int]  # the places in `Overview.alerts` of those that began in it


class Split(Struct):
    """The bill by the values of one field or tag, the dearest first."""

    key: str
    rows: dict[str | None, Total]
    others: int  # values beyond `rows`
    rest: Total  # of those


class Overview(Struct):
    """Amounts are in `currency`."""

    currency: str
    total: Total
    days: list[date]  # that have calls, in order
    unit: str  # of a period: hour, day, week or month
    periods: list[Period]  # without gaps
    splits: list[Split]
    alerts: list[Alert]
    notes: list[str]

    def share(self, calls: int) -> float:
        return calls / self.total.calls


def make_overview(traffic: Traffic, selection: Selection, currency: str = "USD") -> Overview:
    converter = Converter(currency)

    def totals(key: str) -> dict[str | None, Total]:
        rows = Breakdown(traffic, selection, [key], converter).by(key)
        return {value: sums.shown for (value,), sums in rows.items()}

    whole = Breakdown(traffic, selection, CAVEAT_KEYS, converter)
    alerts = converted_alerts(find_alerts(traffic, selection), converter)
    daily = totals("day")
    days = [date.fromisoformat(day) for day in daily if day]
    length = (days[-1] - days[0]).days + 1 if days else 0
    unit = next((unit for unit, most in _UNITS.items() if length <= most), "month")
    periods = (
        _periods(days[0], length, unit, daily if unit == "day" else totals(unit), alerts) if days else []
    )
    splits = [_split(key, totals(key)) for key in (*_SPLIT_FIELDS, *tag_keys(traffic))]
    notes = [*whole.caveats(), *converter.notes]
    if untimed := daily.get(None):
        notes.append(f"Not in the charts: {untimed.calls:,} of the calls, which have no time.")
    telling = [one for one in splits if len(one.rows) > 1 or (any(one.rows) and one.key != "provider")]
    return Overview(converter.currency, whole.total.shown, days, unit, periods, telling, alerts, notes)


def tag_keys(traffic: Traffic) -> list[str]:
    """Those that can be asked for: a field or a period hides a tag of its name."""
    return [key for key in traffic.tag_keys() if key not in FIELDS and key not in PERIODS]


def _periods(
    first: date, days: int, unit: str, totals: dict[str | None, Total], alerts: list[Alert]
) -> list[Period]:
    periods: dict[str, Period] = {}
    for hours in range(0, 24 * days, 1 if unit == "hour" else 24):
        start = datetime.combine(first, time()) + timedelta(hours=hours)
        name = start.strftime(PERIODS[unit])
        periods.setdefault(name, Period(start, totals.get(name, Total()), []))
    busy = [period for period in periods.values() if period.total.calls]
    for place, alert in enumerate(alerts):
        # An alert knows only its day, so among hours it takes the first.
        begun = [period for period in busy if period.start.date() <= alert.since] or busy
        max(begun, key=lambda period: period.start.date()).alerts.append(place)
    return list(periods.values())


def _split(key: str, totals: dict[str | None, Total]) -> Split:
    rows = list(totals.items())
    named = len(rows) if len(rows) <= _NAMED_VALUES else _NAMED_VALUES - 1
    return Split(key, dict(rows[:named]), len(rows) - named, combined(total for _, total in rows[named:]))
