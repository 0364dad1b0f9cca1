"""Copy a response as the application reads it, and make an `Exchange` of it and its request."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

from cachebill.core.call import Exchange
from cachebill.core.identity import CALL_HEADER
from cachebill.live.runtime.encoding import LARGEST_BODY, Decoder, decoder_for
from cachebill.live.runtime.faults import Guard, faults
from cachebill.live.runtime.process import open_answers, watch_worker_exit
from cachebill.live.runtime.send_plan import SendPlan
from cachebill.live.runtime.sigterm import defers_sigterm
from cachebill.live.runtime.transport import BaseAdapter, CannotEditError, Response
from cachebill.wire.stream_truncation import truncate_stream

_TRUNCATE_ABOVE = 8 * 2**10
_STREAM_TYPES = ("text/event-stream", "application/vnd.amazon.eventstream")
# The id that the proxy gave to the request that it is forwarding.
call_name: ContextVar[str | None] = ContextVar("call_name", default=None)
# True below the layer that meters a request, as where an httpx transport sends through aiohttp.
is_sending: ContextVar[bool] = ContextVar("is_sending", default=False)


@defers_sigterm
class ResponseCapture:
    """A `Listener`. It hands the finished exchange to `done`, once."""

    def __init__(
        self, exchange: Exchange, plan: SendPlan, done: Callable[[Exchange], None], keep_text: bool
    ) -> None:
        self.exchange, exchange.parsed = exchange, plan.parsed
        self.refused = False  # the provider rejected our edit, so this does not count as a call
        self._plan = plan
        self._done = done
        self._keep_text = keep_text
        self._began = time.perf_counter()
        self._decode: Decoder | None = None
        self._is_stream = False
        self._body = bytearray()
        self._truncate_above = LARGEST_BODY
        watch_worker_exit(os.getpid())
        open_answers.add(self)

    @contextmanager
    def sending(self, adapter: BaseAdapter[Any]) -> Iterator[Self]:
        """A request that went out but got no answer may be billed, so it counts as a call."""
        before = is_sending.get()
        is_sending.set(True)
        try:
            yield self
        except BaseException as error:
            if isinstance(error, (CannotEditError, *adapter.unreachable)):
                self._close()
            self.end(complete=False)
            raise
        finally:
            is_sending.set(before)  # `reset` fails where an abandoned task is collected

    def follow(self, adapter: BaseAdapter[Response], response: Response) -> Response:
        with Guard("metering"):
            adapter.follow(response, self)
            return response
        self.end(complete=False)
        return response

    def begin(self, status: int, headers: Iterable[tuple[str, str]], decoded: bool = False) -> None:
        with Guard("reading an answer"):
            self.exchange.status = status
            if self._plan.is_refused(status):
                self.refused = self._close()
            elif 300 <= status < 400:  # the request that follows the redirect is the call
                self._close()
            elif self._plan.on_accepted and status < 300:
                self._plan.on_accepted()
            named = self.exchange.response_headers = {name.lower(): value for name, value in headers}
            if own_name := call_name.get():
                named.setdefault(CALL_HEADER, own_name)
            self._is_stream = named.get("content-type", "").startswith(_STREAM_TYPES)
            if self._is_stream and not self._keep_text:
                self._truncate_above = _TRUNCATE_ABOVE
            self._decode = decoder_for("" if decoded else named.get("content-encoding", ""))

    def feed(self, chunk: bytes) -> None:
        if self.exchange.first_byte_ms is None:
            self.exchange.first_byte_ms = round((time.perf_counter() - self._began) * 1000, 2)
        if self._decode is None:
            return
        try:  # no `Guard`: this runs for every chunk
            self._body += self._decode(chunk)
            if len(self._body) > self._truncate_above:
                self._truncate()
        except Exception as error:
            self._decode = None
            faults.report("reading an answer", error)

    def _truncate(self) -> None:
        if self._is_stream:
            self._body = bytearray(truncate_stream(bytes(self._body)))
            self._truncate_above = min(LARGEST_BODY, _TRUNCATE_ABOVE + 2 * len(self._body))
        if len(self._body) > LARGEST_BODY:
            self._body, self._decode = bytearray(), None
            faults.report("reading an answer", "it is larger than 64 MiB, so its usage is unknown")

    def end(self, complete: bool) -> None:
        if not self._close():
            return
        with Guard("metering"):
            body, self._body, self._decode = bytes(self._body) or None, bytearray(), None
            if self._is_stream:
                self.exchange.stream = body
            else:
                self.exchange.response = body
            self.exchange.interrupted = not complete
            self._done(self.exchange)

    def _close(self) -> bool:
        """Stop tracking this response. Return False if it has ended already."""
        try:
            open_answers.remove(self)
        except KeyError:
            return False
        return True
