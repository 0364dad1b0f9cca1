"""Meter an aiohttp client session. The proxy, LiteLLM and google-genai send through one."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from aiohttp import ClientConnectorError, ClientResponse, ClientSession, ConnectionTimeoutError
from aiohttp.streams import AsyncStreamIterator, ChunkTupleAsyncStreamIterator
from multidict import CIMultiDict

from cachebill.live.runtime.faults import faults
from cachebill.live.runtime.interceptor import Interceptor
from cachebill.live.runtime.transport import (
    CannotEditError,
    EditedRequest,
    Errors,
    HttpRequest,
    Listener,
    Tee,
)


def metered(session: Any, interceptor: Interceptor) -> Any:
    if isinstance(session, MeteredSession):  # older versions of google-genai keep what they were given
        session = session._session
    if isinstance(session, ClientSession):
        return MeteredSession(session, interceptor)
    faults.report("metering", f"calls through a {type(session).__name__} are not metered")
    return session


class MeteredSession:
    """Stands in for a session whose user awaits `request`."""

    def __init__(self, session: ClientSession, interceptor: Interceptor) -> None:
        self._session, self._interceptor = session, interceptor

    async def request(self, method: str, url: Any, **options: Any) -> ClientResponse:
        if method.upper() != "POST":
            return await self._session.request(method, url, **options)
        return await self._interceptor.send_async(AiohttpAdapter(self._session, url, **options))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)


class AiohttpAdapter:
    unreachable: Errors = (ClientConnectorError, ConnectionTimeoutError)

    def __init__(
        self, session: ClientSession, url: Any, headers: Any = (), data: Any = None, **options: Any
    ) -> None:
        self._session, self._url, self._data, self._options = session, url, data, options
        self._headers: CIMultiDict[str] = CIMultiDict(headers or ())

    def describe(self) -> HttpRequest:
        headers = {name.lower(): ",".join(self._headers.getall(name)) for name in self._headers}
        return HttpRequest.of(str(self._url), headers, self._data)

    async def send_async(self, edited: EditedRequest | None) -> ClientResponse:
        headers, data = self._headers, self._data
        if edited:
            if self.describe().signed:
                raise CannotEditError
            headers, data = headers.copy(), edited.body
            edited.apply_to(headers)
        return await self._post(self._url, headers=headers, data=data, **self._options)

    def _post(self, url: Any, **options: Any) -> Awaitable[ClientResponse]:
        return self._session.request("POST", url, **options)

    def follow(self, response: ClientResponse, listener: Listener) -> None:
        decoded = self._options.get("auto_decompress")
        follow(response, listener, self._session.auto_decompress if decoded is None else decoded)

    async def drain_async(self, response: ClientResponse) -> None:
        await response.read()


class SessionRequest(AiohttpAdapter):
    """A POST as a session gets it from the application, before its own defaults apply."""

    def __init__(
        self, send: Callable[..., Any], session: ClientSession, url: Any, options: dict[str, Any]
    ) -> None:
        super().__init__(session, url, **options)
        self._send = send
        self._described: HttpRequest | None = None

    def describe(self) -> HttpRequest:
        if self._described is None:
            session, body = self._session, self._data
            if self._options.get("json") is not None and body is None:
                body = session.json_serialize(self._options["json"])
            url = session._build_url(self._url).extend_query(self._options.get("params") or {})
            self._described = HttpRequest.of(str(url), {**session.headers, **self._headers}, body)
        return self._described

    def _post(self, url: Any, **options: Any) -> Awaitable[ClientResponse]:
        if options["data"] is not self._data and options.pop("json", None) is not None:
            options["headers"].setdefault("content-type", "application/json")
        return self._send(self._session, "POST", url, **options | {"raise_for_status": False})  # type: ignore[no-any-return]

    async def through(self, interceptor: Interceptor) -> ClientResponse:
        """The status is checked afterwards, so that a failed call is metered as one."""
        response = await interceptor.send_async(self)
        if (check := self._options.get("raise_for_status")) is None:
            check = self._session.raise_for_status
        if callable(check):
            await check(response)
        elif check and not response.ok:
            response.raise_for_status()
        return response


def follow(response: ClientResponse, listener: Listener, decoded: bool) -> None:
    listener.begin(response.status, response.headers.items(), decoded)
    if response._body is None:
        response.content = _Tee(response.content, listener)  # type: ignore[assignment]
    else:
        listener.feed(response._body)
        listener.end(complete=True)


class _Tee(Tee):
    """Stands in for a response's `StreamReader`."""

    def read(self, n: int = -1) -> Awaitable[bytes]:
        return self._read_and_copy(self._stream.read(n))

    def readany(self) -> Awaitable[bytes]:
        return self._read_and_copy(self._stream.readany())

    def readline(self, **options: Any) -> Awaitable[bytes]:
        return self._read_and_copy(self._stream.readline(**options))

    def readuntil(self, *args: Any, **options: Any) -> Awaitable[bytes]:
        return self._read_and_copy(self._stream.readuntil(*args, **options))

    def readexactly(self, n: int) -> Awaitable[bytes]:
        return self._read_and_copy(self._stream.readexactly(n))

    def readchunk(self) -> Awaitable[tuple[bytes, bool]]:
        return self._read_and_copy(self._stream.readchunk())

    def __aiter__(self) -> AsyncIterator[bytes]:
        return AsyncStreamIterator(self.readline)

    def iter_chunked(self, n: int) -> AsyncIterator[bytes]:
        self._stream.iter_chunked(n)  # it sizes the buffer
        return AsyncStreamIterator(lambda: self.read(n))

    def iter_chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        return ChunkTupleAsyncStreamIterator(self)  # type: ignore[arg-type]

    async def iter_any(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self.readany():
                yield chunk
        finally:
            self._listener.end(complete=False)

    async def _read_and_copy(self, reading: Awaitable[Any]) -> Any:
        try:
            chunk = await reading
        except BaseException:
            self._listener.end(complete=False)
            raise
        self._listener.feed(chunk[0] if isinstance(chunk, tuple) else chunk)
        if self._stream.at_eof():
            self._listener.end(complete=True)
        return chunk
