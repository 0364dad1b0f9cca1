"""Gemini CLI chats: one document, or lines that restate a message whenever it changes."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field, json
from msgspec.structs import replace

from cachebill.core.agents import agent_tags
from cachebill.core.call import Call
from cachebill.core.content import Item, Part
from cachebill.core.fingerprint import Fingerprinter
from cachebill.sources.agents.items import item_of, trigger_of
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import read_time, start_of_call

_USAGE_NAMES = {
    "input": "promptTokenCount",
    "cached": "cachedContentTokenCount",
    "tool": "toolUsePromptTokenCount",
    "output": "candidatesTokenCount",
    "thoughts": "thoughtsTokenCount",
    "total": "totalTokenCount",
}
_HASH_LENGTH = 64


class _ToolCall(Struct, gc=False):
    name: object = None
    args: Raw = Raw()
    result: Raw = Raw()


class _Record(Struct, rename="camel"):
    """A header, a message or an update."""

    session_id: str | None = None
    project_hash: str | None = None
    start_time: str | None = None
    messages: list[Raw] = []
    update: "_Record | None" = field(name="$set", default=None)
    id: str | None = None
    type: str | None = None
    timestamp: str | float | None = None
    model: str | None = None
    tokens: dict[str, Any] | None = None
    content: Raw = Raw()
    thoughts: object = None
    tool_calls: list[_ToolCall] | None = None

    def items(self, fingerprinter: Fingerprinter) -> list[Item]:
        items = [Item(Part.REASONING, 0)] if self.thoughts else []
        items.append(
            item_of(fingerprinter, Part.USER if self.type == "user" else Part.ASSISTANT, self.content)
        )
        items += [item_of(fingerprinter, Part.TOOL_CALL, one.args, one.name) for one in self.tool_calls or ()]
        return items + [
            item_of(fingerprinter, Part.TOOL_RESULT, one.result, one.name) for one in self.tool_calls or ()
        ]


_MESSAGE = json.Decoder(_Record)


class Chat(Struct, gc=False):
    """What the reader remembers between records. A checkpoint saves it."""

    session: str = ""
    start_time: str | None = None
    project: str = ""
    asked: float | None = None
    latest: Call | None = None
    added: dict[str, list[Item]] = {}  # by message, since the latest call's prompt

    def read(self, log: Log, record: _Record) -> list[Call]:
        if record.session_id:
            self.session, self.start_time = record.session_id, record.start_time
            self.project = _project(log.name, record.project_hash or "")
        calls = [call] if (call := self._take(log, record)) else []
        listed = ((log.line, text) for text in (record.update or record).messages)
        return [*calls, *log.each(listed, lambda text: self._take(log, _MESSAGE.decode(text)))]

    def _take(self, log: Log, message: _Record) -> Call | None:
        call = self._call(log, message)
        if log.fingerprinter and message.type in ("user", "gemini"):
            self.added[message.id or str(message.timestamp)] = message.items(log.fingerprinter)
        return call

    def _call(self, log: Log, message: _Record) -> Call | None:
        if message.type == "user":
            self.asked = read_time(message.timestamp)
        if message.type != "gemini" or not message.tokens:
            return None
        from cachebill.wire.dialects.gemini.usage import read_answer

        counts = {name: message.tokens.get(key) for key, name in _USAGE_NAMES.items()}
        usage = read_answer({"usageMetadata": counts}).usage
        call_id = message.id or f"{self.session}:{message.timestamp}"
        if self.latest and self.latest.id == call_id:
            return replace(self.latest, usage=usage)
        started, self.asked = start_of_call(self.asked, read_time(message.timestamp)), None
        call = self.latest = Call(call_id, started, "gemini", message.model or "", usage, line=log.line)
        call.session, call.project = self.session, self.project or _project(log.name, "")
        self.added.pop(call_id, None)
        call.added, self.added = tuple(chain(*self.added.values())) or None, {}
        call.labels, call.trigger = agent_tags("gemini-cli"), trigger_of(call)
        # A subagent's chat can share its parent's session id.
        call.thread = f"{self.session}@{self.start_time}"
        return replace(call)  # the caller adds the file's path, which a checkpoint must not hold


def _project(file: str, project_hash: str) -> str:
    """The folder above `chats` is named after the project. Older versions name it by a hash."""
    name = next((folder.parent.name for folder in Path(file).parents if folder.name == "chats"), "")
    return name if 0 < len(name) < _HASH_LENGTH else project_hash[:12]


def _read(log: Log) -> Iterator[Call]:
    return chain.from_iterable(log.records(_Record, partial(log.state(Chat()).read, log)))


def _recognises(sample: Sample) -> bool:
    is_header = sample.has("sessionId") and sample.has_any("projectHash", "messages")
    return is_header or (sample.has("tokens") and sample.get("type") == "gemini")


def _usual_places() -> list[Path]:
    home = Path(os.environ.get("GEMINI_CLI_HOME") or "~").expanduser()
    return sorted(home.glob(".gemini/tmp/*/chats"))


FORMAT = Format(
    name="gemini-cli",
    title="Gemini CLI chats",
    recognises=_recognises,
    read=_read,
    usual_places=_usual_places,
)
