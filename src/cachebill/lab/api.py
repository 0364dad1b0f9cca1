"""What the lab needs of a dialect: to write a probe request, and to check and answer one as a provider.

Each module in `dialects` defines an `API`, and is found by itself.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Annotated, ClassVar, TypeAlias

from msgspec import Meta, Struct, json

from cachebill.catalog.hosts import Host
from cachebill.core.usage import Tokens
from cachebill.wire.answer import Body

Limit: TypeAlias = Annotated[int, Meta(ge=1)]
Items: TypeAlias = Annotated[list[Body], Meta(min_length=1)]


class ProbeRequest(Struct, frozen=True):
    host: Host
    model: str
    system: str
    turns: tuple[str, ...]  # they alternate, and the first and last are the user's
    output_limit: int
    tools: list[Body]  # each has a `name`, a `description` and `parameters`
    shows_thoughts: bool

    def messages(self) -> list[Body]:
        roles = cycle(("user", "assistant"))
        return [{"role": role, "content": text} for role, text in zip(roles, self.turns, strict=False)]


class ResponseOptions(Struct, frozen=True):
    """The form in which a request wants its answer."""

    output_limit: int | None = None
    streams: bool = False
    streams_usage: bool = True
    shows_thoughts: bool = False
    compacts: bool = False  # it asks the API itself for a summary


class ToolCall(Struct, frozen=True):
    name: str
    arguments: str  # a JSON object


class Reply(Struct, frozen=True, kw_only=True):
    id: str
    model: str
    created: int
    tokens: Tokens
    text: str
    thoughts: str = ""
    is_cut: bool = False  # the output limit ended it
    tool_call: ToolCall | None = None
    is_compaction: bool = False


class Api(ABC):
    path: ClassVar[str]  # from the base URL; it may name the `{model}`
    served_paths: ClassVar[str]  # a pattern for the end of every path that the emulator answers
    usual_host: ClassVar[str]  # the host that defined the API
    key_header: ClassVar[tuple[str, str]] = ("authorization", "Bearer {}")
    headers: ClassVar[dict[str, str]] = {}
    names_events: ClassVar[bool] = False  # each event's `type` is repeated in an `event:` line
    last_event: ClassVar[bytes] = b""

    def url(self, base_url: str, model: str) -> str:
        return base_url + self.path.format(model=model.removeprefix("models/"))

    @abstractmethod
    def request(self, probe: ProbeRequest) -> Body:
        """The request body. The caller leaves out fields that are None or an empty list."""

    @abstractmethod
    def response_options(self, request: Body, path: str) -> ResponseOptions:
        """Raises a `ValueError` that says why the API would refuse the request."""

    @abstractmethod
    def body(self, reply: Reply) -> Body: ...

    @abstractmethod
    def events(self, body: Body) -> Iterator[Body]:
        """The stream that folds into `body`."""

    @abstractmethod
    def error(self, status: int, message: str) -> Body: ...

    def count(self, tokens: int) -> Body:
        """The answer to a request that only counts."""
        return {"input_tokens": tokens}

    def stream(self, body: Body) -> Iterator[bytes]:
        for event in self.events(body):
            name = f"event: {event['type']}\n" if self.names_events else ""
            yield b"%sdata: %s\n\n" % (name.encode(), json.encode(event))
        if self.last_event:
            yield b"data: %s\n\n" % self.last_event


@cache
def all_apis() -> dict[str, Api]:
    names = sorted(path.stem for path in Path(__file__).with_name("dialects").glob("[a-z]*.py"))
    return {name: import_module(f"{__package__}.dialects.{name}").API for name in names}


def pieces(text: str) -> list[str]:
    """The text as a stream delivers it: word by word."""
    return re.findall(r"\S+\s*|\s+", text)
