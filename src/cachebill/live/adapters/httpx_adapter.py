"""Meter httpx and httpx2, which share one interface. Neither is imported here."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from cachebill.core.errors import BudgetExceeded
from cachebill.live.adapters.refusals import refused_response
from cachebill.live.runtime.interceptor import Interceptor
from cachebill.live.runtime.transport import (
    CannotEditError,
    ChunkTee,
    EditedRequest,
    Errors,
    HttpRequest,
    Listener,
)

# Signs a request in place; a coroutine function for an async client.
Signer = Callable[[Any], Any]
_SEEN = "cachebill"


def library_of(thing: object) -> ModuleType | None:
    """httpx or httpx2, if `thing` is an instance of one of its classes."""
    own: type = type(thing)
    return _library_of_class(own)


@cache
def _library_of_class(own: type) -> ModuleType | None:
    for kind in own.__mro__:
        if (name := kind.__module__.partition(".")[0]) in ("httpx", "httpx2"):
            return sys.modules[name]
    return None


def hook(client: Any, interceptor: Interceptor, sign: Signer | None = None) -> None:
    """Meter a client in place, whichever of its mounts and proxies a request takes."""
    client._transport_for_url = _Router(_own_router(client), interceptor, sign)


def hooked_view(client: Any, interceptor: Interceptor, sign: Signer | None = None) -> Any:
    """A metered object that shares the state of `client`, which stays unmetered for its other users."""
    viewed: type = getattr(client, "_viewed_class", type(client))
    view: Any = object.__new__(_view_class(viewed))
    view.__dict__ = client.__dict__
    view._transport_for_url = _Router(_own_router(client), interceptor, sign)
    return view


@cache
def _view_class(viewed: type) -> type:
    # The slot keeps the router out of the shared `__dict__`. Only the original closes when collected.
    members = {"__slots__": ("_transport_for_url",), "_viewed_class": viewed, "__del__": lambda _: None}
    return type(viewed.__name__, (viewed,), members)


def _own_router(client: Any) -> Callable[[Any], Any]:
    router: Callable[[Any], Any] = client._transport_for_url
    return router.inner if isinstance(router, _Router) else router


class _Router:
    def __init__(self, inner: Callable[[Any], Any], interceptor: Interceptor, sign: Signer | None) -> None:
        self.inner, self._interceptor, self._sign = inner, interceptor, sign

    def __call__(self, url: Any) -> "Transport":
        return Transport(self.inner(url), self._interceptor, self._sign)


class Transport:
    """A transport for either library, sync or async, that meters what `inner` sends."""

    def __init__(self, inner: Any, interceptor: Interceptor, sign: Signer | None = None) -> None:
        self._inner, self._interceptor, self._sign = inner, interceptor, sign

    def handle_request(self, request: Any) -> Any:
        if request.method != "POST" or _SEEN in request.extensions:
            return self._inner.handle_request(request)
        with _seen(request):
            try:
                return self._interceptor.send(_HttpxAdapter(self._inner, request, self._sign))
            except BudgetExceeded as error:
                return refused_response(library_of(request), request, error)

    async def handle_async_request(self, request: Any) -> Any:
        if request.method != "POST" or _SEEN in request.extensions:
            return await self._inner.handle_async_request(request)
        with _seen(request):
            try:
                return await self._interceptor.send_async(_HttpxAdapter(self._inner, request, self._sign))
            except BudgetExceeded as error:
                return refused_response(library_of(request), request, error)

    def close(self) -> None:
        self._inner.close()

    async def aclose(self) -> None:
        await self._inner.aclose()

    def __enter__(self) -> "Transport":
        self._inner.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._inner.__exit__(*error)

    async def __aenter__(self) -> "Transport":
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._inner.__aexit__(*error)


@contextmanager
def _seen(request: Any) -> Iterator[None]:
    """Keep a metered transport inside a wrapped client from counting the call again."""
    request.extensions[_SEEN] = True
    try:
        yield
    finally:
        request.extensions.pop(_SEEN, None)


def describe(request: Any) -> HttpRequest:
    return HttpRequest(str(request.url), dict(request.headers.items()), _body(request))


def outline(request: Any) -> HttpRequest:
    """Enough to tell a call to a model. Headers are slow to read, and only a packed body needs them."""
    body = _body(request)
    return HttpRequest(str(request.url), {}, body) if body and body[0] == ord("{") else describe(request)


def _body(request: Any) -> bytes | None:
    library: Any = library_of(request)
    return request.read() if isinstance(request.stream, library.ByteStream) else None


def follow(response: Any, listener: Listener) -> None:
    listener.begin(response.status_code, response.headers.items(), decoded=response.is_closed)
    if response.is_closed:  # a mock or a cache has read it already
        listener.feed(response.content)
        listener.end(complete=True)
    else:
        response.stream = _tee_class(library_of(response))(response.stream, listener)


class _HttpxAdapter:
    def __init__(self, transport: Any, request: Any, sign: Signer | None) -> None:
        self._transport, self._request, self._sign = transport, request, sign
        library: Any = library_of(request)
        self._library = library
        self.unreachable: Errors = (library.ConnectError, library.ConnectTimeout, library.PoolTimeout)

    def describe(self) -> HttpRequest:
        return describe(self._request)

    def send(self, edited: EditedRequest | None) -> Any:
        if edited is None:
            return self._transport.handle_request(self._request)
        with self._rebuilt(edited) as (request, sign):
            if sign:
                sign(request)
        return self._transport.handle_request(request)

    async def send_async(self, edited: EditedRequest | None) -> Any:
        if edited is None:
            return await self._transport.handle_async_request(self._request)
        with self._rebuilt(edited) as (request, sign):
            if sign:
                await sign(request)
        return await self._transport.handle_async_request(request)

    @contextmanager
    def _rebuilt(self, edited: EditedRequest) -> Iterator[tuple[Any, Signer | None]]:
        """The new request, and the signer to run on it if the old one was signed."""
        old, signed = self._request, self.describe().signed
        try:
            edited.apply_to(headers := old.headers.copy(), sign_again=signed)
            new = self._library.Request(
                old.method, old.url, headers=headers, content=edited.body, extensions=old.extensions
            )
            yield new, self._sign if signed else None
        except Exception as error:
            raise CannotEditError from error
        # A copy of an SDK client shares this hook, but may sign as someone else.
        if signed and _signing_key(new) != _signing_key(old):
            raise CannotEditError

    def follow(self, response: Any, listener: Listener) -> None:
        follow(response, listener)

    def drain(self, response: Any) -> None:
        response.read()

    async def drain_async(self, response: Any) -> None:
        await response.aread()


def _signing_key(request: Any) -> str:
    return str(request.headers.get("authorization", "")).partition("/")[0]


@cache
def _tee_class(library: ModuleType) -> type:
    return type("Tee", (ChunkTee, library.SyncByteStream, library.AsyncByteStream), {})
