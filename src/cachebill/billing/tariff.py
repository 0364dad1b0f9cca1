"""Work out the rates of one model at one moment, from the catalog's rows and rules."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from fractions import Fraction

from msgspec import Struct

from cachebill.catalog.exchange_rates import load_exchange_rate
from cachebill.catalog.hosts import matches
from cachebill.catalog.price_rows import FEES, PER, Price, Rule, per_unit
from cachebill.catalog.prices import discounts_for, find_listing, own_rows, rules_for
from cachebill.core.money import Money
from cachebill.core.usage import TOKEN_KINDS, Rates

Sheet = dict[str, Fraction]  # femto-dollars per unit, not yet rounded

# Daily windows begin on a quarter of an hour.
_SLOT_SECONDS = 900


class Quote(Struct, frozen=True, gc=False):
    rates: Rates
    units: dict[str, Money]  # every rate that is really known, fees included
    guessed: tuple[str, ...]  # token kinds that have only a stand-in rate
    request_fee: Money
    most: dict[str, int]  # units charged at most so often per call
    estimated: bool


class Tariff:
    """The quotes of one model in one tier and region. Each is worked out once."""

    def __init__(self, provider: str, model: str, tier: str, region: str, upstream: str) -> None:
        self._tier, self._region = tier, region
        self._listing = find_listing(provider, model, upstream)
        self._own = own_rows(provider, model, upstream)
        self._rules = rules_for(provider, model)
        self._discounts = discounts_for(provider, model)
        rows = self._listing.rows + self._own
        days = (
            {row.since for row in rows} | {r.since for r in self._rules} | {d.since for d in self._discounts}
        )
        days.update(each.until + timedelta(days=1) for each in self._discounts if each.until < date.max)
        self._changes = sorted(_midnight(day).timestamp() for day in days)
        self._cliffs = sorted({row.above for row in rows} - {0})
        self._fluctuates = any(row.hours or row.weekdays or row.currency != "USD" for row in rows)
        self._quotes: dict[tuple[float, int], Quote | None] = {}

    def quote(self, when: float, prompt_tokens: int) -> Quote | None:
        period = when // _SLOT_SECONDS if self._fluctuates else bisect_right(self._changes, when)
        key = (period, bisect_left(self._cliffs, prompt_tokens))
        try:
            return self._quotes[key]
        except KeyError:
            quote = self._quotes[key] = self._work_out(datetime.fromtimestamp(when, UTC), prompt_tokens)
            return quote

    def _work_out(self, moment: datetime, prompt: int) -> Quote | None:
        day = moment.date()
        rules = [rule for rule in self._rules if rule.since <= day]
        listed = self._listed("", moment, prompt)
        own = self._own_sheet("", moment, prompt)
        sheet = _sheet(listed, day) if listed else {}
        if not (sheet or own):
            return None
        # The user's own rate for short prompts keeps the catalog's step at a cliff.
        if own and prompt and listed and listed.above and not any(row.above for row in self._own):
            own = _scaled(own, sheet, _sheet(self._listed("", moment, 0) or listed, day))
        exact = "input" in own or (self._listing.exact and listed is not None and listed.since <= day)
        sheet = _completed(sheet | own, rules)
        if self._tier:
            sheet, known = self._in_tier(sheet, moment, prompt, rules)
            exact &= known
        for rule in rules:
            if rule.region and self._region and matches(self._region, [rule.region]):
                sheet, exact = _times(sheet, Fraction(rule.factor)), exact and rule.verified
                break
        percent = next((d.percent for d in reversed(self._discounts) if d.since <= day <= d.until), 0)
        units = {unit: round(rate * (100 - Fraction(percent)) / 100) for unit, rate in sheet.items()}
        return _quote(units, rules, estimated=not exact)

    def _in_tier(self, sheet: Sheet, moment: datetime, prompt: int, rules: list[Rule]) -> tuple[Sheet, bool]:
        """A listed tier applies as its ratio to the standard rates, so it carries over to overrides."""
        own = self._own_sheet(self._tier, moment, prompt)
        rule = next((rule for rule in rules if rule.tier == self._tier), None)
        row = self._listed(self._tier, moment, prompt)
        if row and (row.since <= moment.date() or not rule):
            # Lists date a tier by the day it was first checked, not by the day it began.
            then = max(moment, _midnight(row.since))
            standard = _sheet(self._listed("", then, prompt) or row, then.date())
            return _scaled(sheet, _sheet(row, then.date()), standard) | own, True
        if rule:
            return _times(sheet, Fraction(rule.factor)) | own, rule.verified or bool(own)
        return sheet | own, bool(own)

    def _listed(self, tier: str, moment: datetime, prompt: int) -> Price | None:
        """The row in force, else the earliest that is known."""
        rows = [row for row in self._listing.rows if row.tier == tier]
        moment = max(moment, _midnight(rows[0].since)) if rows else moment
        return next((row for row in reversed(rows) if self._applies(row, moment, prompt)), None)

    def _own_sheet(self, tier: str, moment: datetime, prompt: int) -> Sheet:
        rows = (row for row in self._own if row.tier == tier and self._applies(row, moment, prompt))
        return {unit: rate for row in rows for unit, rate in _sheet(row, moment.date()).items()}

    def _applies(self, row: Price, moment: datetime, prompt: int) -> bool:
        day = moment.date()
        if row.since > day or 0 < row.above >= prompt or (row.weekdays and day.weekday() not in row.weekdays):
            return False
        if not row.hours:
            return True
        for rule in self._rules:
            if rule.since <= day and (day.weekday() in rule.off_peak_weekdays or day in rule.off_peak_days):
                return False
        (start, end), now = row.hours, moment.hour * 100 + moment.minute
        return start <= now < end if start < end else not end <= now < start


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _sheet(row: Price, day: date) -> Sheet:
    per_usd = load_exchange_rate(row.currency, day).per_usd
    return {unit: rate / per_usd for unit, rate in row.rates.items()}


def _times(sheet: Sheet, factor: Fraction) -> Sheet:
    return {unit: rate if unit in FEES else rate * factor for unit, rate in sheet.items()}


def _scaled(sheet: Sheet, new: Sheet, old: Sheet) -> Sheet:
    """The sheet, moved as `old` moved to `new`. A token kind that `old` lacks moves like input."""

    def ratio(unit: str) -> Fraction:
        if unit not in old and unit not in FEES:
            unit = "output" if unit == "reasoning" else "input"
        return new[unit] / old[unit] if unit in new and old.get(unit) else Fraction(1)

    return {unit: rate * ratio(unit) for unit, rate in sheet.items()}


def _completed(sheet: Sheet, rules: Iterable[Rule]) -> Sheet:
    for rule in rules:
        fees = {unit: Fraction(per_unit(fee, PER[unit])) for unit, fee in rule.fees.items()}
        multiples = rule.times_input if "input" in sheet else {}
        sheet = fees | {unit: sheet["input"] * Fraction(times) for unit, times in multiples.items()} | sheet
    return sheet


def _quote(units: dict[str, Money], rules: Iterable[Rule], estimated: bool) -> Quote:
    if "output" in units:
        units.setdefault("reasoning", units["output"])
    fresh = units.get("input", 0)
    short = units.get("cache_write_short", fresh)
    rates = Rates(
        fresh,
        units.get("cache_read", fresh),
        short,
        units.get("cache_write_long", short),
        units.get("output", 0),
        units.get("reasoning", 0),
    )
    guessed = tuple(kind for kind in TOKEN_KINDS if kind not in units)
    most = {unit: limit for rule in rules for unit, limit in rule.most.items()}
    return Quote(rates, units, guessed, units.get("request", 0), most, estimated)
