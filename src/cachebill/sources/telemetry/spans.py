"""Find the calls in traces, where the spans around a call often restate its counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from cachebill.core.call import Exchange
from cachebill.sources.counts import Counts
from cachebill.sources.io.log import Log
from cachebill.sources.telemetry.logged import logged_exchange
from cachebill.wire.answer import Body


class Generation(Struct, kw_only=True):
    """What a span says of a call to a model."""

    started: float | None
    provider: str
    model: str
    counts: Counts
    response_id: str = ""
    tier: str = ""
    request: Body | None = None
    failed: bool = False
    is_summary: bool = False  # of an agent or a chain


class Span(Struct, eq=False):
    trace: str
    id: str  # empty for the trace itself, which is the parent of its root spans
    parent: str
    line: int
    tags: dict[str, str]
    generation: Generation | None = None


def exchanges_in(log: Log, found: Iterable[Span]) -> Iterator[Exchange]:
    """One for each call's innermost span. All spans are read first, since a parent follows its children."""
    spans = {(span.trace, span.id): span for span in found}
    generations = {span: span.generation for span in spans.values() if span.generation}
    around = {span: _ancestors(span, spans) for span in generations}
    within: dict[Span, list[Generation]] = defaultdict(list)
    calls: dict[object, Span] = {}
    for span in sorted(generations, key=lambda span: -len(around[span])):
        generation, counts = generations[span], generations[span].counts
        if _restates(generation, [inner.counts for inner in within[span]]):
            if len(within[span]) == 1 and not generation.is_summary:
                # A framework's span often has the prompt that the SDK's span within it lacks.
                within[span][0].request = within[span][0].request or generation.request
            continue
        # Two instrumentations can record one call side by side.
        key = (span.trace, generation.response_id, counts.output) if generation.response_id else span
        if key not in calls:
            for ancestor in around[span]:
                within[ancestor].append(generation)
        else:
            other = generations[calls[key]]
            other.request = generation.request = generation.request or other.request
        if key not in calls or counts.read or counts.written:
            calls[key] = span
    numbered = ((span.line, span) for span in calls.values())
    return log.each(numbered, lambda span: _exchange(span, generations[span], around[span]))


def _exchange(span: Span, made: Generation, ancestors: list[Span]) -> Exchange:
    tags = {key: text for each in (*ancestors[::-1], span) for key, text in each.tags.items()}
    answer: Body = {"id": made.response_id, "model": made.model, "service_tier": made.tier}
    answer["usage"] = made.counts.as_chat_usage()
    exchange = logged_exchange(span.id or span.trace, made.started, made.provider, answer, made.request, tags)
    exchange.status = 500 if made.failed else 200
    exchange.trace_id = span.trace
    return exchange


def _ancestors(span: Span, spans: dict[tuple[str, str], Span]) -> list[Span]:
    """The nearest comes first. A span whose parent is missing belongs to the trace itself."""
    chain = {span: None}
    root = spans.get((span.trace, ""), span)
    while (span := spans.get((span.trace, span.parent), root)) not in chain:
        chain[span] = None
    return list(chain)[1:]


def _restates(outer: Generation, inner: list[Counts]) -> bool:
    """A wrapper repeats one call inside it, adds them all up, or has no counts of its own."""
    if not inner:
        return outer.is_summary and outer.counts == Counts()
    inputs, outputs = [each.input or 0 for each in inner], [each.output or 0 for each in inner]
    return (
        outer.is_summary
        or not outer.counts.input
        or outer.counts.input in (*inputs, sum(inputs))
        or (bool(outer.counts.output) and outer.counts.output == sum(outputs))
    )
