"""The seam between cachebill and an HTTP library. Each library has one small adapter, a `Line`."""

from collections.abc import Awaitable, Iterable, Mapping
from typing import Protocol, TypeVar

from msgspec import Struct

Response = TypeVar("Response")
_Followed = TypeVar("_Followed", contravariant=True)

# These describe the body, or name the request, that a revision replaces.
STALE_HEADERS = ("content-length", "content-encoding", "idempotency-key")
# What AWS Signature Version 4 adds to a request.
SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


class Request(Struct, frozen=True):
    """A POST as the application wrote it. It holds credentials, so it stays in memory."""

    url: str
    headers: Mapping[str, str]  # lower case
    body: bytes | None  # None where it is streamed

    @property
    def signed(self) -> bool:
        """Whether the signature covers the body."""
        return self.headers.get("authorization", "").startswith("AWS4-")

    def __repr__(self) -> str:
        return "Request(...)"


class Revision(Struct, frozen=True):
    """Another body for a request, and headers to set."""

    body: bytes
    headers: Mapping[str, str] = {}


class CannotReviseError(Exception):
    """The revision was not sent, because it could not be built or signed."""


class Listener(Protocol):
    """Hears an answer as the application reads it. No method raises."""

    def begin(self, status: int, headers: Iterable[tuple[str, str]], decoded: bool = False) -> None:
        """`decoded` says that the chunks will come with their content encoding undone."""

    def feed(self, chunk: bytes) -> None: ...

    def end(self, complete: bool) -> None:
        """Only the first call counts."""


class AnyLine(Protocol[_Followed]):
    unreachable: tuple[type[Exception], ...]  # errors which prove that nothing was sent

    def describe(self) -> Request: ...

    def follow(self, response: _Followed, listener: Listener) -> None: ...


class Line(AnyLine[Response], Protocol):
    def send(self, revision: Revision | None) -> Response:
        """Return once the answer's headers are in."""

    def drain(self, response: Response) -> None:
        """Read and close an answer that the application will not see."""


class AsyncLine(AnyLine[Response], Protocol):
    def send_async(self, revision: Revision | None) -> Awaitable[Response]: ...

    def drain_async(self, response: Response) -> Awaitable[None]: ...
