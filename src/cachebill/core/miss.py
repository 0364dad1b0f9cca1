"""Why a call missed the cache, and misses grouped into findings."""

from decimal import Decimal
from enum import IntEnum, StrEnum
from fractions import Fraction
from typing import Any, NamedTuple

from msgspec import Struct

from cachebill.core.money import Money, to_usd_or_none
from cachebill.core.recommendation import Kind

# Raise this when the diagnoser would judge stored calls differently. Ledgers then diagnose them again.
ENGINE = 2
# Positions in these sections shift as a conversation grows, so findings are not grouped by them.
_MOVING_SECTIONS = ("messages[", "input[", "contents[")


class Cause(StrEnum):
    """In order of precedence: of the causes that cost a call its hit, the first is named."""

    COMPACTED = "compacted"
    MODEL_CHANGED = "model_changed"
    UPSTREAM_CHANGED = "upstream_changed"
    EXPIRED = "expired"
    EFFORT_CHANGED = "effort_changed"
    SETTING_CHANGED = "setting_changed"
    TOOL_ORDER = "tool_order"
    KEY_ORDER = "key_order"
    VOLATILE_VALUE = "volatile_value"
    TOOLS_CHANGED = "tools_changed"
    SYSTEM_CHANGED = "system_changed"
    HISTORY_EDITED = "history_edited"
    SHARED_TEXT_LATE = "shared_text_late"
    BELOW_MINIMUM = "below_minimum"
    NO_MARKER = "no_marker"
    MARKER_MISPLACED = "marker_misplaced"
    LOOKBACK = "lookback"
    PARALLEL_START = "parallel_start"
    UNREAD_WRITE = "unread_write"
    PROVIDER_MISS = "provider_miss"
    UNKNOWN = "unknown"

    def precedes(self, other: "Cause") -> bool:
        order = list(Cause)
        return order.index(self) < order.index(other)


class Variant(StrEnum):
    """Kinds of one cause that have a remedy of their own."""

    WINDOW = "window"  # the oldest turn is dropped whenever a new one comes
    PRUNING = "pruning"  # the oldest tool result or picture is removed whenever a new one comes
    BATCH = "batch"  # either, but rarely and much at once
    PASTED = "pasted"  # a conversation is copied into one message
    SIDE_REQUEST = "side_request"  # a conversation is sent under other instructions
    LIST = "list"  # the items of a list come in another order
    ACCOUNT = "account"  # a conversation goes on in another account's cache
    REGION = "region"
    HOST = "host"
    LONGEST = "longest"  # an entry expired although it had the longest lifetime of its API
    ADDED = "added"  # tools join a running conversation
    DEFERRED = "deferred"  # the list of deferred tools changes
    OBSERVED = "observed"  # the provider missed on a difference that no documented rule covers


class Trigger(StrEnum):
    """What an agent's log shows between a call and the one before. Of several, the first is kept."""

    SUMMARY = "summary"  # the call itself asks for one, in a form that cannot read the conversation's cache
    UPDATE = "update"  # the agent's version changed
    TOOL_SEARCH = "tool_search"
    MCP = "mcp"  # a server's tools came or went
    RESUME = "resume"
    IMAGE = "image"  # the first of its conversation
    SKILL = "skill"
    NOTIFICATION = "notification"  # a background task reported back
    NEW_TURN = "new_turn"  # the user wrote
    APPENDED = "appended"  # the log holds all that was sent, and that only grew

    def first_of(self, other: "Trigger | None") -> "Trigger":
        return min(self, other or self, key=list(Trigger).index)


# The causes that a trigger can bring about.
CHANGES = (Cause.SETTING_CHANGED, Cause.TOOLS_CHANGED, Cause.SYSTEM_CHANGED, Cause.HISTORY_EDITED)


class Miss(Struct, omit_defaults=True, gc=False):
    """One call's loss. It holds no prompt text, so it may be stored."""

    cause: Cause
    tokens: int = 0  # sent before, yet not read
    lost: Money | None = None  # None where the call has no price
    at: str = ""  # a block such as `system[0]`, or the name of a setting
    offset: int | None = None  # the first differing byte of that block
    value_kind: str = ""  # of a volatile value: date, time, uuid, counter, name or text
    earlier_id: str = ""  # the call whose entry it should have read
    pause: float | None = None  # seconds since that call
    stable: int | None = None  # the bytes of the block at `at` that the earlier call had too
    variant: str = ""  # tells apart the kinds of one cause that need different fixes

    @property
    def group(self) -> str:
        """The cause, and what tells two faults with that cause apart."""
        if self.cause in (Cause.NO_MARKER, Cause.MARKER_MISPLACED) and self.at.endswith("]"):
            # Missing markers are one fault, wherever they belong.
            place = "" if self.offset is None else "within a block"
        elif self.cause is Cause.SHARED_TEXT_LATE:
            place = ""  # one text can stand in the system prompt of one call, and in a message of the next
        else:
            place = "" if self.at.startswith(_MOVING_SECTIONS) else self.at
        return " ".join(filter(None, (self.cause, self.variant, place)))


class Evidence(IntEnum):
    """What a diagnosis rests on, weakest first."""

    COUNTERS = 1
    FINGERPRINTS = 2
    TEXT = 3


class Diagnosis(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the diagnoser concluded about a call. It can be revised; the call's facts cannot."""

    evidence: Evidence
    expected_read: int | None = None
    miss: Miss | None = None
    engine: int = 0  # zero until the call has been compared with the calls of other processes too
    run: int = 0  # equal for calls that one diagnoser saw with their text


class Excerpt(Struct, frozen=True):
    """A change in its context: `lead + before + trail` became `lead + after + trail`."""

    lead: str
    before: str
    after: str
    trail: str


class Weight(NamedTuple):
    """The factors by which a sampled call's count and amounts are scaled up."""

    calls: Fraction | int = 1
    money: Fraction | int = 1


class Finding(Struct):
    """Similar misses, with their fix and what replaying the traffic with it saves."""

    cause: Cause
    at: str | None
    call_ids: list[str]
    lost: Money | None
    fix: str
    saving: Money | None = None  # None where the fix cannot be replayed
    detail: str = ""  # one sentence on what happened, free of prompt text
    offset: int | None = None
    value_kind: str = ""
    excerpt: Excerpt | None = None  # only while the log's text is at hand
    calls: int = 1  # more than `call_ids` lists, where only a sample was replayed
    miss_groups: list[str] = []  # those of its calls
    tags: dict[str, str] = {}  # the values that most of its calls share
    client: str = ""  # the coding agent that made the calls
    trigger: Trigger | None = None  # what its log shows right before most of them
    settings: dict[str, Any] | None = None  # the fix, as that agent's own settings or as request fields
    kind: Kind = Kind.CACHE_FIX  # of the fix
    call_sites: list[str] = []  # `file:line`, commonest first

    @property
    def lost_usd(self) -> Decimal | None:
        return to_usd_or_none(self.lost)

    @property
    def saving_usd(self) -> Decimal | None:
        return to_usd_or_none(self.saving)
