"""How each host caches each model. The values are in `data/cache_rules.toml`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, date, datetime
from enum import StrEnum
from functools import cache, lru_cache
from typing import Annotated, Literal

from msgspec import Meta, Struct, json

from cachebill.catalog.rows import Origin, RuleRow, merge_rows, read_rows
from cachebill.catalog.settings import load_settings
from cachebill.core.prompt import Lifetime

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
_DAY = 86_400
_other_rules: ContextVar[str | None] = ContextVar("other_rules", default=None)


class Family(StrEnum):
    MARKERS = "markers"  # entries are written only where the request says
    MESSAGE_ENDS = "message_ends"  # there, and at the end of the latest message
    AUTOMATIC = "automatic"  # every prefix is kept, free of charge
    NONE = "none"


class CacheRules(Struct, frozen=True, forbid_unknown_fields=True):
    family: Family = Family.AUTOMATIC
    documented: bool = False  # false: whether this host caches at all is learned from its answers
    assumed: bool = False  # no source names this model, so it has the rules of its nearest relatives
    minimum: Count = 1024  # tokens
    short_seconds: Positive = 300
    long_seconds: Count = 0  # 0: there is no long lifetime
    short_name: str = ""  # the lifetimes as a request spells them
    long_name: str = ""
    lingers_seconds: Count = 0  # how long entries usually last where the lifetime is a minimum
    # What `short_seconds` and `lingers_seconds` are under each retention policy that an answer can state.
    retentions: dict[str, tuple[Positive, Count]] = {}
    # The first level that a change of each setting loses.
    breakers: dict[str, Literal["tools", "system", "messages", "nothing"]] = {}

    max_markers: Count = 4
    lookback: Positive = 20
    tool_runs_count_once: bool = False
    long_markers_first: bool = False
    top_level_marker: bool = False
    marker_dialects: tuple[str, ...] = ()  # the APIs in which we may add markers
    markable: dict[
        str, tuple[str, ...]
    ] = {}  # by API, the block types that we may mark; the same for all models
    uncached_dialects: tuple[str, ...] = ()  # the APIs in which the host ignores markers
    # A long marker reads only what a long one wrote, and a short marker renews for the short lifetime only.
    lifetimes_are_separate: bool = False
    long_lifetime_dialects: tuple[str, ...] = ()  # none: all
    prewarms: bool = False
    deferral_dialects: tuple[str, ...] = ()  # the APIs in which tools can be declared with `defer_loading`

    block_tokens: Positive = 1
    interval_tokens: Count = 0  # the distance between entries, where it is longer than a reported block
    hidden_prefix: Count = 0
    uncached_tail: Count = 0
    long_turns_read_tail: bool = False  # a call that adds at least the tail's length reads the tail too
    key_field: str = ""  # the request field that keeps like calls on one machine
    needs_key: bool = False
    reads_count_towards_limits: bool = True  # on input tokens a minute

    strips_thinking: bool = False  # a plain user turn drops the thinking before it
    binds_thinking: bool = False  # replayed thinking is signed together with all before it
    unseen_block: str = ""  # the start of a system block that the host removes

    @property
    def marked(self) -> bool:
        return self.family is Family.MARKERS or self.family is Family.MESSAGE_ENDS

    @property
    def step_tokens(self) -> int:
        """The steps in which reads grow."""
        return self.interval_tokens or self.block_tokens

    def tail(self, added: int) -> int:
        """What stays unread of the shared tokens in a prompt that has `added` new ones."""
        return 0 if self.long_turns_read_tail and added >= self.uncached_tail else self.uncached_tail

    def takes_markers(self, dialect: str) -> bool:
        return self.marked and dialect in self.marker_dialects

    def takes_top_level_marker(self, dialect: str) -> bool:
        """Converse has no field for it, whatever the model."""
        return self.top_level_marker and dialect != "converse"

    def seconds(self, lifetime: Lifetime) -> int:
        return (self.long_seconds if lifetime is Lifetime.LONG else 0) or self.short_seconds

    def kept_seconds(self, lifetime: Lifetime) -> int:
        """How long an entry is expected to last, which may be longer than was promised."""
        return self.lingers_seconds or self.seconds(lifetime)

    def name(self, lifetime: Lifetime) -> str:
        name = self.long_name if lifetime is Lifetime.LONG else self.short_name
        return name or f"{self.seconds(lifetime) // 60}m"

    def lifetimes(self, dialect: str) -> tuple[Lifetime, ...]:
        offered = self.long_seconds and dialect in (self.long_lifetime_dialects or (dialect,))
        return (Lifetime.SHORT, Lifetime.LONG) if offered else (Lifetime.SHORT,)


def rules_for(provider: str, model: str, when: float | None = None) -> CacheRules:
    return load_rules(provider, model, None if when is None else when // _DAY, _other_rules.get())[0]


def own_rules() -> str:
    """The user's `[[cache_rules]]` as JSON, or an empty text."""
    rows = load_settings().section("cache_rules", object, None)
    return json.encode(rows, order="sorted").decode() if rows and load_rule_rows() else ""


@contextmanager
def using_rules(rules: str) -> Iterator[None]:
    """Within the block, `rules_for` follows someone else's `own_rules`."""
    token = _other_rules.set(None if rules == own_rules() else rules)
    try:
        yield
    finally:
        _other_rules.reset(token)


def rule_origins(provider: str, model: str) -> dict[str, Origin]:
    """The source and check date of each of today's rules."""
    return load_rules(provider, model, None)[1]


@lru_cache(maxsize=4096)
def load_rules(
    provider: str, model: str, day_number: float | None, other_rules: str | None = None
) -> tuple[CacheRules, dict[str, Origin]]:
    day = date.today() if day_number is None else datetime.fromtimestamp(day_number * _DAY, UTC).date()
    rows = load_rule_rows() if other_rules is None else load_rule_rows(other_rules)
    return merge_rows(rows, CacheRules, provider, model, day)


@cache
def load_rule_rows(other_rules: str | None = None) -> list[RuleRow]:
    return read_rows(
        "cache_rules", CacheRules, None if other_rules is None else json.decode(other_rules or "[]")
    )
