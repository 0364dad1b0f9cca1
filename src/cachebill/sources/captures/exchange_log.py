"""The exchange log, our own format: one request and its answer on each line."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec import Raw, Struct, json

from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.sources.captures.http import safe_headers, without_secrets
from cachebill.sources.format import Format
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import read_time
from cachebill.wire.json.repair import as_bytes, decode, valid_utf8

_NULL = Raw(b"null")


class _Line(Struct, omit_defaults=True, kw_only=True, gc=False):
    id: str | int | None = None
    time: str | float | None = None
    committed: str | None = None
    url: str
    provider: str | None = None
    status: int | None = None
    sequence: str | int | None = None
    tags: dict[str, Any] | None = None
    site: Any = None
    function: Any = None
    trace_id: Any = None
    account: str | None = None
    first_byte_ms: float | None = None
    interrupted: bool = False
    request_headers: dict[str, Any] | None = None
    response_headers: dict[str, Any] | None = None
    request: Raw = _NULL
    response: Raw = _NULL
    stream: str | None = None
    stream_b64: bytes | None = None


def _recognises(sample: Sample) -> bool:
    return sample.has("url") and sample.has_any("request", "response", "stream", "stream_b64")


def _exchange(line: _Line) -> Exchange:
    exchange = Exchange(
        url=without_secrets(line.url),
        provider=line.provider or "",
        id=_text(line.id),
        started=read_time(line.time),
        committed=read_time(line.committed),
        status=line.status or 200,
        request=None if line.request == _NULL else line.request,
        response=None if line.response == _NULL else line.response,
        stream=line.stream.encode() if line.stream else line.stream_b64,
        request_headers=line.request_headers and safe_headers(line.request_headers),
        response_headers=line.response_headers and safe_headers(line.response_headers),
        first_byte_ms=line.first_byte_ms,
        interrupted=line.interrupted,
        account=line.account or "",
        sequence=_text(line.sequence),
        call_site=_text(line.site),
        function=_text(line.function),
        trace_id=_text(line.trace_id),
        tags=line.tags and {name: _text(value) for name, value in line.tags.items() if value is not None},
    )
    if line.status is None and not (exchange.request or exchange.response or exchange.stream):
        raise InputError("the line has no response, stream or stream_b64")
    return exchange


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.encode(value).decode()


def to_line(exchange: Exchange) -> bytes:
    """The exchange as one line of the log, with its line end and without credentials."""
    stream = exchange.stream
    # An AWS event stream begins with its first frame's length, whose top byte is zero.
    is_binary = stream is not None and stream.startswith(b"\0")
    line = _Line(
        id=exchange.id or None,
        time=_iso(exchange.started),
        committed=_iso(exchange.committed),
        url=without_secrets(exchange.url),
        provider=exchange.provider or None,
        status=exchange.status,
        sequence=exchange.sequence or None,
        tags=exchange.tags or None,
        site=exchange.call_site or None,
        function=exchange.function or None,
        trace_id=exchange.trace_id or None,
        account=exchange.account or None,
        first_byte_ms=exchange.first_byte_ms,
        interrupted=exchange.interrupted,
        request_headers=safe_headers(exchange.request_headers) or None,
        response_headers=safe_headers(exchange.response_headers) or None,
        request=_one_line(exchange.request),
        response=_one_line(exchange.response),
        stream=None if stream is None or is_binary else stream.decode(errors="replace"),
        stream_b64=stream if is_binary else None,
    )
    return json.encode(line) + b"\n"


def _iso(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()


def _one_line(body: Any) -> Raw:
    """A body that is not JSON, such as an upload or a gateway's error page, is left out."""
    if body is None:
        return _NULL
    try:
        return Raw(decode(partial(json.format, indent=-1), valid_utf8(as_bytes(body))))
    except (ValueError, RecursionError):
        return _NULL


FORMAT = Format(
    name="exchange",
    title="exchange logs",
    recognises=_recognises,
    read=lambda log: log.records(_Line, _exchange),
    has_requests=True,
    self_dated=False,
)
