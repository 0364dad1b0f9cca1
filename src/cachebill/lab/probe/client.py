"""Send one request over plain HTTP, and keep the time: the real one, or an emulator's."""

import time
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from math import isfinite
from typing import Any, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from cachebill.core.call import Exchange
from cachebill.lab.emulator.headers import TIME_HEADER
from cachebill.lab.probe.target import Target
from cachebill.sources.http import http_date
from cachebill.wire.credentials import without_credential

_TIMEOUT_SECONDS = 300
_LARGEST_ANSWER = 16 * 2**20
_LATEST_TIME = 2**33
_RETRY_AFTER = "retry-after"


class Timekeeper:
    """Against an emulator, time passes only when the probe says so, and each request names it."""

    def __init__(self) -> None:
        self.emulated: float | None = None

    def now(self) -> float:
        return time.time() if self.emulated is None else self.emulated

    def wait_until(self, moment: float) -> None:
        if self.emulated is not None:
            self.emulated = max(self.emulated, moment)
            return
        # In short naps, because a sleep does not count the time that the machine is suspended.
        while (left := moment - time.time()) > 0:
            time.sleep(min(left, 5))

    def follow(self, exchange: Exchange) -> None:
        """Take the time of an emulator's answer. Any other answer brings back the real time."""
        if TIME_HEADER not in (exchange.response_headers or {}):
            self.emulated = self.emulated if exchange.interrupted else None
        elif exchange.started is not None:
            self.emulated = max(self.emulated or 0, exchange.started + (exchange.first_byte_ms or 0) / 1000)


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would take the key to another address."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class Failure(NamedTuple):
    reason: str = ""
    was_delivered: bool = True


def send(target: Target, exchange: Exchange, emulated: float | None) -> Failure:
    """Fill in the answer. Without one, the exchange stays `interrupted`."""
    headers = target.headers | ({} if emulated is None else {TIME_HEADER: repr(emulated)})
    request = Request(target.url, exchange.request, headers, method="POST")
    started, began = time.time(), time.monotonic()
    try:
        with _open(request) as response:
            exchange.first_byte_ms = round(1000 * (time.monotonic() - began), 3)
            answer = without_credential(response.read(_LARGEST_ANSWER), target.key)
    except URLError as error:
        return Failure(f"no connection ({error.reason})", was_delivered=False)
    except (OSError, HTTPException) as error:
        return Failure(f"no whole answer ({type(error).__name__})")
    kept = (target.host.upstream_header, target.host.model_header, _RETRY_AFTER, TIME_HEADER)
    exchange.response_headers = {name: value for name in kept if (value := response.headers.get(name))}
    exchange.status, exchange.response, exchange.interrupted = response.status or 0, answer, False
    named = _number(exchange.response_headers.get(TIME_HEADER))
    exchange.started = named if 0 < named < _LATEST_TIME else started
    return Failure()


def _open(request: Request) -> HTTPResponse | HTTPError:
    try:
        response: HTTPResponse = build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS)
    except HTTPError as refusal:
        return refusal
    return response


def retry_after(exchange: Exchange) -> float | None:
    """The seconds that the server asks us to wait."""
    if (value := (exchange.response_headers or {}).get(_RETRY_AFTER)) is None:
        return None
    return max(0, date - time.time() if (date := http_date(value)) else _number(value))


def _number(text: str | None) -> float:
    with suppress(ValueError):
        if isfinite(number := float(text or "")):
            return number
    return 0
