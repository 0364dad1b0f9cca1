"""Sessions of pi, and of OpenClaw, which is built on it. A fork begins with a copy of its parent's lines."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Raw, Struct, field, json

from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.usage import NO_TOKENS
from cachebill.sources.agents.conversation import Conversation, usage_of
from cachebill.sources.agents.items import trigger_of
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import folders_in, project_of, read_time
from cachebill.wire.answer import Count
from cachebill.wire.json.repair import decode

PI, OPENCLAW = "pi", "openclaw"
_OPENCLAW_FOLDERS = (".openclaw", ".clawdbot", ".moltbot")  # it has been renamed twice
_PARTS = {"assistant": Part.ASSISTANT, "system": Part.INSTRUCTIONS}


class _Counts(Struct, rename="camel", gc=False):
    input: Count = 0
    cache_read: Count = 0
    cache_write: Count = 0
    output: Count = 0
    reasoning: Count = 0
    long_writes: Count = field(name="cacheWrite1h", default=0)


class _Block(Struct, gc=False):
    type: str = ""
    id: object = None
    name: object = None
    text: Raw = Raw()
    thinking: Raw = Raw()
    arguments: Raw = Raw()


class _Billed(Struct, rename="camel", gc=False):
    timestamp: str | float | None = None
    provider: str | None = None
    model: str | None = None
    usage: _Counts | None = None
    response_id: str | None = None
    response_model: str | None = None
    content: Raw = Raw()


class _Message(_Billed, rename="camel", gc=False):
    role: str = ""
    stop_reason: str | None = None
    tool_name: object = None
    tool_call_id: object = None
    output: Raw = Raw()  # of a shell command that the user ran
    sections: Raw = Raw()  # of the system prompt
    tools_added: list[Raw] = []


class Entry(_Billed, rename="camel", gc=False):
    type: str = ""
    id: str | None = None
    cwd: str | None = None
    thinking_level: str | None = None
    message: _Message | str | None = None
    summary: Raw = Raw()


_BLOCKS, _BLOCK = json.Decoder(list[_Block]).decode, json.Decoder(_Block).decode


class Session(Conversation, gc=False):
    provider: str = ""
    model: str = ""

    def read(self, log: Log, entry: Entry) -> Call | None:
        if type(message := entry.message) is _Message:
            call = self._call(message, entry, message.role == "assistant")
            if log.fingerprinter:
                self._note_message(log, message)
            return call
        # Summaries and cache warming have usage of their own.
        call = self._call(entry, entry, False)
        self.effort = entry.thinking_level or self.effort
        if entry.type == "session":
            self.session, self.project = entry.id or self.session, project_of(entry.cwd or "")
        elif entry.type == "compaction":
            self.compact(log, entry.summary)
        elif entry.type in ("branch_summary", "custom_message"):
            self.note(log, Part.SUMMARY if entry.summary else Part.USER, entry.summary or entry.content)
        return call

    def _call(self, billed: _Billed, entry: Entry, is_answer: bool) -> Call | None:
        if (n := billed.usage) is None:
            return None
        usage = usage_of(n.input, n.cache_read, n.cache_write, n.output, n.reasoning, n.long_writes)
        if usage.tokens == NO_TOKENS:
            return None
        provider, model = (
            billed.provider or self.provider,
            billed.response_model or billed.model or self.model,
        )
        if is_answer:
            self.provider, self.model = provider, model
        usage.lower_bound = type(billed) is _Message and billed.stop_reason in ("aborted", "error")
        started = read_time(billed.timestamp or entry.timestamp)
        # Old lines have no id, and get a new one in each copy.
        record = f"{started}:{usage.tokens.prompt}:{n.output}:{billed.response_id or ''}"
        make = self.next_call if is_answer else self.side_call
        call = make(billed.response_id or record.rstrip(":"), started, provider, model, usage)
        call.record, call.response_id = record, billed.response_id or ""
        call.trigger = trigger_of(call)
        return call

    def _note_message(self, log: Log, message: _Message) -> None:
        part = _PARTS.get(message.role, Part.USER)
        if message.role == "toolResult":
            self.note(log, Part.TOOL_RESULT, message.content, message.tool_name, message.tool_call_id)
        elif part is not Part.ASSISTANT or not bytes(message.content).startswith(b"["):
            self.note(log, part, message.sections or message.content or message.output)
        else:
            for block in decode(_BLOCKS, message.content):
                self.note(log, Part.TOOL_CALL, block.arguments, block.name, block.id)
                self.note(log, Part.REASONING, block.thinking)
                self.note(log, Part.ASSISTANT, block.text)
        for tool in message.tools_added:
            self.note(log, Part.TOOL_DEFINITION, tool, decode(_BLOCK, tool).name)


def _read(log: Log) -> Iterator[Call]:
    # Only the place tells the two apart. OpenClaw's is `agents/<name>/sessions`.
    path = Path(log.name).absolute()
    agent = OPENCLAW if path.match("agents/*/sessions/*") else PI
    session = log.state(Session(agent, path.name.partition(".")[0]))
    return log.records(Entry, partial(session.read, log))


def _recognises(sample: Sample) -> bool:
    if sample.has("type", "id", "cwd", "timestamp"):
        return bool(sample.get("type") == "session")
    return sample.get("type") == "message" and sample.get("message", "usage", "cacheRead") is not None


def _usual_places() -> list[Path]:
    pi = folders_in("PI_CODING_AGENT_DIR") or [Path.home() / ".pi/agent"]
    homes = folders_in("OPENCLAW_HOME") or [Path.home()]
    roots = folders_in("OPENCLAW_STATE_DIR") or [home / name for home in homes for name in _OPENCLAW_FOLDERS]
    patterns = ("agents/*/sessions", "agents/*/agent/openclaw-agent.sqlite")
    return [
        *folders_in("PI_CODING_AGENT_SESSION_DIR"),
        *(root / "sessions" for root in pi),
        *sorted(place for root in roots for pattern in patterns for place in root.glob(pattern)),
    ]


FORMAT = Format(
    name=PI,
    title="pi and OpenClaw sessions",
    recognises=_recognises,
    read=_read,
    usual_places=_usual_places,
    relatives=(OPENCLAW,),
)
