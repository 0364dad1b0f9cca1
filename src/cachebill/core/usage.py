"""What a call consumed, and the rates that turn it into money."""

from collections.abc import Iterable
from decimal import Decimal
from enum import StrEnum
from operator import sub

from msgspec import Struct
from msgspec.structs import astuple

from cachebill.core.money import EXACT, Money, Stated
from cachebill.core.prompt import Lifetime


class Tokens(Struct, frozen=True, omit_defaults=True, gc=False):
    """Disjoint counts: `input` is fresh input only, and `output` leaves out reasoning."""

    input: int = 0
    cache_read: int = 0
    cache_write_short: int = 0
    cache_write_long: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def written(self) -> int:
        return self.cache_write_short + self.cache_write_long

    @property
    def prompt(self) -> int:
        """All input: fresh, read and written."""
        return self.input + self.cache_read + self.cache_write_short + self.cache_write_long

    @property
    def hit_rate(self) -> float | None:
        return self.cache_read / self.prompt if self.prompt else None

    @property
    def weighted_input(self) -> Decimal:
        """Input at fixed weights, which compares runs across models."""
        hundredths = (
            100 * self.input
            + 10 * self.cache_read
            + 125 * self.cache_write_short
            + 200 * self.cache_write_long
        )
        return EXACT.divide(hundredths, 100)

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.cache_read + other.cache_read,
            self.cache_write_short + other.cache_write_short,
            self.cache_write_long + other.cache_write_long,
            self.output + other.output,
            self.reasoning + other.reasoning,
        )

    def __sub__(self, part: "Tokens") -> "Tokens":
        return Tokens(*map(sub, astuple(self), astuple(part)))


TOKEN_KINDS: tuple[str, ...] = Tokens.__struct_fields__
NO_TOKENS = Tokens()


def sum_of_tokens(counts: Iterable[Tokens]) -> Tokens:
    return Tokens(*map(sum, zip(*map(astuple, counts), strict=True)))


class Pass(Struct, frozen=True, omit_defaults=True, gc=False):
    """One run of a model inside a call that was billed as several."""

    kind: str  # message, compaction, advisor, fallback or image
    tokens: Tokens
    model: str = ""  # empty: the call's own
    extras: dict[str, int] | None = None  # as in `Usage`


class Estimate(StrEnum):
    """Why the counts of a call are not simply the provider's."""

    UNCLEAR = "unclear"  # the record has a count that was not understood, or its parts miss its total
    TOOLS = "tools"  # a hosted tool or cache is billed by something that the answer does not count
    OUTPUT = "output"  # a cut stream had counted only its input
    ALL = "all"  # a stream stated no counts


class Usage(Struct, omit_defaults=True, gc=False):
    """The billing facts of one call. Computed money can always be rebuilt from them."""

    tokens: Tokens  # everything billed; the sum of `passes` where there are any
    tier: str = ""  # empty for standard; else batch, flex, priority, fast, ...
    region: str = ""  # empty for global
    lower_bound: bool = False  # the final count was never seen
    passes: tuple[Pass, ...] = ()
    # Units with a price of their own: tool uses, and the audio or image share of `tokens`.
    extras: dict[str, int] | None = None
    stated: Stated | None = None
    estimate: Estimate | None = None
    retention: str = ""  # the policy under which the answer says that its prompt is cached


class Rates(Struct, frozen=True, omit_defaults=True, gc=False, cache_hash=True):
    """Money per token as it applied to one call, after tier, region, size and discount."""

    input: Money
    cache_read: Money
    cache_write_short: Money
    cache_write_long: Money
    output: Money
    reasoning: Money

    def cache_write(self, lifetime: Lifetime) -> Money:
        return self.cache_write_long if lifetime is Lifetime.LONG else self.cache_write_short

    def input_cost(self, tokens: Tokens) -> Money:
        return (
            tokens.input * self.input
            + tokens.cache_read * self.cache_read
            + tokens.cache_write_short * self.cache_write_short
            + tokens.cache_write_long * self.cache_write_long
        )

    def cost(self, tokens: Tokens) -> Money:
        return self.input_cost(tokens) + tokens.output * self.output + tokens.reasoning * self.reasoning
