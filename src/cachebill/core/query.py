"""Which calls to look at, and the totals that come back."""

from collections.abc import Iterable, Sequence
from datetime import UTC, tzinfo
from decimal import Decimal
from operator import add, sub
from typing import Protocol, TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from cachebill.core.call import Call
from cachebill.core.money import Money, to_usd_or_none
from cachebill.core.usage import NO_TOKENS, TOKEN_KINDS, Tokens

# Group keys for periods in the selection's zone, with the `strftime` format of their values.
PERIODS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
# The UTC day, which picks a call's exchange rate.
RATE_DAY = "rate_day"
# Keys that are attributes of a call. Any other key names a tag.
FIELDS = (
    "provider",
    "model",
    "upstream",
    "session",
    "thread",
    "project",
    "effort",
    "source",
    "cause",
    "requested_model",
    "miss_group",
    "cache_status",
    "site",
)

Group: TypeAlias = tuple[str | None, ...]  # None where a call has no value for the key


class Selection(Struct, frozen=True):
    since: float | None = None  # Unix seconds, inclusive
    until: float | None = None  # exclusive
    where: tuple[tuple[str, str], ...] = ()  # values of one key are alternatives
    zone: tzinfo = UTC

    def narrowed(self, key: str, values: Iterable[str]) -> "Selection":
        """With these values of the key in place of any others."""
        others = [condition for condition in self.where if condition[0] != key]
        return Selection(self.since, self.until, (*others, *((key, value) for value in values)), self.zone)

    def needs_causes(self, by: Iterable[str] = ()) -> bool:
        """Whether calls must be diagnosed before they are selected, and grouped by these keys."""
        return not {"cause", "miss_group", "cache_status"}.isdisjoint({*by, *dict(self.where)})


class Total(Struct, gc=False):
    """Sums over calls. Every field adds up, so totals merge."""

    calls: int = 0
    unpriced_calls: int = 0  # without a price or without usage
    estimated_calls: int = 0
    lower_bound_calls: int = 0
    tokens: Tokens = NO_TOKENS
    cost: Money = 0  # reported, else computed
    estimated_cost: Money = 0
    lost: Money = 0
    autopilot_saving: Money = 0

    # Tokens times their calls' rates. Tool fees and mark-ups make up the rest of `cost`.
    input_cost: Money = 0
    cache_read_cost: Money = 0
    cache_write_short_cost: Money = 0
    cache_write_long_cost: Money = 0
    output_cost: Money = 0
    reasoning_cost: Money = 0
    uncached_input_cost: Money = 0  # had all input been fresh

    # Over the calls that have both a reported and a computed cost.
    billed: Money = 0
    listed: Money = 0

    # Over the calls with a time to first byte; a hit reads at least half of its input.
    timed_hits: int = 0
    hit_first_byte_ms: float = 0
    timed_misses: int = 0
    miss_first_byte_ms: float = 0

    def __add__(self, other: "Total") -> "Total":
        return Total(*map(add, astuple(self), astuple(other)))

    def __sub__(self, part: "Total") -> "Total":
        return Total(*map(sub, astuple(self), astuple(part)))

    @property
    def known_cost(self) -> Money | None:
        """Free calls, such as failed ones, do not turn an unknown cost into zero."""
        return None if self.unpriced_calls and not self.cost else self.cost

    def if_rated(self, money: Money) -> Money | None:
        """Return an amount that is derived from token rates, or None if no call has rates."""
        has_rates = any(getattr(self, f"{kind}_cost") for kind in TOKEN_KINDS)
        return money if has_rates or self.known_cost == 0 else None

    @property
    def known_lost(self) -> Money | None:
        return self.lost or self.if_rated(0)

    @property
    def cost_usd(self) -> Decimal | None:
        return to_usd_or_none(self.known_cost)

    @property
    def lost_usd(self) -> Decimal | None:
        return to_usd_or_none(self.known_lost)

    @property
    def hit_rate(self) -> float | None:
        return self.tokens.hit_rate

    @property
    def weighted_input_tokens(self) -> Decimal:
        return self.tokens.weighted_input

    @property
    def cost_by_kind(self) -> dict[str, Money]:
        """By kind of token. `other` is tool fees and mark-ups, unless they are mere rounding."""
        costs = {kind: getattr(self, f"{kind}_cost") for kind in TOKEN_KINDS}
        rest = self.cost - sum(costs.values())
        return costs | {"other": rest if abs(rest) * 10_000 > self.cost else 0}

    @property
    def cache_saving(self) -> Money:
        """What caching saved against none, after the write premiums."""
        writes = self.cache_write_short_cost + self.cache_write_long_cost
        return self.uncached_input_cost - self.input_cost - self.cache_read_cost - writes


class Summable(Protocol):
    def totals(self, selection: Selection, by: Sequence[str]) -> dict[Group, Total]: ...


class Totals(Summable, Protocol):
    """Sums over priced calls."""

    def tag_keys(self) -> list[str]:
        """The names of all tags that any call has, sorted."""

    def close(self) -> None: ...


class Traffic(Totals, Protocol):
    """Priced calls, whether read from files or kept in a ledger."""

    def calls(self, selection: Selection) -> Iterable[Call]:
        """In time order."""
