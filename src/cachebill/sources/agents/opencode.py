"""OpenCode's messages: from `opencode export`, from the files of old versions, or from its database."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from msgspec import Raw, Struct, field, json

from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.miss import Cause
from cachebill.core.usage import NO_TOKENS, Usage
from cachebill.sources.agents.conversation import Conversation, usage_of
from cachebill.sources.agents.items import trigger_of
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import project_of, read_time
from cachebill.wire.answer import Count

OPENCODE = "opencode"


class _Cache(Struct, frozen=True, gc=False):
    read: Count = 0
    write: Count = 0


class _Tokens(Struct, gc=False):
    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    total: Count = 0
    cache: _Cache = _Cache()

    def to_usage(self, counts_apart: bool) -> Usage:
        """Whether `output` includes the reasoning differs by version. A total settles it."""
        output, reasoning = self.output or 0, self.reasoning or 0
        if self.total:
            counts_apart = self.total != sum(
                filter(None, (self.input, self.cache.read, self.cache.write, output))
            )
        made = output + reasoning if counts_apart or reasoning > output else output
        return usage_of(self.input, self.cache.read, self.cache.write, made, reasoning)


class _Time(Struct, frozen=True, gc=False):
    created: float | None = None
    compacted: float | None = None  # when a tool's result was dropped from the prompt


class _ToolState(Struct, gc=False):
    input: Raw = Raw()
    output: Raw = Raw()
    content: Raw = Raw()
    error: Raw = Raw()
    time: _Time = _Time()


class MessagePart(Struct, gc=False):
    type: str = ""
    text: Raw = Raw()
    url: Raw = Raw()
    tool: object = None
    name: object = None
    id: object = None
    state: _ToolState | None = None
    tokens: _Tokens | None = None


class _Model(Struct, frozen=True, gc=False):
    id: str = ""
    provider: str = field(name="providerID", default="")
    variant: str | None = None


class _Folders(Struct, frozen=True, gc=False):
    cwd: str = ""


class Message(Struct, gc=False):
    id: str = ""
    session: str = field(name="sessionID", default="")
    role: str = ""
    time: _Time = _Time()
    path: _Folders = _Folders()
    provider: str = field(name="providerID", default="")
    model_id: str = field(name="modelID", default="")
    variant: str | None = None
    tokens: _Tokens | None = None
    summary: Raw = Raw()
    # The newer schema:
    type: str = ""
    model: _Model = _Model()
    text: Raw = Raw()
    content: list[MessagePart] = []


class _Exported(Struct, gc=False):
    info: Message
    parts: list[MessagePart] = []


class _Header(Struct, frozen=True, gc=False):
    id: str = ""
    parent: str | None = field(name="parentID", default=None)
    directory: str = ""


class _Export(Struct, gc=False):
    info: _Header | None = None
    messages: list[Raw] = []


_EXPORTED = json.Decoder(_Exported).decode
decode_message, decode_part = json.Decoder(Message).decode, json.Decoder(MessagePart).decode


class Session(Conversation, gc=False):
    prunings: list[float] = field(default_factory=list)  # those that no call has followed yet

    @classmethod
    def of(cls, agent: str, name: str, parent: str | None, folder: str | None) -> "Session":
        """A subagent has a session of its own, which counts towards its parent's."""
        thread = f"{parent}{SIDE_THREAD}{name}" if parent else name
        return cls(agent, parent or name, thread, project_of(folder or ""))

    def read(self, log: Log, message: Message, parts: list[MessagePart]) -> list[Call]:
        is_summary = message.summary and bytes(message.summary) == b"true"
        if is_summary:
            self.hint = Cause.COMPACTED
        calls = list(self._calls(message, parts))
        if is_summary or message.type == "compaction":
            self.compact(log, message.summary if message.type else b"")
        is_answer = "assistant" in (message.role, message.type)
        speaker = Part.SUMMARY if is_summary else Part.ASSISTANT if is_answer else Part.USER
        self.note(log, speaker, message.text)
        for part in (*parts, *message.content):
            if part.type == "tool" and (state := part.state):
                name, result = part.tool or part.name, state.output or state.content or state.error
                self.note(log, Part.TOOL_CALL, state.input, name, part.id)
                self.note(log, Part.TOOL_RESULT, result, name, part.id)
                self.prunings += filter(None, [state.time.compacted])
            else:
                self.note(log, Part.REASONING if part.type == "reasoning" else speaker, part.text or part.url)
        return calls

    def _calls(self, message: Message, parts: list[MessagePart]) -> Iterator[Call]:
        # Early versions put several steps into one message, which keeps only the last one's counts.
        steps = [part.tokens for part in parts if part.type == "step-finish"]
        model, created = message.model_id or message.model.id, message.time.created
        for step, tokens in enumerate(steps if len(steps) > 1 else [message.tokens]):
            usage = tokens and tokens.to_usage(bool(message.type) or "gemini" in model)
            if not (tokens and usage) or usage.tokens == NO_TOKENS:
                continue
            if created and min(self.prunings, default=created) < created:
                self.hint, self.prunings = Cause.COMPACTED, [t for t in self.prunings if t >= created]
            self.effort = message.variant or message.model.variant or ""
            self.project = self.project or project_of(message.path.cwd)
            name = f"{message.id}.{step}" if step else message.id
            call = self.next_call(
                name, read_time(created), message.provider or message.model.provider, model, usage
            )
            call.trigger = trigger_of(call)
            # A fork copies messages under new ids.
            call.record = (
                f"{created or message.id}:{model}:{tokens.input}:{tokens.cache.read}:{tokens.output}"
            )
            yield call


def _read(log: Log) -> Iterator[Call]:
    def read_record(export: _Export) -> Iterable[Call]:
        if (info := export.info) is None:
            message = log.again(Message)
            return Session.of(OPENCODE, message.session, None, None).read(log, message, [])
        session = Session.of(OPENCODE, info.id, info.parent, info.directory)

        def read_message(text: Raw) -> list[Call]:
            exported = _EXPORTED(text)
            return session.read(log, exported.info, exported.parts)

        return chain.from_iterable(log.each(((log.line, text) for text in export.messages), read_message))

    return chain.from_iterable(log.records(_Export, read_record))


def _recognises(sample: Sample) -> bool:
    if sample.has("info", "messages"):
        return str(sample.get("info", "id")).startswith("ses")
    return sample.has("sessionID", "role", "time")


def _usual_places() -> list[Path]:
    """Kilo Code's command line, and its newer extension, are built on OpenCode."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    files = (*data.glob("opencode/opencode*.db*"), *data.glob("kilo/kilo*.db*"))
    databases = [path for path in files if "-" not in path.suffix]  # not SQLite's helper files
    return [*sorted(databases), data / "opencode/storage/message"]


FORMAT = Format(
    name=OPENCODE,
    title="OpenCode exports",
    recognises=_recognises,
    read=_read,
    usual_places=_usual_places,
)
