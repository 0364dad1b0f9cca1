"""A change that is worth making, and what it saves."""

from decimal import Decimal
from enum import StrEnum
from typing import Any

from msgspec import Struct

from cachebill.core.money import Money, to_usd


class Kind(StrEnum):
    CACHE_FIX = "cache_fix"
    LIFETIME = "lifetime"
    KEEP_WARM = "keep_warm"
    HOST = "host"
    COMPACT = "compact"
    CLEAR_TOOL_RESULTS = "clear_tool_results"
    RESTART = "restart"
    UNUSED_TOOLS = "unused_tools"


_SHOW_LESS = (Kind.COMPACT, Kind.CLEAR_TOOL_RESULTS, Kind.RESTART, Kind.UNUSED_TOOLS)


class Recommendation(Struct):
    kind: Kind
    change: str  # a sentence
    saving: Money
    low: Money
    high: Money
    settings: dict[str, Any] | None = None  # a client's own settings, or else fields of the request
    client: str = ""  # the coding agent; empty for an application
    app: str = ""  # the application's tag
    finding: int | None = None  # the index of the finding that it fixes
    tokens: int = 0  # the limit on the context, where it sets one
    after_fixes: Money | None = None  # the saving once cache misses are fixed, if that differs

    @property
    def changes_answers(self) -> bool:
        return self.kind in _SHOW_LESS

    @property
    def saving_usd(self) -> Decimal:
        return to_usd(self.saving)

    @property
    def low_usd(self) -> Decimal:
        return to_usd(self.low)

    @property
    def high_usd(self) -> Decimal:
        return to_usd(self.high)
