"""One call to a model: as it crossed the wire, and as cachebill knows it."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct

from cachebill.core.agents import RateLimit
from cachebill.core.cache_status import CacheStatus, status_of
from cachebill.core.content import Item
from cachebill.core.miss import Cause, Diagnosis, Miss, Trigger
from cachebill.core.money import Money, to_usd_or_none
from cachebill.core.prompt import Prompt
from cachebill.core.usage import NO_TOKENS, Estimate, Rates, Tokens, Usage

IN_REGION = " in region "  # within `Call.account`


class Exchange(Struct, kw_only=True):
    """A request and its answer, not yet interpreted. It never holds a credential."""

    url: str = ""
    provider: str = ""  # overrides what the URL's host suggests
    id: str = ""
    started: float | None = None
    committed: float | None = None  # an upper bound on the time of the call
    status: int = 200
    request: Any = None  # JSON as bytes, `msgspec.Raw` or parsed
    response: Any = None  # in the same forms; None if the answer is a `stream`
    stream: bytes | None = None  # server-sent events or an AWS event stream
    request_headers: dict[str, str] | None = None  # lower case; only those that affect cost or cache
    response_headers: dict[str, str] | None = None  # lower case
    first_byte_ms: float | None = None
    interrupted: bool = False
    account: str = ""  # a keyed fingerprint of the credential
    sequence: str = ""
    tags: dict[str, str] | None = None
    lost_markers: bool = False  # `request` is a tracer's copy, without the markers that the usage proves
    parsed: Any = None  # what `wire` has already read from `request`, so that it is not parsed again
    call_site: str = ""
    function: str = ""
    trace_id: str = ""


class Call(Struct, omit_defaults=True, gc=False):
    """A source fills in the facts, `billing` the money and `cache` the diagnosis."""

    id: str
    started: float | None  # Unix seconds
    provider: str  # a host of the catalog, else the URL's host name
    model: str  # as served
    usage: Usage | None  # None: unknown, which is not the same as free
    source: str = ""  # the log format, or `live`
    response_id: str = ""
    session: str = ""
    # Calls of one thread extend each other's prompts. Set by logs that hold no request bodies.
    thread: str = ""
    project: str = ""
    effort: str = ""
    hint: Cause | None = None  # the cause of a miss, as stated by the provider or the log
    upstream: str = ""  # who served the call behind a router
    requested_model: str = ""  # only where it differs from `model` by more than spelling
    account: str = ""  # whose cache served it, followed by the region where the address names one
    status: int = 200
    committed: float | None = None  # dates the prices of a call without `started`
    first_byte_ms: float | None = None
    labels: dict[str, str] | None = None  # read them through `tags`
    prompt: Prompt | None = None
    record: str = ""  # identifies the call within its format, where `id` is not unique
    file: str = ""  # where it was read; not for storing
    line: int = 0
    # Without a prompt: what the log shows between the thread's previous call and this one.
    added: tuple[Item, ...] | None = None
    called: tuple[str, ...] | None = None  # with a prompt that has tools: those that the answer calls

    rates: Rates | None = None
    computed: Money | None = None
    reported: Money | None = None
    estimated: bool = False  # of `computed`

    diagnosis: Diagnosis | None = None
    # Where autopilot edited the request: input cost as the application wrote it, minus as sent.
    autopilot_saving: Money | None = None
    limits: tuple[RateLimit, ...] | None = None  # where the log shows that they changed
    trigger: Trigger | None = None

    call_site: str = ""  # the application's `file:line` that made the call
    function: str = ""  # the one that holds that line
    trace_id: str = ""

    @property
    def time(self) -> datetime | None:
        return None if self.started is None else datetime.fromtimestamp(self.started, UTC)

    @property
    def tokens(self) -> Tokens:
        return self.usage.tokens if self.usage else NO_TOKENS

    @property
    def is_uncounted(self) -> bool:
        """Whether even the input count is our estimate, which says nothing about the provider's cache."""
        return self.usage is not None and self.usage.estimate is Estimate.ALL

    @property
    def tags(self) -> dict[str, str]:
        return self.labels or {}

    @property
    def site(self) -> str:
        """As a group key. An application's own tag of this name comes first."""
        return (self.labels and self.labels.get("site")) or self.call_site

    @property
    def cost(self) -> Money | None:
        return self.computed if self.reported is None else self.reported

    @property
    def expected_read(self) -> int | None:
        return self.diagnosis.expected_read if self.diagnosis else None

    @property
    def miss(self) -> Miss | None:
        return self.diagnosis.miss if self.diagnosis else None

    @property
    def cause(self) -> Cause | None:
        return miss.cause if (miss := self.miss) else None

    @property
    def miss_group(self) -> str | None:
        return miss.group if (miss := self.miss) else None

    @property
    def cache_status(self) -> CacheStatus:
        if self.usage is None or self.is_uncounted:
            return CacheStatus.NO_USAGE
        if self.usage.lower_bound and not self.usage.tokens.prompt:  # only its output was logged
            return CacheStatus.NO_USAGE
        return status_of(self.diagnosis, self.usage.tokens, self.started is not None)

    @property
    def is_comparable(self) -> bool:
        """Whether anything ties the call to earlier ones, which a diagnosis needs."""
        return bool(self.prompt or self.thread)

    @property
    def computed_usd(self) -> Decimal | None:
        return to_usd_or_none(self.computed)

    @property
    def reported_usd(self) -> Decimal | None:
        return to_usd_or_none(self.reported)

    @property
    def cost_usd(self) -> Decimal | None:
        return to_usd_or_none(self.cost)

    @property
    def lost_usd(self) -> Decimal | None:
        if self.miss:
            return to_usd_or_none(self.miss.lost)
        return None if self.cost is None else Decimal(0)
