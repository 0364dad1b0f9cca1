"""The budgets in `cachebill.toml`."""

from datetime import date
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from cachebill.catalog.names import model_key
from cachebill.catalog.settings import load_settings
from cachebill.core.money import Money, from_usd
from cachebill.core.query import FIELDS, PERIODS

_LARGEST_USD = 10**12
_KNOWN_BEFORE_SENDING = ("provider", "model", "project", "session", "effort")


class _Row(Struct, frozen=True, forbid_unknown_fields=True):
    monthly_usd: Decimal | None = None
    tag: str = ""  # `key=value`; or `key` for each of its values; or empty for all calls together
    daily_usd: Decimal | None = None
    enforce: bool = False

    def __post_init__(self) -> None:
        amounts = [amount for amount in (self.monthly_usd, self.daily_usd) if amount is not None]
        if not amounts or not all(amount.is_finite() and 0 <= amount <= _LARGEST_USD for amount in amounts):
            raise ValueError("give monthly_usd or daily_usd, between 0 and 10^12")
        if self.tag and not all(part.strip() for part in self.tag.split("=", 1)):
            raise ValueError('write the tag as "customer=acme", or as "customer" for each customer')
        key = self.tag.partition("=")[0].strip()
        if self.enforce and key in (*FIELDS, *PERIODS) and key not in _KNOWN_BEFORE_SENDING:
            raise ValueError(f"enforce takes a tag or one of {', '.join(_KNOWN_BEFORE_SENDING)}, not {key}")


class Limit(NamedTuple):
    amount: Money
    enforce: bool


class Budget(NamedTuple):
    """The rows for one period and one key."""

    period: str  # `day` or `month`
    key: str
    limits: dict[str, list[Limit]]  # by value. The empty one stands for each value without a row of its own

    def limits_of(self, value: str) -> list[Limit]:
        if self.key and not value:
            return []
        return self.limits.get(same_for_spellings(self.key, value)) or self.limits.get("", [])

    def first_day(self, day: date) -> date:
        return day if self.period == "day" else day.replace(day=1)

    def tag(self, value: str) -> str | None:
        return f"{self.key}={value}" if self.key else None


def same_for_spellings(key: str, value: str) -> str:
    """A request names a model as `gpt-5`, and its answer as `gpt-5-2025-08-07`."""
    return model_key(value) if key == "model" else value


@cache
def load_budgets() -> list[Budget]:
    budgets: dict[tuple[str, str], Budget] = {}
    for row in load_settings().section("budgets", list[_Row], []):
        key, _, value = (part.strip() for part in row.tag.partition("="))
        for period, usd in (("month", row.monthly_usd), ("day", row.daily_usd)):
            if usd is not None:
                limits = budgets.setdefault((period, key), Budget(period, key, {})).limits
                limits.setdefault(same_for_spellings(key, value), []).append(
                    Limit(from_usd(usd), row.enforce)
                )
    return list(budgets.values())
