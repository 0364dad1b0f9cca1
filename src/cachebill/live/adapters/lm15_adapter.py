"""Meter lm15, the HTTP client on plain sockets that DSPy brings along. It is not imported here."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cachebill.live.runtime.transport import ChunkTee, EditedRequest, Errors, HttpRequest, Listener


class Lm15Adapter:
    def __init__(self, send: Callable[[Any], Any], request: Any) -> None:
        self._send, self._request = send, request
        package = sys.modules[type(request).__module__.rpartition(".")[0]]
        self.unreachable: Errors = (package.ConnectError,)

    def describe(self) -> HttpRequest:
        return HttpRequest.of(self._request.url, dict(self._request.headers), self._request.body)

    def send(self, edited: EditedRequest | None) -> Any:
        if edited is None:
            return self._send(self._request)
        headers = edited.headers_for(self.describe())
        return self._send(replace(self._request, body=edited.body, headers=list(headers.items())))

    send_async = send

    def follow(self, response: Any, listener: Listener) -> None:
        def release(body_consumed: bool, inner: Callable[[bool], Any] = response._release) -> Any:
            listener.end(complete=body_consumed)
            return inner(body_consumed)

        listener.begin(response.status, response.headers, decoded=True)
        response._chunks, response._release = ChunkTee(response._chunks, listener), release

    def drain(self, response: Any) -> None:
        response.read()

    async def drain_async(self, response: Any) -> None:
        await response.read()
