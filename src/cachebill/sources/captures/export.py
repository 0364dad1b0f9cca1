"""Our own JSON Lines export. It keeps each call's source and record, so a copy still counts once."""

from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from cachebill.core.agents import RateLimit
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.miss import ENGINE, Cause, Diagnosis, Evidence, Miss, Trigger
from cachebill.core.money import Stated, from_usd
from cachebill.core.usage import TOKEN_KINDS, Estimate, Pass, Tokens, Usage
from cachebill.sources.format import Format
from cachebill.sources.io.values import read_time
from cachebill.wire.answer import MAX_AMOUNT, MAX_COUNT

_VERSION = 1
_Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
_Units = dict[str, _Count]
_Extras = dict[str, Annotated[int, Meta(ge=0, le=MAX_AMOUNT)]] | None
_COPIED = """source record response_id session thread project effort upstream requested_model hint status
    first_byte_ms limits trigger call_site function trace_id"""


class _Pass(Struct):
    kind: str
    tokens: _Units
    model: str = ""
    extras: _Extras = None


class _Miss(Struct, omit_defaults=True):
    """What `cause`, `at` and `lost_usd` leave out."""

    tokens: _Count = 0
    offset: _Count | None = None
    stable: _Count | None = None
    value_kind: str = ""
    earlier_id: str = ""
    pause: float | None = None
    variant: str = ""


class _Line(Struct):
    cachebill_export: Annotated[int, Meta(ge=1, le=_VERSION)]
    id: str
    provider: str
    model: str
    tokens: _Units
    time: str | None = None
    committed: float | None = None
    tags: dict[str, str] = {}
    has_usage: bool = True
    lower_bound: bool = False
    tier: str = ""
    region: str = ""
    passes: list[_Pass] = []
    extras: _Extras = None
    estimate: Estimate | None = None
    stated_amount: Decimal | None = None
    stated_currency: str = "USD"
    status: int = 200
    first_byte_ms: Annotated[float, Meta(ge=0, lt=1e9)] | None = None
    hint: Cause | None = None
    trigger: Trigger | None = None
    source: str | None = None
    record: str | None = None
    response_id: str | None = None
    session: str | None = None
    thread: str | None = None
    project: str | None = None
    effort: str | None = None
    upstream: str | None = None
    requested_model: str | None = None
    limits: tuple[RateLimit, ...] | None = None
    call_site: str | None = field(default=None, name="site")
    function: str | None = None
    trace_id: str | None = None
    # An export has no prompts to diagnose again, so it carries the diagnosis.
    evidence: Evidence | None = None
    expected_read: _Count | None = None
    cause: Cause | None = None
    at: str | None = None
    lost_usd: Decimal | None = None
    miss: _Miss = field(default_factory=_Miss)


def facts_to_restore(call: Call) -> dict[str, Any]:
    """What a line needs besides the keys of `calls --json`."""
    names = ("record", "response_id", "thread", "requested_model", "hint", "committed", "limits", "trigger")
    facts = {"cachebill_export": _VERSION} | {name: getattr(call, name) for name in names}
    if usage := call.usage:
        facts |= {name: getattr(usage, name) for name in ("tier", "region", "extras", "estimate")}
        facts["passes"] = [
            _Pass(each.kind, asdict(each.tokens), each.model, each.extras) for each in usage.passes
        ]
        if usage.stated:
            facts |= {"stated_amount": f"{usage.stated.amount:f}", "stated_currency": usage.stated.currency}
    if diagnosis := call.diagnosis:
        miss = diagnosis.miss and _Miss(*[getattr(diagnosis.miss, name) for name in _Miss.__struct_fields__])
        facts |= {"evidence": diagnosis.evidence, "miss": miss}
    return {name: value for name, value in facts.items() if value}


def _call(line: _Line) -> Call:
    usage = Usage(_tokens(line.tokens), line.tier, line.region, line.lower_bound, extras=line.extras)
    usage.estimate = line.estimate
    usage.passes = tuple(
        Pass(each.kind, _tokens(each.tokens), each.model, each.extras) for each in line.passes
    )
    if (amount := line.stated_amount) is not None:
        usage.stated = Stated(_checked(amount, "stated_amount"), line.stated_currency)
    known = {name: value for name in _COPIED.split() if (value := getattr(line, name)) is not None}
    call = Call(line.id, read_time(line.time), line.provider, line.model, None, **known)
    call.usage = usage if line.has_usage else None
    call.committed, call.labels = read_time(line.committed), line.tags or None
    if line.cause or line.evidence or line.expected_read is not None:
        lost = from_usd(_checked(line.lost_usd.copy_abs(), "lost_usd")) if line.lost_usd else None
        miss = Miss(line.cause, lost=lost, at=line.at or "", **asdict(line.miss)) if line.cause else None
        evidence = line.evidence or (Evidence.COUNTERS if line.thread else Evidence.FINGERPRINTS)
        call.diagnosis = Diagnosis(evidence, line.expected_read, miss, ENGINE)
    return call


def _checked(amount: Decimal, name: str) -> Decimal:
    if not (amount.is_finite() and 0 <= amount <= MAX_AMOUNT):
        raise InputError(f"{name} is negative or absurd")
    return amount


def _tokens(counts: dict[str, int]) -> Tokens:
    return Tokens(*(counts.get(kind, 0) for kind in TOKEN_KINDS))


FORMAT = Format(
    name="export",
    title="cachebill's JSON Lines exports",
    recognises=lambda sample: sample.has("cachebill_export"),
    read=lambda log: log.records(_Line, _call),
)
