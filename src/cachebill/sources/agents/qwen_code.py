"""Qwen Code chats. An answer is logged twice: as telemetry, which also covers subagents, and as a message."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Raw, Struct, field
from msgspec.structs import astuple
from xxhash import xxh3_64_hexdigest

from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.usage import NO_TOKENS
from cachebill.sources.agents.claude_code import is_qwen
from cachebill.sources.agents.conversation import Conversation, usage_of
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.values import folders_in, project_of, read_time, start_of_call
from cachebill.wire.answer import Count

QWEN = "qwen-code"


class _Counts(Struct, rename="camel", gc=False):
    prompt_token_count: Count = 0
    cached_content_token_count: Count = 0
    candidates_token_count: Count = 0
    thoughts_token_count: Count = 0
    total_token_count: Count = 0


class _Event(Struct, gc=False):
    name: str = field(name="event.name", default="")
    model: str | None = None
    response_id: str | None = None
    duration_ms: float | None = None
    subagent_id: str | None = None
    subagent_name: str | None = None
    input_token_count: Count = 0
    cached_content_token_count: Count = 0
    output_token_count: Count = 0
    thoughts_token_count: Count = 0
    total_token_count: Count = 0


class _Payload(Struct, rename="camel", gc=False):
    ui_event: _Event | None = None
    compressed_history: Raw = Raw()


class _Function(Struct, gc=False):
    id: object = None
    name: object = None
    args: Raw = Raw()
    response: Raw = Raw()


class _Part(Struct, rename="camel", gc=False):
    text: Raw = Raw()
    thought: object = None
    function_call: _Function | None = None
    function_response: _Function | None = None


class _Message(Struct, gc=False):
    parts: list[_Part] = []


class _Line(Struct, rename="camel", gc=False):
    type: str = ""
    subtype: str | None = None
    session_id: str = ""
    timestamp: str | None = None
    cwd: str | None = None
    git_branch: str | None = None
    agent_id: str | None = None
    forked_from: object = None
    model: str | None = None
    message: _Message | None = None
    usage_metadata: _Counts | None = None
    system_payload: _Payload | None = None


class Chat(Conversation, gc=False):
    asked: float | None = None
    seen: dict[str, int] = field(default_factory=dict)  # how often each kind of line has had the same counts

    def read(self, log: Log, line: _Line) -> Call | None:
        self.session, self.branch = line.session_id, line.git_branch or ""
        self.thread = f"{self.session}{SIDE_THREAD}{line.agent_id}" if line.agent_id else ""
        self.project = self.project or project_of(line.cwd or "")
        payload, call = line.system_payload, None
        if line.subtype == "chat_compression":
            self.compact(log, payload.compressed_history if payload else b"")
        elif line.forked_from:
            pass  # a copy of its parent's line
        elif line.type == "assistant" and line.usage_metadata:
            call = self._call(line, line.usage_metadata, None)
        elif payload and (event := payload.ui_event) and event.name.endswith(".api_response"):
            call = self._call(line, _Counts(*astuple(event)[-5:]), event)
        if line.type in ("user", "tool_result"):
            self.asked = read_time(line.timestamp)
        for part in line.message.parts if line.message else ():
            if tool := part.function_call or part.function_response:
                kind = Part.TOOL_CALL if part.function_call else Part.TOOL_RESULT
                self.note(log, kind, tool.args or tool.response, tool.name, tool.id)
            speaker = Part.ASSISTANT if line.type == "assistant" else Part.USER
            self.note(log, Part.REASONING if part.thought else speaker, part.text)
        return call

    def _call(self, line: _Line, counts: _Counts, event: _Event | None) -> Call | None:
        sent, read, made, thoughts, total = (count or 0 for count in astuple(counts))
        # Gemini counts thoughts beside the output, and other hosts inside it.
        is_apart = total == sent + made + thoughts or thoughts > made
        usage = usage_of(sent - read, read, 0, made + thoughts if is_apart else made, thoughts)
        if usage.tokens == NO_TOKENS:
            return None
        # The id is made from the counts, so that both lines of an answer share it.
        name = f"{self.session}:{sent}:{read}:{made}"
        key = xxh3_64_hexdigest(f"{name}:{line.type}".encode())
        times = self.seen[key] = self.seen.get(key, 0) + 1
        call_id, written = xxh3_64_hexdigest(f"{name}:{times}".encode()), read_time(line.timestamp)
        model = (event or line).model or ""
        host = "dashscope" if model.startswith(("qwen", "coder-model")) else ""
        if event is None:
            return self.next_call(call_id, start_of_call(self.asked, written), host, model, usage)
        call = self.side_call(
            call_id, written and written - (event.duration_ms or 0) / 1000, host, model, usage
        )
        call.response_id = event.response_id or ""
        if subagent := event.subagent_id or event.subagent_name:
            call.thread = f"{self.session}{SIDE_THREAD}{subagent}"
        return call


def _read(log: Log) -> Iterator[Call]:
    return log.records(_Line, partial(log.state(Chat(QWEN)).read, log))


def _usual_places() -> list[Path]:
    roots = folders_in("QWEN_RUNTIME_DIR") or folders_in("QWEN_HOME") or [Path.home() / ".qwen"]
    return [root / "projects" for root in roots]


FORMAT = Format(
    name=QWEN,
    title="Qwen Code chats",
    recognises=is_qwen,
    read=_read,
    usual_places=_usual_places,
    file_name=".jsonl",
)
