"""GitHub Copilot CLI sessions. Older versions log each call's output, and the input only as a sum at exit."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec import Raw, Struct, convert
from msgspec.structs import astuple, replace

from cachebill.core.agents import COPILOT
from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.usage import NO_TOKENS, Estimate, Tokens, Usage, sum_of_tokens
from cachebill.sources.agents.conversation import Conversation, usage_of
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import folders_in, project_of, read_time
from cachebill.sources.running_totals import in_passes
from cachebill.wire.answer import Count

_HOST = "github-copilot"
_KINDS = ("session.start", "session.resume", "session.shutdown", "session.usage_record", "assistant.message")
_HOUR = 3600


class _Counts(Struct, rename="camel", frozen=True, gc=False):
    input_tokens: Count = 0  # with the cache
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    output_tokens: Count = 0
    reasoning_tokens: Count = 0
    # Of one call:
    model: str | None = None
    api_call_id: str | None = None
    duration: float | None = None
    cache_ttl_seconds: float | None = None
    reasoning_effort: str | None = None
    interaction_type: str | None = None
    parent_tool_call_id: str | None = None
    is_byok: bool | None = None

    def to_usage(self) -> Usage:
        sent, read, written, made, reasoning = (count or 0 for count in astuple(self)[:5])
        long = written if (self.cache_ttl_seconds or 0) >= _HOUR else 0
        return usage_of(sent - read - written, read, written, made, reasoning, long)


class _Requests(Struct, frozen=True, gc=False):
    count: Count = 0


class _Sum(Struct, frozen=True, gc=False):
    requests: _Requests = _Requests()
    usage: _Counts = _Counts()


class _Tool(Struct, rename="camel", gc=False):
    tool_call_id: object = None
    name: object = None
    arguments: Raw = Raw()


class _Result(Struct, gc=False):
    content: Raw = Raw()


class _Data(Struct, rename="camel", gc=False):
    """The fields of all events. Those of type `object` mean other things in other events."""

    session_id: object = None
    context: object = None
    cwd: object = None
    branch: object = None
    model: object = None
    selected_model: str | None = None
    new_model: str | None = None
    api_call_id: str | None = None
    output_tokens: Count = None
    parent_tool_call_id: str | None = None
    usage: object = None
    model_metrics: dict[str, _Sum] | None = None
    success: object = None
    content: Raw = Raw()
    transformed_content: Raw = Raw()
    summary_content: Raw = Raw()
    tool_requests: list[_Tool] = []
    tool_call_id: object = None
    result: _Result | str | bool | None = None


class _Event(Struct, rename="camel", gc=False):
    type: str = ""
    id: str = ""
    timestamp: str | None = None
    agent_id: str | None = None
    data: _Data | None = None


class _Session:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._main = Conversation(COPILOT, Path(log.name).absolute().parent.name)
        self._subagents: dict[str, Conversation] = {}
        self._model = ""
        self._counted: set[str] = set()  # the calls that have a record of their usage
        self._sums: dict[str, _Sum] = {}  # at the last exit
        self._is_itemised = False  # since the session was last opened
        self._uncounted: dict[str, Call] = {}  # likewise
        self.calls: list[Call] = []

    def read(self, event: _Event) -> None:
        if (data := event.data) is None:
            return
        main, log = self._main, self._log
        talk = self._conversation(event.agent_id or data.parent_tool_call_id)
        self._model = data.new_model or data.selected_model or self._model
        if event.type in ("session.start", "session.resume", "session.context_changed"):
            place = (
                data.context if isinstance(data.context, dict) else {"cwd": data.cwd, "branch": data.branch}
            )
            main.project, main.branch = (
                project_of(str(place.get("cwd") or "")),
                str(place.get("branch") or ""),
            )
            main.session = str(data.session_id or main.session)
            if event.type == "session.resume":
                self._uncounted, self._is_itemised = {}, False
        elif event.type == "session.usage_record":
            self._record(event, convert(data.usage, _Counts))
        elif event.type == "assistant.message":
            self._answer(event, data, talk)
        elif event.type == "session.shutdown" and data.model_metrics:
            self._settle(event, data.model_metrics)
        elif event.type == "session.compaction_complete" and data.success:
            talk.compact(log, data.summary_content)
        elif event.type in ("user.message", "system.message"):
            part = Part.USER if event.type == "user.message" else Part.INSTRUCTIONS
            talk.note(log, part, data.transformed_content or data.content)
        elif event.type == "tool.execution_complete" and type(data.result) is _Result:
            talk.note(log, Part.TOOL_RESULT, data.result.content, None, data.tool_call_id)

    def _conversation(self, subagent: str | None) -> Conversation:
        if subagent and subagent not in self._subagents:
            thread = f"{self._main.session}{SIDE_THREAD}{subagent}"
            self._subagents[subagent] = replace(self._main, thread=thread, hint=None, added=None)
        return self._subagents[subagent] if subagent else self._main

    def _record(self, event: _Event, counts: _Counts) -> None:
        talk = self._conversation(event.agent_id or counts.parent_tool_call_id)
        talk.effort, name = counts.reasoning_effort or "", counts.api_call_id or ""
        is_step = (counts.interaction_type or "conversation-agent").endswith(("agent", "-user"))
        written = read_time(event.timestamp)
        started = written and written - (counts.duration or 0) / 1000
        make = talk.next_call if is_step else talk.side_call
        call = make(
            event.id, started, "" if counts.is_byok else _HOST, counts.model or self._model, counts.to_usage()
        )
        call.response_id, call.line, self._is_itemised = name, self._log.line, True
        if early := self._uncounted.pop(name, None):
            call.id = early.id
        self._counted.add(name)
        self.calls.append(call)

    def _answer(self, event: _Event, data: _Data, talk: Conversation) -> None:
        talk.note(self._log, Part.ASSISTANT, data.content)
        for tool in data.tool_requests:
            talk.note(self._log, Part.TOOL_CALL, tool.arguments, tool.name, tool.tool_call_id)
        name = data.api_call_id or event.id
        if name in self._counted or (self._is_itemised and data.output_tokens is None):
            return
        usage = Usage(Tokens(output=data.output_tokens or 0), lower_bound=True)
        if (call := self._uncounted.get(name)) is None:  # an answer can be split into several messages
            call = talk.side_call(
                event.id, read_time(event.timestamp), _HOST, str(data.model or self._model), usage
            )
            call.response_id, call.line, call.usage = data.api_call_id or "", self._log.line, None
            self._uncounted[name] = call
            self.calls.append(call)
        if usage.tokens.output > call.tokens.output:
            call.usage = usage

    def _settle(self, event: _Event, sums: dict[str, _Sum]) -> None:
        """Share out what the sums hold beyond the logged output. The total is exact, each share a guess."""
        calls: dict[str, list[Call]] = defaultdict(list)
        for call in self._uncounted.values():
            calls[call.model].append(call)
        earlier, self._sums, self._uncounted = self._sums, sums, {}
        if self._is_itemised:
            return
        # Some versions go on counting after a resume, and others start again.
        if not all(_continues(sums.get(model, _Sum()), old, calls[model]) for model, old in earlier.items()):
            earlier = {}
        for model, total in sums.items():
            logged = sum_of_tokens([call.tokens for call in calls[model]])
            gap = _plain(total) - _plain(earlier.get(model, _Sum())) - logged
            gap = Tokens(*(max(count, 0) for count in astuple(gap)))
            if gap != NO_TOKENS and not calls[model]:
                usage = Usage(gap, passes=in_passes("message", gap, model))
                self.calls.append(
                    self._main.side_call(
                        f"{event.id}:{model}", read_time(event.timestamp), _HOST, model, usage
                    )
                )
            for place, call in enumerate(calls[model] if gap.prompt else ()):
                share = Tokens(*((count + place) // len(calls[model]) for count in astuple(gap)))
                call.usage = Usage(call.tokens + share, estimate=Estimate.UNCLEAR)


def _plain(total: _Sum) -> Tokens:
    """Messages do not tell reasoning from other output."""
    return replace(total.usage, reasoning_tokens=0).to_usage().tokens


def _continues(total: _Sum, earlier: _Sum, calls: list[Call]) -> bool:
    step, requests = (
        _plain(total) - _plain(earlier),
        (total.requests.count or 0) - (earlier.requests.count or 0),
    )
    output = sum(call.tokens.output for call in calls)
    return min(astuple(step)) >= 0 and (step.output >= output if output else requests >= len(calls))


def _read(log: Log) -> Iterator[Call]:
    """A sum changes earlier calls, so a session is always read whole."""
    session = _Session(log)
    for _ in log.records(_Event, session.read):
        pass
    return iter(session.calls)


def _recognises(sample: Sample) -> bool:
    return sample.has("type", "data", "timestamp") and sample.get("type") in _KINDS


FORMAT = Format(
    name=COPILOT,
    title="Copilot CLI sessions",
    recognises=_recognises,
    read=_read,
    usual_places=lambda: [
        root / "session-state" for root in folders_in("COPILOT_HOME") or [Path.home() / ".copilot"]
    ],
    file_name="events.jsonl",
)
