"""The events of OpenCode's server, as lines: bare, or wrapped by its global stream or a recorder."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, field

from cachebill.core.call import Call
from cachebill.sources.agents.opencode import OPENCODE, Message, MessagePart, Session
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample


class _Info(Message, gc=False):
    """Of a message, or of a session."""

    parent: str | None = field(name="parentID", default=None)
    directory: str = ""


class _PartOfMessage(MessagePart, gc=False):
    message: str = field(name="messageID", default="")


class _Properties(Struct, gc=False):
    info: _Info | None = None
    part: _PartOfMessage | None = None


class _Event(Struct, gc=False):
    type: str = ""
    properties: _Properties | None = None
    event: "_Event | None" = None
    payload: "_Event | None" = None


def _read(log: Log) -> Iterator[Call]:
    # Each update restates its whole message or part, so the last one counts.
    headers: dict[str, _Info] = {}
    messages: dict[str, tuple[int, Message]] = {}
    parts: dict[str, dict[str, MessagePart]] = defaultdict(dict)
    for event in log.records(_Event, lambda line: line.event or line.payload or line):
        info, part = (event.properties.info, event.properties.part) if event.properties else (None, None)
        if info and event.type == "message.updated":
            messages[info.id] = log.line, info
        elif info and event.type in ("session.created", "session.updated"):
            headers[info.id] = info
        elif part and event.type == "message.part.updated":
            parts[part.message][str(part.id)] = part
    sessions: dict[str, Session] = {}

    def read_message(message: Message) -> list[Call]:
        if (name := message.session) not in sessions:
            header = headers.get(name) or _Info()
            sessions[name] = Session.of(OPENCODE, name, header.parent, header.directory)
        return sessions[name].read(log, message, list(parts[message.id].values()))

    for calls in log.each(messages.values(), read_message):
        yield from calls


def _recognises(sample: Sample) -> bool:
    places = (("properties",), ("event", "properties"), ("payload", "properties"))
    return any(sample.get(*place, key, "sessionID") for place in places for key in ("info", "part"))


FORMAT = Format(
    name="opencode-events",
    title="OpenCode's server events",
    recognises=_recognises,
    read=_read,
)
