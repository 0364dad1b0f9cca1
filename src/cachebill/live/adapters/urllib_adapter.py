"""Meter urllib3, on which requests is built, and the standard library's urllib. Neither is imported here."""

import sys
import weakref
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

from cachebill.live.runtime.transport import EditedRequest, Errors, HttpRequest, Listener


class Urllib3Adapter:
    def __init__(
        self,
        urlopen: Any,
        pool: Any,
        url: str,
        body: Any = None,
        headers: Any = None,
        *args: Any,
        **options: Any,
    ) -> None:
        self._send: Callable[[Any, Any], Any] = lambda body, headers: urlopen(
            pool, "POST", url, body, headers, *args, **options
        )
        self._pool, self._url, self._body, self._headers = pool, url, body, headers
        errors = sys.modules["urllib3.exceptions"]
        self.unreachable: Errors = (errors.ConnectTimeoutError, errors.MaxRetryError, errors.ProxyError)

    def describe(self) -> HttpRequest:
        pool, url = self._pool, self._url
        if url.startswith("/"):  # through a forward proxy, it is whole already
            host = f"[{pool.host}]" if ":" in pool.host else pool.host
            url = f"{pool.scheme}://{host}{'' if pool.port in (None, 80, 443) else f':{pool.port}'}{url}"
        return HttpRequest.of(url, pool.headers if self._headers is None else self._headers, self._body)

    def send(self, edited: EditedRequest | None) -> Any:
        if edited is None:
            return self._send(self._body, self._headers)
        return self._send(edited.body, edited.headers_for(self.describe()))

    def follow(self, response: Any, listener: Listener) -> None:
        listener.begin(response.status, response.headers.items(), decoded=True)
        if response.isclosed():  # it was preloaded
            listener.feed(response.data or b"")
            listener.end(complete=True)
        else:
            _Tap(response, listener, ("read", "read1", "read_chunked"))

    def drain(self, response: Any) -> None:
        response.read(decode_content=True)


class UrllibAdapter:
    def __init__(self, send: Callable[[Any], Any], request: Any) -> None:
        self._send, self._request = send, request
        self.unreachable: Errors = (sys.modules["urllib.error"].URLError,)

    def describe(self) -> HttpRequest:
        return HttpRequest.of(self._request.full_url, dict(self._request.header_items()), self._request.data)

    def send(self, edited: EditedRequest | None) -> Any:
        if edited is None:
            return self._send(self._request)
        request = copy(self._request)
        request.headers, request.unredirected_hdrs = edited.headers_for(self.describe()), {}
        request.data = edited.body
        return self._send(request)

    def follow(self, response: Any, listener: Listener) -> None:
        listener.begin(response.status, response.headers.items())
        _Tap(response, listener, ("read", "read1", "readline", "readinto"))

    def drain(self, response: Any) -> None:
        response.read()


class _Tap:
    """Shadows a response's reading methods, since both libraries hand out the response itself as the file."""

    def __init__(self, response: Any, listener: Listener, readers: tuple[str, ...]) -> None:
        self._response, self._listener = response, listener
        self._is_reading = False  # the methods call each other
        for name in readers:
            if read := getattr(response, name, None):
                setattr(response, name, partial(self._chunks if name == "read_chunked" else self._read, read))
        response.close = partial(self._close, response.close)
        weakref.finalize(response, listener.end, False).atexit = False

    def _read(self, read: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if self._is_reading:
            return read(*args, **options)
        self._is_reading = True
        try:
            result = read(*args, **options)
        except BaseException:
            self._listener.end(complete=False)
            raise
        finally:
            self._is_reading = False
        self._listener.feed(bytes(args[0][:result]) if isinstance(result, int) else result or b"")
        has_ended = self._response.isclosed() or getattr(self._response, "length", None) == 0
        if has_ended and not getattr(self._response, "_decoded_buffer", None):
            self._listener.end(complete=True)
        return result

    def _chunks(self, read: Callable[..., Iterator[bytes]], *args: Any, **options: Any) -> Iterator[bytes]:
        try:
            for chunk in read(*args, **options):
                self._listener.feed(chunk)
                yield chunk
            self._listener.end(complete=True)
        finally:
            self._listener.end(complete=False)

    def _close(self, close: Callable[[], None]) -> None:
        if not self._is_reading:
            self._listener.end(complete=False)
        close()
