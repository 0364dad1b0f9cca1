"""Meter a `bedrock-runtime` client of boto3 or aiobotocore at its HTTP session, below retries and parsing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.exceptions import ConnectionError as BotoConnectionError  # type: ignore[import-untyped]

from cachebill.live.runtime.interceptor import Interceptor
from cachebill.live.runtime.transport import (
    CannotEditError,
    EditedRequest,
    Errors,
    HttpRequest,
    Listener,
    Tee,
)

_OPERATION = "InvokeModel"  # every operation of the service is signed alike
Choice = Callable[[Callable[[], HttpRequest]], Interceptor | None]  # who meters a request, if anyone


def hook(client: Any, interceptor: Interceptor) -> None:
    session = client._endpoint.http_session
    inner = session.inner if isinstance(session, _Session) else session
    client._endpoint.http_session = _Session(inner, client._request_signer, lambda _: interceptor)


def hook_unless_wrapped(client: Any, choose: Choice) -> None:
    if not isinstance(session := client._endpoint.http_session, _Session):
        client._endpoint.http_session = _Session(session, client._request_signer, choose)


class _Session:
    def __init__(self, inner: Any, signer: Any, choose: Choice) -> None:
        self.inner, self._signer, self._choose = inner, signer, choose

    def send(self, request: Any) -> Any:
        is_async = hasattr(self.inner, "__aenter__")
        adapter: Any = (_AioBotoAdapter if is_async else _BotoAdapter)(self.inner, self._signer, request)
        if request.method != "POST" or not (interceptor := self._choose(adapter.describe)):
            return self.inner.send(request)
        return interceptor.send_async(adapter) if is_async else interceptor.send(adapter)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


class _BotoAdapter:
    unreachable: Errors = (BotoConnectionError,)

    def __init__(self, session: Any, signer: Any, request: Any) -> None:
        self._session, self._signer, self._request = session, signer, request

    def describe(self) -> HttpRequest:
        return HttpRequest.of(self._request.url, self._request.headers, self._request.body)

    def send(self, edited: EditedRequest | None) -> Any:
        if edited is None:
            return self._session.send(self._request)
        with self._rebuilt(edited) as (request, is_signed):
            if is_signed:
                self._signer.sign(_OPERATION, request)
        return self._session.send(request.prepare())

    @contextmanager
    def _rebuilt(self, edited: EditedRequest) -> Iterator[tuple[Any, bool]]:
        """The new request, and whether to sign it. An API key needs no signature."""
        old, described = self._request, self.describe()
        try:
            edited.apply_to(headers := dict(described.headers), sign_again=described.signed)
            new = AWSRequest("POST", old.url, headers, edited.body)
            # Older versions of botocore do not keep the context, and sign by the client's defaults.
            new.stream_output, new.context = old.stream_output, getattr(old, "context", None) or {}
            yield new, described.signed
        except Exception as error:
            raise CannotEditError from error

    def follow(self, response: Any, listener: Listener) -> None:
        listener.begin(response.status_code, response.headers.items())
        if self._request.stream_output:
            response.raw = _Tee(response.raw, listener)
        else:
            listener.feed(response.content)
            listener.end(complete=True)

    def drain(self, response: Any) -> None:
        _ = response.content


class _AioBotoAdapter(_BotoAdapter):
    async def send_async(self, edited: EditedRequest | None) -> Any:
        if edited is None:
            return await self._session.send(self._request)
        with self._rebuilt(edited) as (request, is_signed):
            if is_signed:
                await self._signer.sign(_OPERATION, request)
        return await self._session.send(request.prepare())

    def follow(self, response: Any, listener: Listener) -> None:
        from cachebill.live.adapters import aiohttp_adapter, httpx_adapter

        if not self._request.stream_output:
            listener.begin(response.status_code, response.headers.items(), decoded=True)
            listener.feed(response._content)
            listener.end(complete=True)
        elif httpx_adapter.library_of(response.raw):
            httpx_adapter.follow(response.raw, listener)
        else:
            aiohttp_adapter.follow(response.raw, listener, decoded=False)

    async def drain_async(self, response: Any) -> None:
        await response.content


class _Tee(Tee):
    """Stands in for urllib3's response, in every way that botocore reads it."""

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._copied(self._stream.stream(*args, **kwargs))

    def _is_complete(self) -> bool:
        return not self._stream.length_remaining

    def read(self, *args: Any, **kwargs: Any) -> bytes:
        try:
            chunk: bytes = self._stream.read(*args, **kwargs)
        except BaseException:
            self._listener.end(complete=False)
            raise
        self._listener.feed(chunk)
        if self._stream.closed:
            self._listener.end(complete=self._is_complete())
        return chunk

    def readinto(self, buffer: Any) -> int:
        chunk = self.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def readlines(self) -> list[bytes]:
        return self.read().splitlines(keepends=True)
