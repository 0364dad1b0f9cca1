"""The output of `codex exec --json`. It adds up each turn's calls, and names neither model nor time."""

from collections.abc import Iterator

from msgspec import Struct

from cachebill.core.call import Call
from cachebill.sources.format import Format
from cachebill.sources.formats.codex import CodexUsage
from cachebill.sources.log import Log


class _Event(Struct):
    type: str = ""
    thread_id: str = ""
    usage: CodexUsage | None = None


def _read(log: Log) -> Iterator[Call]:
    session = log.name
    for event in log.records(_Event, lambda event: event):
        session = event.thread_id or session
        if event.type == "turn.completed" and event.usage:
            usage = event.usage.counts().to_usage()
            yield Call(
                f"{session}:{log.line}:{usage.tokens.prompt}", None, "openai", "", usage, session=session
            )


FORMAT = Format(
    name="codex-exec",
    title="`codex exec --json` output",
    recognises=lambda sample: sample.get("type") in ("thread.started", "turn.completed"),
    read=_read,
)
