"""What a Claude Code transcript shows between two calls that can explain a cache miss."""

import re
from typing import Any

from msgspec import Raw, Struct, json
from xxhash import xxh3_64_intdigest

from cachebill.core.call import Call
from cachebill.core.content import Item, Part, tool_named
from cachebill.core.miss import Cause, Trigger
from cachebill.sources.io.log import Log

REQUEST_RECORDS = ("api-request", "api-request-shape")
_HEAD_BYTES = 4096
_IN_MESSAGES = {
    Trigger.TOOL_SEARCH: re.compile(rb'"type": ?"tool_reference"'),
    Trigger.RESUME: re.compile(rb'^"<command-name>/(?:exit|quit|resume)<'),
    Trigger.IMAGE: re.compile(rb'"type": ?"image"'),
    Trigger.NOTIFICATION: re.compile(rb'^"<task-notification>'),
}
_IN_ATTACHMENTS = {
    Trigger.MCP: re.compile(rb'"mcp_instructions_delta"|"(?:added|removed)Names": ?\[[^\]]*"mcp__'),
    Trigger.RESUME: re.compile(rb'"hookEvent": ?"SessionStart"'),
}
# These have causes of their own, or shape only the answer.
_OTHER_PARAMETERS = ("model", "output_config", "max_tokens", "metadata", "diagnostics")
# Many new messages at once can put the cached ones out of the provider's reach.
_FEW_MESSAGES = 8


class _Meta(Struct, rename="camel", gc=False):
    is_meta: object = None


class _Tool(Struct, gc=False):
    name: object = None
    defer_loading: object = None


class _Shape(Struct, gc=False):
    system: Raw = Raw()
    tools: list[Raw] = []


class _Record(Struct, rename="camel", gc=False):
    """A request's system prompt and tools, or the request itself with its messages as hashes."""

    shape_hash: str = ""
    shape: _Shape | None = None
    id: str = ""
    params: dict[str, Any] = {}
    cache_control: list[dict[str, Any]] = []
    base: str | None = None  # an earlier request of the same process, whose first `keep` messages come first
    keep: int = 0
    tail: list[str] = []


class _Request(Struct, gc=False):
    """Checksums, of which only equality matters."""

    id: str
    shape: tuple[int, int] | None  # of the tools and the system prompt
    options: int
    messages: list[int] | None
    is_first: bool  # of its process

    def change_since(self, last: "_Request") -> Cause | None:
        if self.shape and last.shape and self.shape != last.shape:
            return Cause.SYSTEM_CHANGED if self.shape[0] == last.shape[0] else Cause.TOOLS_CHANGED
        if self.options != last.options:
            return Cause.SETTING_CHANGED
        if self.messages and last.messages and self.messages[: len(last.messages)] != last.messages:
            return Cause.HISTORY_EDITED
        return None


class Events(Struct, gc=False, omit_defaults=True):
    """Of one thread."""

    trigger: Trigger | None = None  # since its latest call began
    version: str = ""
    has_image: bool = False
    request: _Request | None = None  # of its latest call

    def note(self, trigger: Trigger) -> None:
        if trigger is not Trigger.IMAGE or not self.has_image:
            self.trigger = trigger.first_of(self.trigger)
        self.has_image |= trigger is Trigger.IMAGE

    def note_message(self, log: Log, content: Raw) -> None:
        head = bytes(memoryview(content)[:_HEAD_BYTES])
        self._search(_IN_MESSAGES, head)
        # A skill's text is sent in the user's name, as a list of blocks.
        if head.startswith(b"[") and b'"tool_use_id"' not in head and log.again(_Meta).is_meta:
            self.note(Trigger.SKILL)

    def note_attachment(self, attachment: Raw) -> None:
        self._search(_IN_ATTACHMENTS, bytes(memoryview(attachment)[:_HEAD_BYTES]))

    def _search(self, patterns: dict[Trigger, re.Pattern[bytes]], head: bytes) -> None:
        for trigger, pattern in patterns.items():
            if pattern.search(head):
                self.note(trigger)

    def explain(self, call: Call, version: str, request: _Request | None) -> None:
        """Give a new call its trigger, and as a hint what its request has changed."""
        if version and self.version not in ("", version):
            self.note(Trigger.UPDATE)
        if request and (last := self.request):
            if request.is_first:
                self.note(Trigger.RESUME)
            if change := request.change_since(last):
                call.hint = call.hint or change
            elif request.shape and last.shape and request.messages and last.messages:
                is_near = len(request.messages) <= len(last.messages) + _FEW_MESSAGES
                self.trigger = Trigger.APPENDED if is_near else None
        call.trigger, self.trigger, self.version, self.request = self.trigger, None, version, request


class Requests(Struct, gc=False, omit_defaults=True):
    """The requests that newer transcripts record, each before its answer."""

    shapes: dict[str, tuple[int, int]] = {}
    latest: _Request | None = None
    opening: list[Item] = []  # the latest tools and system prompt, until a call takes them

    def read(self, log: Log, earlier: list[_Request | None]) -> None:
        record = log.again(_Record)
        if shape := record.shape:
            self.shapes[record.shape_hash] = _checksum(shape.tools), _checksum(shape.system or None)
            tools = ((json.decode(text, type=_Tool), len(text)) for text in shape.tools)
            loaded = ((tool_named(tool.name), size) for tool, size in tools if not tool.defer_loading)
            self.opening = [Item(Part.TOOL_DEFINITION, size, name) for name, size in loaded]
            self.opening.append(Item(Part.INSTRUCTIONS, len(shape.system)))
            return
        base = next((one.messages for one in (self.latest, *earlier) if one and one.id == record.base), None)
        is_known = base is not None or not record.keep
        messages = [*(base or ())[: record.keep], *map(_checksum, record.tail)] if is_known else None
        options = {name: value for name, value in record.params.items() if name not in _OTHER_PARAMETERS}
        lifetimes = sorted({str(marker.get("value")) for marker in record.cache_control})
        shape_sums, is_first = self.shapes.get(record.shape_hash), record.base is None
        self.latest = _Request(record.id, shape_sums, _checksum([options, lifetimes]), messages, is_first)


def _checksum(value: object) -> int:
    return xxh3_64_intdigest(json.encode(value, order="sorted")) % 2**32
