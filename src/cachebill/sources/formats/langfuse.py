"""Langfuse exports: downloaded traces, pages of the API, or one observation a line."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, convert

from cachebill.core.call import Exchange
from cachebill.sources.counts import Counts, load_provider
from cachebill.sources.format import Format, Sample
from cachebill.sources.log import Log
from cachebill.sources.spans import Generation, Span, Traces
from cachebill.sources.telemetry import as_object, labels, request_from
from cachebill.sources.values import read_time
from cachebill.wire.answer import Body, Count

# Usage keys are free-form. The first of these words that a key contains says what it counts.
_KINDS = {
    "total": ("total",),
    "written_long": ("1h",),
    "written_short": ("5m",),
    "written": ("creation", "write"),
    "read": ("cache_read", "cached", "cache_hit", "cacheread"),
    "reasoning": ("reasoning", "thought"),
    "input_detail": ("audio_input", "input_audio", "input_image", "prompt_details", "prompt_tokens_"),
    "output_detail": (
        "output_audio",
        "output_image",
        "prediction",
        "completion_details",
        "completion_tokens_",
    ),
    "input": ("input", "prompt"),
    "output": ("output", "completion", "candidates"),
}
_LEGACY_KEYS = ("input", "output", "total")
_CALLS = ("GENERATION", "EMBEDDING")


class _Item(Struct):
    """A trace or an observation. Exports spell `traceId` or `trace_id`, so both arrive as `traceid`."""

    id: str
    type: str | None = None
    traceid: str | None = None
    parentobservationid: str | None = None
    starttime: str | float | None = None
    level: str | None = None
    model: str | None = None
    providedmodelname: str | None = None
    usagedetails: Any = None
    usage: Any = None
    input: Any = None
    metadata: Any = None
    userid: str | None = None
    sessionid: str | None = None
    projectid: str | None = None
    environment: str | None = None
    tags: list[str] | None = None


def _counts(item: _Item) -> Counts:
    legacy = {key: count for key, count in as_object(item.usage).items() if key in _LEGACY_KEYS}
    found: Counter[str] = Counter()
    for key, count in convert(as_object(item.usagedetails) or legacy, dict[str, Count], strict=False).items():
        kind = next((kind for kind, words in _KINDS.items() if any(w in key.lower() for w in words)), "")
        found[kind] = max(found[kind], count or 0)  # spellings of one count are never added
    written = max(found["written"], found["written_short"] + found["written_long"])
    sent, made = found["input"], found["output"]
    # Langfuse means its keys to be disjoint. A total of only these two shows that they are not.
    if found["total"] != sent + made:
        sent += found["read"] + written + found["input_detail"]
        made += found["reasoning"] + found["output_detail"]
    # Only some of what Langfuse added up is known to be tokens that no other key counts.
    total = found["total"] if found.total() == found["total"] + found["input"] + found["output"] else 0
    return Counts(sent, made, found["read"], written, found["written_long"], found["reasoning"], total)


def _generation(item: _Item) -> Generation | None:
    model, counts = item.model or item.providedmodelname or "", _counts(item)
    if not model and counts == Counts():
        return None
    metadata = as_object(item.metadata)
    attributes = as_object(metadata.get("attributes"))
    host = (
        attributes.get("gen_ai.provider.name")
        or attributes.get("gen_ai.system")
        or metadata.get("ls_provider")
    )
    return Generation(
        started=read_time(item.starttime),
        provider=load_provider(str(host or ""), model),
        model=model,
        counts=counts,
        response_id=str(attributes.get("gen_ai.response.id") or ""),
        request=request_from(item.input),
        failed=item.level == "ERROR",
    )


def _span(fields: Any, line: int) -> Span:
    plain = {key.replace("_", "").lower(): value for key, value in convert(fields, Body).items()}
    item = convert(plain, _Item)
    named = {"user": item.userid, "session": item.sessionid, "project": item.projectid}
    named |= {"environment": item.environment, "team": as_object(item.metadata).get("team")}
    tags = labels(named, item.tags or ())
    if not item.type:
        return Span(item.id, "", "", line, tags)
    made = _generation(item) if item.type.upper() in _CALLS else None
    return Span(item.traceid or "", item.id, item.parentobservationid or "", line, tags, made)


def _items(record: Body) -> list[Any]:
    if "data" in record:
        return convert(record["data"], list)
    trace = as_object(record.get("trace")) or record
    inner = convert(record.get("observations") or trace.get("observations") or [], list[Body | str])
    return [trace] * ("id" in trace) + [each for each in inner if isinstance(each, dict)]


def _read(log: Log) -> Iterator[Exchange]:
    items = ((log.line, item) for items in log.records(Body, _items) for item in items)
    traces = Traces(log.each(items, lambda item: _span(item, log.line)))
    return log.each(traces.calls(), traces.exchange)


def _recognises(sample: Sample) -> bool:
    first = sample.get("observations", 0) or sample.get("trace", "observations", 0) or sample.get("data", 0)
    keys = first.keys() if isinstance(first, dict) else sample.record.keys()
    return keys >= {"type", "traceId", "startTime"} or keys >= {"type", "trace_id", "start_time"}


FORMAT = Format(
    name="langfuse", title="Langfuse exports", recognises=_recognises, read=_read, has_requests=True
)
