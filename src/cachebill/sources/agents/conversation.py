"""What the readers of coding agents' logs share: a conversation's state, and the calls made from it."""

from msgspec import Raw, Struct

from cachebill.catalog.hosts import UNKNOWN_HOST, host_named, maker_of
from cachebill.core.agents import agent_tags
from cachebill.core.call import Call
from cachebill.core.content import Item, Part
from cachebill.core.miss import Cause
from cachebill.core.usage import Tokens, Usage
from cachebill.sources.agents.items import item_of
from cachebill.sources.io.log import Log


class Conversation(Struct, gc=False):
    agent: str  # becomes `Call.source` and the tag `agent`
    session: str = ""
    thread: str = ""  # if it is not the session's main one
    project: str = ""
    branch: str = ""
    effort: str = ""
    hint: Cause | None = None  # for the next call
    added: list[Item] | None = None  # since the previous call's prompt

    def note(
        self, log: Log, part: Part, content: bytes | Raw, name: object = None, call_id: object = None
    ) -> None:
        """The content will be in the next call's prompt."""
        if log.fingerprinter and content:
            self.added = self.added or []
            self.added.append(item_of(log.fingerprinter, part, content, name, call_id))

    def compact(self, log: Log, summary: bytes | Raw) -> None:
        self.hint, self.added = Cause.COMPACTED, None
        self.note(log, Part.SUMMARY, summary)

    def next_call(self, call_id: str, started: float | None, host: str, model: str, usage: Usage) -> Call:
        """Call this before noting the answer, which belongs to the following prompt."""
        call = self.side_call(call_id, started, host, model, usage)
        call.thread, call.effort = self.thread or self.session, self.effort
        call.hint, call.added = self.hint, None if self.added is None else tuple(self.added)
        self.hint = self.added = None
        return call

    def side_call(self, call_id: str, started: float | None, host: str, model: str, usage: Usage) -> Call:
        """A call that does not extend the conversation's prompt, or whose input is not known."""
        call = Call(call_id, started, _provider(host, model), model, usage, self.agent)
        call.session, call.project = self.session, self.project
        call.labels = agent_tags(self.agent, self.branch)
        return call


def usage_of(
    fresh: int | None,
    read: int | None,
    written: int | None,
    output: int | None,
    reasoning: int | None = 0,
    written_long: int | None = 0,
) -> Usage:
    """`output` includes the reasoning, and `written` the long writes."""
    written, output = written or 0, output or 0
    reasoning, long = min(reasoning or 0, output), min(written_long or 0, written)
    return Usage(Tokens(max(fresh or 0, 0), read or 0, written - long, long, output - reasoning, reasoning))


def _provider(host: str, model: str) -> str:
    """Users name their providers freely. An unknown one gets the list prices of the model's maker."""
    known = host_named(host) or maker_of(model.rpartition("/")[2])
    return known.id if known else host.lower() or UNKNOWN_HOST
