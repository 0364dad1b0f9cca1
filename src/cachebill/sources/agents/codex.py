"""Codex rollouts. They repeat usage events, and a fork begins with a replay of its parent's."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

from msgspec import Raw, Struct, convert
from msgspec.structs import astuple, replace
from xxhash import xxh3_64_hexdigest

from cachebill.core.agents import agent_tags
from cachebill.core.call import Call
from cachebill.core.content import Item, Part
from cachebill.core.fingerprint import Fingerprinter
from cachebill.core.miss import Cause, Trigger
from cachebill.core.usage import Usage
from cachebill.sources.agents.items import item_of, trigger_of
from cachebill.sources.agents.rate_limits import codex_limits
from cachebill.sources.counts import Counts, load_provider
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import folders_in, project_of, read_time, start_of_call
from cachebill.wire.answer import Count, tier_named

_LINE_TYPES = ("session_meta", "turn_context", "event_msg", "response_item", "token_usage_record")
# A replay is written in one go. No model answers within this many seconds of it.
_BURST = 1.0
_PARTS = {"user": Part.USER, "assistant": Part.ASSISTANT, "developer": Part.INSTRUCTIONS}
_BYTES_PER_TOKEN = 4
_REMEMBERED = 32  # response ids; a repeat follows its original closely


class CodexUsage(Struct, frozen=True, gc=False):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    reasoning_output_tokens: Count = 0

    def to_usage(self) -> Usage:
        sent, made, read, written, reasoning = astuple(self)
        return Counts(sent, made, read, written, reasoning=reasoning).to_usage()

    def since(self, earlier: "CodexUsage") -> "CodexUsage":
        """The step from an earlier running sum. If a count fell, the sum was reset and is itself the step."""
        steps = [(now or 0) - (then or 0) for now, then in zip(astuple(self), astuple(earlier), strict=True)]
        return self if min(steps) < 0 else CodexUsage(*steps)


class _Info(Struct, gc=False):
    last_token_usage: CodexUsage | None = None
    total_token_usage: CodexUsage | None = None


class _Settings(Struct, gc=False):
    """A snapshot of all settings, so a missing tier means the standard one."""

    model: str | None = None
    model_provider_id: str | None = None
    service_tier: str | None = None


class _Payload(Struct, gc=False):
    """The fields of all line types. Those of type `object` mean other things in other events."""

    type: str | None = None
    role: object = None
    id: object = None
    cwd: object = None
    source: object = None
    git: object = None
    rate_limits: Raw = Raw()
    forked_from_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    model_provider: str | None = None
    model: str | None = None
    effort: str | None = None
    service_tier: str | None = None
    thread_settings: _Settings | None = None
    info: _Info | None = None
    thread_id: str | None = None
    response_id: str | None = None
    compaction_response_id: object = None
    usage: object = None
    name: object = None
    namespace: object = None
    call_id: object = None
    content: Raw = Raw()
    arguments: Raw = Raw()
    input: Raw = Raw()
    output: Raw = Raw()
    tools: Raw = Raw()
    message: Raw = Raw()
    replacement_history: Raw = Raw()

    def item(self, fingerprinter: Fingerprinter) -> Item | None:
        """Of a `response_item`."""
        kind = self.type or ""
        if kind.endswith("_output"):
            return item_of(fingerprinter, Part.TOOL_RESULT, self.output or self.tools, None, self.call_id)
        if kind.endswith("_call"):
            name = self.name or kind.removesuffix("_call")
            if str(self.namespace).startswith("mcp__"):
                name = f"{str(self.namespace).rstrip('_')}__{str(name).lstrip('_')}"
            return item_of(fingerprinter, Part.TOOL_CALL, self.arguments or self.input, name, self.call_id)
        if kind == "reasoning":
            return Item(Part.REASONING, 0)
        part = _PARTS.get(str(self.role))
        return item_of(fingerprinter, part, self.content) if part else None


class _Line(Struct, gc=False):
    type: str | None = None
    timestamp: datetime | float | None = None
    ordinal: int | None = None
    payload: _Payload | None = None


class Rollout(Struct, gc=False):
    """What the reader remembers between lines. A checkpoint saves it."""

    session: str
    header_id: object = None
    own_ordinal: int | None = None  # of the first line that is not the parent's
    provider: str = "openai"
    project: str = ""
    branch: str = ""
    limits: str = ""  # a hash of the latest ones
    model: str = ""
    effort: str = ""
    thread_tier: str | None = None
    turn_tier: str | None = None
    opened: float | None = None
    replay_until: float = 0.0
    sum: CodexUsage = CodexUsage()
    responses: list[str] = []  # the latest ids
    seen: dict[str, int] = {}  # how often each kind of line has had the same counts
    hint: Cause | None = None
    asked: datetime | float | None = None  # the latest input to the model
    answering: datetime | float | None = None  # the input that the current call answers
    added: list[Item] = []  # since the previous call's prompt
    asked_items: int | None = None  # how many of them came before the current call's answer
    recorded: Call | None = None  # the latest with a response id, which may turn out to have been a summary

    def read(self, log: Log, line: _Line) -> Call | None:
        if (payload := line.payload) is None:
            return None
        if line.type == "response_item":
            self._take(log, line, payload)
        elif payload.type == "token_count" and payload.info:
            return self._call(line, self._step(payload.info), "")
        elif line.type == "token_usage_record":
            return self._response(line, payload)
        elif line.type == "turn_context":
            self.model, self.effort = payload.model or "", payload.effort or ""
            self.turn_tier = payload.service_tier
            self.project = self.project or project_of(str(payload.cwd or ""))
        elif payload.type == "thread_settings_applied" and (settings := payload.thread_settings):
            self.thread_tier, self.turn_tier = settings.service_tier, None
            self.provider = settings.model_provider_id or self.provider
            # A turn keeps the model that it began with, and the next one names its own.
            self.model = self.model or settings.model or ""
        elif line.type == "compacted":
            self.asked, self.answering = line.timestamp, None  # or the next call would seem to precede it
            return self._compacted(log, payload)
        elif line.type == "session_meta":
            self._open(payload, read_time(line.timestamp) or 0)
        return None

    def _compacted(self, log: Log, payload: _Payload) -> Call | None:
        """A summary in plain text was asked for without tools. Its call is stated again to say so."""
        self.hint, self.asked_items = Cause.COMPACTED, None
        if not log.fingerprinter:
            return None
        size = len(payload.replacement_history or payload.message)
        self.added = [Item(Part.SUMMARY, size)]
        if not (call := self.recorded) or call.response_id != payload.compaction_response_id:
            return None
        if 0 < (written := _BYTES_PER_TOKEN * call.tokens.output) < size:  # the rest is sent again with it
            self.added = [Item(Part.SUMMARY, written), Item(Part.USER, size - written)]
        return call if len(payload.message) > len('""') else None

    def _take(self, log: Log, line: _Line, payload: _Payload) -> None:
        if payload.role == "user" or (payload.type or "").endswith("_output"):
            self.asked = line.timestamp
        elif payload.role != "developer":
            self.answering = self.answering or self.asked
            if self.asked_items is None and payload.type != "ghost_snapshot":
                self.asked_items = len(self.added)
        if log.fingerprinter and (item := payload.item(log.fingerprinter)):
            self.added.append(item)

    def _open(self, header: _Payload, written: float) -> None:
        if header.id == self.header_id:
            return
        if self.opened is not None and written < self.opened + _BURST:
            if not self.seen:
                self.replay_until = written + _BURST
            return  # the parent's header, which is part of the replay
        is_subagent = isinstance(header.source, dict)
        # Where rollouts were joined into one file, later ones are searched only for a subagent's replay.
        if is_subagent or self.opened is None:
            self.replay_until = written + _BURST if header.forked_from_id else 0
        self.header_id, self.session, self.opened = header.id, str(header.id), written
        self.branch = str(header.git.get("branch") or "") if isinstance(header.git, dict) else ""
        self.own_ordinal = header.subagent_history_start_ordinal
        self.provider = header.model_provider or "openai"
        self.project, self.thread_tier = project_of(str(header.cwd or "")), None

    def _step(self, info: _Info) -> CodexUsage | None:
        """The usage of the event's call, or None for a repeated event, whose running sum is unchanged."""
        if info.total_token_usage is None:
            return info.last_token_usage
        before, self.sum = self.sum, info.total_token_usage
        return None if self.sum == before else info.last_token_usage or self.sum.since(before)

    def _response(self, line: _Line, record: _Payload) -> Call | None:
        if record.response_id in self.responses or record.thread_id not in (None, self.session):
            return None
        if record.response_id:
            self.responses = [*self.responses[-_REMEMBERED:], record.response_id]
        return self._call(line, convert(record.usage, CodexUsage | None), record.response_id or "")

    def _is_replayed(self, line: _Line, written: float | None) -> bool:
        if (own := self.own_ordinal) is not None and line.ordinal is not None:
            return line.ordinal < own
        if written is None or written >= self.replay_until:
            return False
        self.replay_until = max(self.replay_until, written + _BURST)
        return True

    def _call(self, line: _Line, counts: CodexUsage | None, response_id: str) -> Call | None:
        if counts is None or not (counts.input_tokens or counts.output_tokens):
            return None
        written, asked, hint = read_time(line.timestamp), read_time(self.answering), self.hint
        if self._is_replayed(line, written):
            self._end_call()
            return None
        # The id is made from the counts, so a call's event and its `token_usage_record` share it.
        name = (self.session, counts.input_tokens, counts.cached_input_tokens, counts.output_tokens)
        key = xxh3_64_hexdigest(repr((name, line.type)).encode())
        times = self.seen[key] = self.seen.get(key, 0) + 1
        call_id = xxh3_64_hexdigest(repr((name, times)).encode())
        # What stands between the two belongs to the next call.
        is_restated = not response_id and call_id == (self.recorded and self.recorded.id)
        added = () if is_restated else self._end_call()
        model, usage = self.model, counts.to_usage()
        tier = tier_named(self.turn_tier or self.thread_tier)
        usage.tier = "priority" if tier == "fast" else tier  # Codex's own word for it
        provider = load_provider(self.provider, model)
        call = Call(
            call_id, start_of_call(asked, written), provider, model, usage, hint=None if is_restated else hint
        )
        call.added = added or None
        call.trigger = trigger_of(call)
        call.session = call.thread = self.session
        call.labels = agent_tags("codex", self.branch)
        if (
            line.payload
            and (text := line.payload.rate_limits)
            and (mark := xxh3_64_hexdigest(text)) != self.limits
        ):
            call.limits, self.limits = codex_limits(text, written), mark
        call.response_id, call.effort, call.project = response_id, self.effort, self.project
        if response_id:
            self.recorded = replace(call, added=None, trigger=Trigger.SUMMARY)
        return call

    def _end_call(self) -> tuple[Item, ...]:
        """Return what its prompt added."""
        added = tuple(self.added[: self.asked_items])
        self.added = self.added[len(added) :]
        self.answering = self.hint = self.asked_items = None
        return added


def _read(log: Log) -> Iterator[Call]:
    rollout = log.state(Rollout(Path(log.name).name.partition(".")[0]))
    return log.records(_Line, partial(rollout.read, log), keeps_raw=False)


def _recognises(sample: Sample) -> bool:
    return sample.has("type", "payload") and sample.get("type") in _LINE_TYPES


def _usual_places() -> list[Path]:
    roots = folders_in("CODEX_HOME") or [Path.home() / ".codex"]
    return [root / folder for root in roots for folder in ("sessions", "archived_sessions")]


FORMAT = Format(
    name="codex",
    title="Codex rollouts",
    recognises=_recognises,
    read=_read,
    can_be_cut=True,
    usual_places=_usual_places,
)
