"""A change in traffic that costs money."""

from datetime import date, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any

from msgspec import Struct, structs

from cachebill.core.money import Money, rounded, to_usd_or_none


class AlertKind(StrEnum):
    TTL_CHANGED = "ttl_changed"
    HIT_RATE_FELL = "hit_rate_fell"
    BILLED_ABOVE_LIST = "billed_above_list"
    MODEL_SUBSTITUTED = "model_substituted"
    BUDGET = "budget"
    BUDGET_FORECAST = "budget_forecast"
    SPEND_SPIKE = "spend_spike"


class Alert(Struct, frozen=True, kw_only=True):
    kind: AlertKind
    since: date  # the first day, in the selection's zone
    until: date | None = None  # the last day, if it has ended
    model: str | None = None
    app: str | None = None
    tag: str | None = None  # of a budget, as `key=value`
    before: str  # for people, such as "92% hit rate"
    after: str
    likely_cause: str
    per_day: Money | None = None  # None if unknown
    hour: int | None = None  # of `since`, where the change was found among hours
    occasion: str = ""  # tells it from others of its kind and subject, where `since` does not

    @property
    def usd_per_day(self) -> Decimal | None:
        return to_usd_or_none(self.per_day)

    @property
    def subject(self) -> str:
        return ", ".join(filter(None, (self.model, self.app and f"app={self.app}", self.tag))) or "all calls"

    @property
    def key(self) -> str:
        """Identifies the alert across runs, even when its figures change."""
        return f"{self.kind} {self.occasion or self.since} {self.subject}"

    @property
    def keys(self) -> list[str]:
        """Also the key that it had yesterday: a change late in a day is first found among hours."""
        if self.kind not in (AlertKind.HIT_RATE_FELL, AlertKind.SPEND_SPIKE):
            return [self.key]
        return [self.key, structs.replace(self, since=self.since - timedelta(1)).key]

    def as_record(self) -> dict[str, Any]:
        """The keys of the JSON output and of the webhook."""
        record = structs.asdict(self)
        del record["per_day"], record["occasion"]
        return record | {"usd_per_day": None if self.usd_per_day is None else f"{self.usd_per_day:f}"}

    def __str__(self) -> str:
        since = self.since if self.hour is None else f"{self.since} {self.hour:02}:00"
        days = f"from {since} to {self.until}" if self.until else f"since {since}"
        money = f", {rounded_usd(self.per_day)} a day" if self.per_day else ""
        change = f"{self.before} -> {self.after}"
        return f"{self.kind} ({self.subject}) {days}{money}: {change}. {self.likely_cause}"


def rounded_usd(money: Money, digits: int = 2) -> str:
    return f"{rounded(money, digits)} USD"
