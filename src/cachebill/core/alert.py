"""A lasting change in traffic that costs money."""

from datetime import date
from decimal import Decimal
from enum import StrEnum

from msgspec import Struct

from cachebill.core.money import Money, to_usd_or_none


class AlertKind(StrEnum):
    TTL_CHANGED = "ttl_changed"
    HIT_RATE_FELL = "hit_rate_fell"
    BILLED_ABOVE_LIST = "billed_above_list"
    MODEL_SUBSTITUTED = "model_substituted"
    BUDGET = "budget"


class Alert(Struct, frozen=True, kw_only=True):
    kind: AlertKind
    since: date  # the first day, in the selection's zone
    model: str | None = None
    app: str | None = None
    tag: str | None = None  # of a budget, as `key=value`
    before: str  # for people, such as "92% hit rate"
    after: str
    likely_cause: str
    per_day: Money | None = None  # None where it cannot be told

    @property
    def usd_per_day(self) -> Decimal | None:
        return to_usd_or_none(self.per_day)

    @property
    def subject(self) -> str:
        return ", ".join(filter(None, (self.model, self.app and f"app={self.app}", self.tag))) or "all calls"

    @property
    def key(self) -> str:
        """The same whenever this alert is found again, while its figures move."""
        return f"{self.kind} {self.since} {self.subject}"

    def __str__(self) -> str:
        change = f"{self.before} -> {self.after}"
        return f"{self.kind} ({self.subject}) since {self.since}: {change}. {self.likely_cause}"
