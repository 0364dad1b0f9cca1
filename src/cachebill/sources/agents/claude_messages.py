"""What Claude Code's transcripts and its printed output share: messages, grouped into calls."""

import re
from datetime import datetime

from msgspec import Raw, Struct, field

from cachebill.core.call import Call
from cachebill.core.content import Item, Part
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.miss import Cause
from cachebill.sources.agents.claude_events import Events
from cachebill.sources.agents.claude_items import message_items
from cachebill.sources.io.log import Log
from cachebill.sources.io.values import read_time, start_of_call
from cachebill.sources.running_totals import load_maker
from cachebill.wire.dialects.anthropic.usage import AnthropicUsage, Diagnostics

NOTICE = "<synthetic>"  # the "model" of local notices and API errors
COMPACTIONS = ("compact_boundary", "microcompact_boundary")
# A short id without a number, such as `relay` or `msg_0`, cannot be unique.
# Nor can one like Ollama's, which draws a number below 1,000.
_SHORT_ID, _NOT_UNIQUE = 16, re.compile(r"[^1-9]+|chatcmpl-\d+")


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: AnthropicUsage | None = None
    stop_reason: str | None = None
    diagnostics: Diagnostics | None = None
    content: Raw = Raw()


class Thread(Struct, gc=False):
    """One conversation. A call has one line per content block, early ones with partial output."""

    name: str = ""
    asked: datetime | float | None = None  # when the last user line was written
    is_asked: bool = False  # whether there was one since the latest call began
    effort: str = ""
    hint: Cause | None = None
    call: Call | None = None  # the latest, which further lines may complete
    written: float | None = None  # the time of its first line
    first_counts: AnthropicUsage | None = None  # of that line
    counts: AnthropicUsage | None = None  # of its best line so far
    fullness: int = -1  # of that line
    stop_reason: str | None = None  # of that line
    shared_id: str | None = None  # an id that a relay gives to every answer
    short_ids: dict[str, int] = {}  # with their input tokens, to notice a relay whose counter starts again
    added: list[Item] | None = None  # since the latest call began
    events: Events = field(default_factory=Events)

    def continues(self, message: Message, counts: AnthropicUsage) -> bool:
        """Whether the line belongs to the latest call. If not, but the id is the same, a relay reuses it."""
        if self.call is None or self.counts is None or self.call.response_id != message.id:
            return False
        if not self.is_asked and (self.stop_reason is None or counts == self.counts):
            return True  # the usual case, decided quickly
        before, now, is_final = _input(self.counts), _input(counts), self.stop_reason is not None
        if before == now or not any(before) or not any(now):
            # The results of tools can stand between the lines of one answer.
            is_next = self.is_asked and is_final and self.stop_reason != "tool_use"
        else:
            # Some proxies begin with a guess at the input, and correct it in the final line.
            may_correct = message.stop_reason is not None and not self._is_shared(self.call.id)
            is_next = is_final or (self.is_asked and not may_correct)
        if is_next:
            self.shared_id = message.id
        return not is_next

    def begin(self, call_id: str, message: Message, written: float | None) -> Call:
        model = message.model or ""
        started = start_of_call(read_time(self.asked), written)
        call = self.call = Call(call_id, started, load_maker(model), model, None)
        call.response_id, call.effort, call.hint = message.id or "", self.effort, self.hint
        call.added, self.added = None if self.added is None else tuple(self.added), None
        self.asked, self.is_asked, self.hint, self.fullness, self.written = None, False, None, -1, written
        return call

    def note(self, log: Log, part: Part, message: Message) -> None:
        """The message will be in the next call's prompt."""
        if log.fingerprinter and message.content:
            self.add(message_items(log.fingerprinter, part, message.content))
            if part is Part.USER:
                self.events.note_message(log, message.content)

    def add(self, items: list[Item]) -> None:
        if self.added is None:
            self.added = items
        else:
            self.added += items

    def take(self, message: Message, counts: AnthropicUsage) -> None:
        """Keep the counts of the line with the most output. On a tie, prefer a final line."""
        fullness = 2 * (counts.output_tokens or 0) + (message.stop_reason is not None)
        if self.fullness < 0:
            self.first_counts = counts
        if fullness > self.fullness:
            self.fullness, self.counts, self.stop_reason = fullness, counts, message.stop_reason
        if message.diagnostics is not None and self.call and self.call.hint is not Cause.COMPACTED:
            self.call.hint = message.diagnostics.to_cause() or self.call.hint

    def finish(self) -> Call | None:
        if (call := self.call) is None or self.counts is None:
            return None
        usage = call.usage = self.counts.to_usage()
        usage.lower_bound = self.stop_reason is None
        sent = 0 < len(call.response_id) <= _SHORT_ID and self.stop_reason and usage.tokens.prompt
        if sent and self.short_ids.setdefault(call.response_id, sent) != sent:
            self.shared_id = call.response_id
        if self._is_shared(call.response_id):
            if not (usage.tokens.prompt or usage.tokens.output):
                return None  # a placeholder, or a copy without counts that cannot be matched to its call
            # A copy has the same time and counts. Those of the first line do not change as the log grows.
            counts = self.first_counts if self.written and self.first_counts else self.counts
            call.record = f"{call.id}@{self.written or call.session}:{counts.tokens().prompt}"
        # A resumed session begins with a copy of the old one, so naming it by its first call joins the two.
        call.thread = self.name = self.name or (call.record or call.id).replace(SIDE_THREAD, "")
        return call

    def _is_shared(self, message_id: str) -> bool:
        may_be_fixed = len(message_id) <= _SHORT_ID or message_id.endswith("00000000")
        return message_id == self.shared_id or (may_be_fixed and bool(_NOT_UNIQUE.fullmatch(message_id)))


def _input(counts: AnthropicUsage) -> tuple[int | None, ...]:
    return counts.input_tokens, counts.cache_read_input_tokens, counts.cache_creation_input_tokens
