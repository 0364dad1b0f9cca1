"""The output of `codex exec --json`. It states a thread's running sum, and names neither model nor time."""

from collections.abc import Iterator

from msgspec import Struct

from cachebill.core.agents import agent_tags
from cachebill.core.call import Call
from cachebill.sources.agents.codex import CodexUsage
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log


class _Event(Struct):
    type: str = ""
    thread_id: str = ""
    usage: CodexUsage | None = None


def _read(log: Log) -> Iterator[Call]:
    thread = log.name

    def read_event(event: _Event) -> Call | None:
        nonlocal thread
        thread = event.thread_id or thread
        if event.type != "turn.completed" or not event.usage:
            return None
        # The sum continues when a thread is resumed. All turns get one id, so only the largest sum counts.
        usage = event.usage.to_usage()
        return Call(thread, None, "openai", "", usage, session=thread, labels=agent_tags("codex"))

    return log.records(_Event, read_event)


FORMAT = Format(
    name="codex-exec",
    title="`codex exec --json` output",
    recognises=lambda sample: sample.get("type") in ("thread.started", "turn.completed"),
    read=_read,
)
