"""Sessions of Cline's command line and SDK: `<session>.messages.json`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec import Raw, Struct, field, json

from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.usage import NO_TOKENS
from cachebill.sources.agents.claude_items import message_items
from cachebill.sources.agents.cline import CLINE, cline_data
from cachebill.sources.agents.conversation import Conversation, usage_of
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.values import BAD_RECORD, folders_in, project_of, read_time, start_of_call
from cachebill.wire.answer import Count


class _Metrics(Struct, rename="camel", gc=False):
    input_tokens: Count = 0  # with the cache
    output_tokens: Count = 0  # without reasoning, which is not logged
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0


class _Model(Struct, frozen=True, gc=False):
    id: str = ""
    provider: str = ""


class _Message(Struct, rename="camel", gc=False):
    id: str = ""
    role: str = ""
    ts: float | None = None
    content: Raw = Raw()
    model_info: _Model = _Model()
    metrics: _Metrics | None = None


class _File(Struct, gc=False):
    session: str = field(name="sessionId", default="")
    agent: str = "lead"
    system_prompt: Raw = Raw()
    messages: list[Raw] = []


class _Session(Conversation, gc=False):
    asked: float | None = None

    def read(self, log: Log, text: Raw) -> Call | None:
        message, call = json.decode(text, type=_Message), None
        if counts := message.metrics:
            sent, read, written = (
                counts.input_tokens or 0,
                counts.cache_read_tokens,
                counts.cache_write_tokens,
            )
            cached = (read or 0) + (written or 0)
            usage = usage_of(sent - cached if sent >= cached else sent, read, written, counts.output_tokens)
            usage.lower_bound = b'"thinking"' in bytes(message.content)
            if usage.tokens != NO_TOKENS:
                started, model = start_of_call(self.asked, read_time(message.ts)), message.model_info
                call = self.next_call(message.id, started, model.provider, model.id, usage)
                call.record = f"{message.id}@{message.ts}"
        self.asked = read_time(message.ts)
        if log.fingerprinter and message.content:
            part = Part.ASSISTANT if message.role == "assistant" else Part.USER
            self.added = [*(self.added or ()), *message_items(log.fingerprinter, part, message.content)]
        return call


def _calls(log: Log, file: _File) -> Iterator[Call]:
    path = Path(log.name)
    session = _Session(CLINE, file.session)
    if file.agent != "lead":
        session.thread = f"{file.session}{SIDE_THREAD}{path.name.partition('.')[0]}"
    with suppress(LookupError, TypeError, *BAD_RECORD):
        manifest = json.decode(log.beside(f"{path.absolute().parent.name}.json"))
        session.project = project_of(str(manifest["cwd"]))
        session.branch = str(manifest["metadata"]["git"]["branch"] or "")
    session.note(log, Part.INSTRUCTIONS, file.system_prompt)
    return log.each(((log.line, text) for text in file.messages), partial(session.read, log))


FORMAT = Format(
    name="cline-cli",
    title="Cline's command-line sessions",
    recognises=lambda sample: (
        sample.has("sessionId", "messages", "updated_at") or sample.has("messages_path", "session_id")
    ),
    read=lambda log: chain.from_iterable(log.records(_File, partial(_calls, log))),
    usual_places=lambda: folders_in("CLINE_SESSION_DATA_DIR") or [cline_data() / "sessions"],
    file_name=".messages.json",
)
