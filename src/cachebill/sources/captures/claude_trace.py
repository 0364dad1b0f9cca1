"""claude-trace captures: each line is one HTTP request of Claude Code, with its answer."""

from typing import Any

from msgspec import Raw, Struct

from cachebill.core.agents import AGENT
from cachebill.core.call import Exchange
from cachebill.sources.captures.http import recorded_exchange
from cachebill.sources.format import Format
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import read_time


class _Request(Struct):
    url: str
    timestamp: float | None = None
    method: str = "POST"
    headers: dict[str, Any] | None = None
    body: Raw = Raw()


class _Response(Struct):
    timestamp: float | None = None  # when its headers arrived
    status_code: int = 200
    headers: dict[str, Any] | None = None
    body: Raw = Raw()
    body_raw: str | None = None


class _Pair(Struct):
    request: _Request
    response: _Response | None = None  # None where Claude Code exited first


def _recognises(sample: Sample) -> bool:
    is_pair = sample.has("request", "response") and not sample.has("url")
    return is_pair and bool(sample.get("request", "timestamp"))


def _exchange(pair: _Pair) -> Exchange | None:
    request, response = pair.request, pair.response or _Response()
    if request.method.upper() != "POST":
        return None
    exchange = recorded_exchange(
        request.url,
        bytes(request.body),
        response.body_raw or bytes(response.body),
        status=response.status_code,
        started=read_time(request.timestamp),
        request_headers=request.headers,
        response_headers=response.headers,
    )
    exchange.interrupted, exchange.tags = pair.response is None, {AGENT: "claude-code"}
    if request.timestamp and (answered := read_time(response.timestamp)) and exchange.started:
        exchange.first_byte_ms = round(max(0, answered - exchange.started) * 1000, 1)
    return exchange


FORMAT = Format(
    name="claude-trace",
    title="claude-trace captures",
    recognises=_recognises,
    read=lambda log: log.records(_Pair, _exchange),
    has_requests=True,
)
