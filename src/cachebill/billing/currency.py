"""Show dollars in another currency, at each day's rate."""

from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from typing import TypeVar

from msgspec import structs

from cachebill.catalog.exchange_rates import load_exchange_rate, load_fixed_rates
from cachebill.core.alert import Alert
from cachebill.core.miss import Finding
from cachebill.core.money import Money
from cachebill.core.query import Total
from cachebill.core.recommendation import Recommendation
from cachebill.core.usage import Rates

# The ECB publishes nothing from Good Friday to Easter Monday.
_LONGEST_PAUSE = timedelta(days=4)
_AMOUNTS = {
    Total: [name for name in Total.__struct_fields__ if name.endswith(("cost", "saving"))]
    + ["lost", "billed", "listed"],
    Rates: list(Rates.__struct_fields__),
    Finding: ["lost", "saving"],
    Recommendation: ["saving", "low", "high", "after_fixes"],
    Alert: ["per_day"],
}
S = TypeVar("S", Total, Rates, Finding, Recommendation, Alert)


def converted(record: S, rate: Fraction) -> S:
    """A copy with all its amounts at this rate. Unknown amounts stay None."""
    amounts = {name: getattr(record, name) for name in _AMOUNTS[type(record)]}
    return structs.replace(record, **{name: money and round(money * rate) for name, money in amounts.items()})


class Converter:
    """Converts amounts, and keeps notes on the rates that a reader should know about."""

    def __init__(self, currency: str = "USD") -> None:
        self.currency = currency.strip().upper()
        self._today = datetime.now(UTC).date()
        self._stale: date | None = None
        load_exchange_rate(self.currency, self._today)  # an unknown currency fails before any work

    def convert(self, money: Money, day: date | None = None) -> Money:
        """Convert femto-dollars to femto-units of the currency."""
        return round(money * self.rate(day))

    def rate(self, day: date | None = None) -> Fraction:
        """Units of the currency for one dollar. Without a day, today's rate applies."""
        day = day or self._today
        rate = load_exchange_rate(self.currency, day)
        if rate.day and rate.day < day and self._is_stale(rate.day, day):
            self._stale = max(rate.day, self._stale or rate.day)
        return rate.per_usd

    @property
    def notes(self) -> list[str]:
        if self.currency not in ("USD", "CCU") and (fixed := load_fixed_rates().get(self.currency)):
            return [f"Converted at the fixed rate of {fixed} {self.currency} per USD from cachebill.toml."]
        if self._stale:
            return [
                f"The newest known ECB rate for {self.currency} is from {self._stale} and stands in for"
                " later days. `cachebill prices update` fetches newer ones."
            ]
        return []

    def _is_stale(self, fixing: date, day: date) -> bool:
        """An older rate is right on weekends, and on holidays. A later fixing proves a holiday."""
        if fixing.weekday() == 4 and day - fixing <= timedelta(days=2):
            return False
        return load_exchange_rate(self.currency, date.max).day == fixing or day - fixing > _LONGEST_PAUSE
