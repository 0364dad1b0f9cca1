"""What `claude -p` prints as `stream-json` or `json`, and the messages of the Agent SDK.

An answer shows only the counts known when it began. The run's `result` line has the full ones.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Raw, Struct, field

from cachebill.core.agents import RateLimit, agent_tags
from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.identity import SIDE_THREAD, STREAM, TRANSCRIPT, record_key
from cachebill.core.miss import Cause
from cachebill.core.usage import NO_TOKENS, Tokens, Usage
from cachebill.sources.agents.claude_messages import COMPACTIONS, NOTICE, Message, Thread
from cachebill.sources.agents.rate_limits import with_claude_limit
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import project_of, read_time
from cachebill.sources.running_totals import (
    Dollars,
    ModelUsage,
    RunningTotal,
    in_passes,
    load_maker,
    model_usage,
)
from cachebill.wire.dialects.anthropic.usage import AnthropicUsage

# No run with less input than this has filled a context.
_MAY_HAVE_COMPACTED = 100_000


class _Subagents(Struct, gc=False):
    spawned: int = 0


class _Start(Struct, gc=False):
    session_id: str | None = None
    cwd: str | None = None


class _Event(_Start, gc=False):
    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    timestamp: datetime | float | None = None
    parent_tool_use_id: str | None = None
    message: Message | str | None = None
    rate_limit_info: Raw = Raw()
    # Of a result:
    usage: AnthropicUsage | None = None
    models: dict[str, ModelUsage] | None = field(name="modelUsage", default=None)
    total_cost_usd: Dollars | None = None
    num_turns: int | None = None
    result_index: int | None = None  # set by versions whose totals continue when a session is resumed
    subagent_stats: _Subagents | None = None
    # The Python SDK's dataclasses have no type and no inner message.
    data: _Start | None = None
    message_id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    model_usage: dict[str, ModelUsage] | None = None


class _Session(Struct, gc=False):
    project: str = ""
    threads: dict[str, Thread] = {}  # by the tool use that started it
    calls: list[Call] = []  # since the last result
    restart: int = 0  # how many of them came before the last `init`
    compactions: int = 0
    limits: tuple[RateLimit, ...] | None = None  # for the next call that is collected

    def collect(self, thread: Thread) -> Iterator[Call]:
        if call := thread.finish():
            call.labels, call.limits, self.limits = agent_tags(TRANSCRIPT), self.limits, None
            self.calls.append(call)
            yield call
        thread.call = None

    def collect_all(self) -> list[Call]:
        return [call for thread in self.threads.values() for call in self.collect(thread)]


class Output(Struct, gc=False):
    """What the reader remembers between lines. A program may log several sessions at once."""

    sessions: dict[str, _Session] = {}
    latest: str = ""

    def read(self, log: Log, event: _Event) -> list[Call | RunningTotal]:
        start = event.data or event
        name = self.latest = event.session_id or start.session_id or self.latest
        session = self.sessions.setdefault(name, _Session())
        if event.type == "result" or (event.type is None and event.num_turns is not None):
            return _conclude(log, name, session, event)
        parent = event.parent_tool_use_id or ""
        thread = session.threads.setdefault(parent, Thread(name + (parent and SIDE_THREAD + parent)))
        message = event.message
        if event.type is None and event.model:
            message = Message(event.message_id, event.model, event.usage, event.stop_reason)
        finished: list[Call | RunningTotal] = []
        if event.subtype == "init":
            finished += session.collect_all()
            session.project, session.restart = project_of(start.cwd or ""), len(session.calls)
        elif event.rate_limit_info:
            session.limits = with_claude_limit(session.limits, event.rate_limit_info)
        elif event.subtype in COMPACTIONS:
            thread.hint = Cause.COMPACTED
            session.compactions += 1
        elif event.type == "user" or (event.type is None and not event.model and not event.subtype):
            thread.asked, thread.is_asked = event.timestamp, True
            if type(message) is Message:
                thread.note(log, Part.USER, message)
        elif type(message) is Message and message.usage and message.model != NOTICE:
            if not thread.continues(message, message.usage):
                finished += session.collect(thread)
                call_id = message.id or event.uuid or f"{log.name}:{log.line}"
                call = thread.begin(call_id, message, read_time(event.timestamp or thread.asked))
                thread.events.explain(call, "", None)
                call.source, call.session, call.project, call.line = STREAM, name, session.project, log.line
            thread.take(message, message.usage)
            thread.note(log, Part.ASSISTANT, message)
        return finished


def _conclude(log: Log, name: str, session: _Session, result: _Event) -> list[Call | RunningTotal]:
    finished = session.collect_all()
    own = result.usage.tokens() if result.usage else NO_TOKENS
    calls, models = session.calls, result.models or result.model_usage or {}
    if sum(call.tokens.prompt for call in calls if SIDE_THREAD not in call.thread) > own.prompt > 0:
        calls = calls[session.restart :]  # the run before was cut, and no total holds its calls
    model = next((c.model for c in reversed(calls) if SIDE_THREAD not in c.thread), _main_model(models, own))
    if not models and own != NO_TOKENS:
        models = {model: model_usage(own)}
        models[model].usd = result.total_cost_usd
    if not calls and models and (own != NO_TOKENS or not session.threads):
        usage = Usage(own, passes=in_passes("message", own, model))
        call_id = result.uuid or f"{name}:{own.prompt}:{own.output}"
        call = Call(call_id, read_time(result.timestamp), load_maker(model), model, usage, STREAM)
        call.session, call.project, calls = name, session.project, [call]
        call.labels = agent_tags(TRANSCRIPT)
        finished += calls
    total = RunningTotal(name, models, records=list(map(record_key, calls)), own=own)
    if result.result_index is not None:
        total.most_hidden = _most_hidden(session, calls, model, result)
    session.calls, session.restart, session.compactions = [], 0, 0
    return [*finished, total]


def _main_model(models: dict[str, ModelUsage], own: Tokens) -> str:
    """The most expensive model whose cache reads and output cover those of the main conversation."""

    def fit(name: str) -> tuple[bool, float]:
        each = models[name]
        has_read = (each.cache_read_input_tokens or 0) >= own.cache_read
        return has_read and (each.output_tokens or 0) >= own.output + own.reasoning, each.usd or 0

    return max(models, key=fit, default="").partition("[")[0]


def _most_hidden(session: _Session, calls: list[Call], model: str, result: _Event) -> int | None:
    """The most input that unprinted calls can have: summaries, and each subagent's last call."""
    subagents = {call.thread: call.model for call in calls if SIDE_THREAD in call.thread}
    if result.subagent_stats and result.subagent_stats.spawned > len(subagents):
        return None
    longest = max((call.tokens.prompt for call in calls), default=0)
    if not session.threads:
        return longest // 2 if longest >= _MAY_HAVE_COMPACTED else 0
    # None of them is twice as long as the longest printed call.
    return 2 * longest * (session.compactions + list(subagents.values()).count(model))


def _read(log: Log) -> Iterator[Call | RunningTotal]:
    output = Output()
    for items in log.records(_Event, lambda event: output.read(log, event), keeps_raw=False):
        yield from items
    for session in output.sessions.values():
        yield from session.collect_all()


def _recognises(sample: Sample) -> bool:
    return (
        sample.has("session_id", "num_turns", "subtype")
        or (sample.has("parent_tool_use_id") and sample.has_any("message", "content"))
        or (sample.get("subtype") == "init" and sample.has_any("session_id", "data"))
    )


FORMAT = Format(name=STREAM, title="`claude -p` and Agent SDK output", recognises=_recognises, read=_read)
