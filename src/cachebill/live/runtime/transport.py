"""The interface between cachebill and an HTTP library. Each library implements it in one small adapter."""

from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Protocol, TypeVar

from msgspec import Struct

Errors = tuple[type[Exception], ...]
Response = TypeVar("Response")
_Followed = TypeVar("_Followed", contravariant=True)

# These describe the original body or identify the original request, so an edited request drops them.
_STALE_HEADERS = ("content-length", "content-encoding", "idempotency-key")
# What AWS Signature Version 4 adds to a request.
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


class HttpRequest(Struct, frozen=True):
    """A POST as the application wrote it. It holds credentials, so it stays in memory."""

    url: str
    headers: Mapping[str, str]  # lower case
    body: bytes | None  # None where it is streamed

    @classmethod
    def of(cls, url: str, headers: Mapping[Any, Any], body: object) -> "HttpRequest":
        """From headers and a body that may be text or bytes."""

        def text(value: object) -> str:
            return value.decode("latin-1") if isinstance(value, bytes) else str(value)

        body = body.encode() if isinstance(body, str) else body
        lowered = {text(name).lower(): text(value) for name, value in headers.items()}
        return cls(url, lowered, bytes(body) if isinstance(body, bytes | bytearray) else None)

    @property
    def signed(self) -> bool:
        """Whether the signature covers the body."""
        return self.headers.get("authorization", "").startswith("AWS4-")

    def __repr__(self) -> str:
        return "HttpRequest(...)"


class EditedRequest(Struct, frozen=True):
    """A new body for a request, and the headers to set with it."""

    body: bytes
    headers: Mapping[str, str] = {}

    def apply_to(self, headers: MutableMapping[str, str], sign_again: bool = False) -> None:
        """Update a copy of the original request's headers."""
        for name in _STALE_HEADERS + (_SIGNATURE_HEADERS if sign_again else ()):
            if name in headers:
                del headers[name]
        headers.update(self.headers)

    def headers_for(self, original: HttpRequest) -> dict[str, str]:
        """For a library that cannot sign a request again."""
        if original.signed:
            raise CannotEditError
        self.apply_to(headers := dict(original.headers))
        return headers


class CannotEditError(Exception):
    """The edited request was not sent, because it could not be built or signed."""


class Listener(Protocol):
    """Receives a copy of a response as the application reads it. No method raises."""

    def begin(self, status: int, headers: Iterable[tuple[str, str]], decoded: bool = False) -> None:
        """`decoded` says that the chunks will come with their content encoding undone."""

    def feed(self, chunk: bytes) -> None: ...

    def end(self, complete: bool) -> None:
        """Calls after the first are ignored."""


class Tee:
    """Stands in for a library's response stream, and copies what is read from it to a listener."""

    def __init__(self, stream: Any, listener: Listener) -> None:
        self._stream, self._listener = stream, listener

    def _copied(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                self._listener.feed(chunk)
                yield chunk
            self._listener.end(complete=self._is_complete())
        finally:
            self._listener.end(complete=False)

    def _is_complete(self) -> bool:
        """Whether a stream that has ended without an error was whole."""
        return True

    def close(self) -> None:
        self._listener.end(complete=False)
        self._stream.close()

    def __del__(self) -> None:
        self._listener.end(complete=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class ChunkTee(Tee):
    """For a stream that is iterated, sync or async."""

    def __iter__(self) -> Iterator[bytes]:
        return self._copied(self._stream)

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks: AsyncIterator[bytes] = aiter(self._stream)
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = await anext(self._chunks)
        except BaseException as error:
            self._listener.end(complete=isinstance(error, StopAsyncIteration))
            raise
        self._listener.feed(chunk)
        return chunk

    async def aclose(self) -> None:
        self._listener.end(complete=False)
        await self._stream.aclose()


class BaseAdapter(Protocol[_Followed]):
    unreachable: Errors  # errors which prove that nothing was sent

    def describe(self) -> HttpRequest: ...

    def follow(self, response: _Followed, listener: Listener) -> None: ...


class TransportAdapter(BaseAdapter[Response], Protocol):
    def send(self, edited: EditedRequest | None) -> Response:
        """Return once the answer's headers are in."""

    def drain(self, response: Response) -> None:
        """Read and close an answer that the application will not see."""


class AsyncTransportAdapter(BaseAdapter[Response], Protocol):
    def send_async(self, edited: EditedRequest | None) -> Awaitable[Response]: ...

    def drain_async(self, response: Response) -> Awaitable[None]: ...
