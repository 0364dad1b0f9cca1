"""What every dialect makes of an answer, and the pieces they share."""

from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from cachebill.core.miss import Cause
from cachebill.core.usage import Usage

MAX_COUNT = 10**15
# Of a call's stated cost, and of its units with a price of their own. More would overflow a ledger.
MAX_AMOUNT = 10**12
# Providers write null for counts that do not apply.
Count: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_COUNT)] | None
Body: TypeAlias = dict[str, Any]

_STANDARD_TIERS = frozenset(("", "standard", "default", "auto", "on_demand", "unspecified", "standard_only"))


class Answer(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    hint: Cause | None = None


def tier_named(name: str | None) -> str:
    """The tier as `Usage` spells it: lower case, and empty for the standard one."""
    tier = name.lower() if name else ""
    return "" if tier in _STANDARD_TIERS else tier


def nonzero(**counts: int | None) -> dict[str, int] | None:
    return {unit: count for unit, count in counts.items() if count} or None
