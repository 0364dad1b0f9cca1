"""The selected calls as conversations: a list to search, and the part of one that fits a picture."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

from xxhash import xxh3_64_hexdigest

from cachebill.app.traffic import FileTraffic
from cachebill.cache.diagnose.conversations import Conversation, Turn, find_conversations, loss_of
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.query import Selection, Traffic
from cachebill.dashboard.queries.sample import newest

MOST_CALLS, NEWEST_CALLS = 100_000, 10_000  # of a ledger with more than the first, the second are listed
_WINDOW_CALLS = 120
_PAGE_ROWS = 50
_LISTED_MISSES = 50


@dataclass(frozen=True)
class TimelineWindow:
    """The part of a conversation that fits one timeline chart."""

    conversation: Conversation
    chosen: Call
    turns: list[Turn]
    earlier: Call | None  # the calls just outside it
    later: Call | None
    misses: list[Turn]  # of the whole conversation

    def __contains__(self, key: str) -> bool:
        return any(call_key(turn.call) == key for turn in self.turns)

    @property
    def largest_misses(self) -> list[Turn]:
        """In their order."""
        largest = sorted(self.misses, key=lambda turn: loss_of(turn.call), reverse=True)[:_LISTED_MISSES]
        return sorted(largest, key=lambda turn: turn.number)

    def miss_before(self, turn: Turn) -> Call | None:
        return next((one.call for one in reversed(self.misses) if one.number < turn.number), None)

    def miss_after(self, turn: Turn) -> Call | None:
        return next((one.call for one in self.misses if one.number > turn.number), None)


@dataclass(frozen=True)
class ListPage:
    rows: list[Conversation]
    number: int  # from 1
    last: int
    found: int  # on all pages


class Conversations:
    def __init__(self, traffic: Traffic, selection: Selection, count: int) -> None:
        """`count` is the number of selected calls."""
        self._traffic, self._selection, self.left_out = traffic, selection, 0
        if count > MOST_CALLS and not isinstance(traffic, FileTraffic):
            self._selection, self.left_out = newest(traffic, selection, NEWEST_CALLS)

    @cached_property
    def calls(self) -> list[Call]:
        return list(self._traffic.calls(self._selection))

    @cached_property
    def all(self) -> list[Conversation]:
        return find_conversations(self.calls)

    @cached_property
    def _places(self) -> dict[str, tuple[Conversation, Call]]:
        return {call_key(call): (one, call) for one in self.all for call in one.calls}

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def page(self, search: str, number: int) -> ListPage:
        """Those that have every word of the search in an id, a project, a model, a tag or a cause."""
        words = search.casefold().split()
        found = [one for one in self.all if _has_all(one, words)] if words else self.all
        last = max(ceil(len(found) / _PAGE_ROWS), 1)
        number = min(max(number, 1), last)
        return ListPage(found[(number - 1) * _PAGE_ROWS : number * _PAGE_ROWS], number, last, len(found))

    def window(self, key: str) -> TimelineWindow:
        if key not in self:
            raise InputError("this call is not among those that the filters select")
        conversation, chosen = self._places[key]
        calls, turns = conversation.calls, conversation.turns()
        size = ceil(len(calls) / ceil(len(calls) / _WINDOW_CALLS))
        start = next(place for place, call in enumerate(calls) if call is chosen) // size * size
        end = start + size
        earlier, later = calls[start - 1] if start else None, calls[end] if end < len(calls) else None
        misses = [turn for turn in turns if turn.call.miss]
        return TimelineWindow(conversation, chosen, turns[start:end], earlier, later, misses)


def _has_all(conversation: Conversation, words: list[str]) -> bool:
    names = {
        name
        for call in conversation.calls
        for name in (
            call.id,
            call.thread,
            call.session,
            call.project,
            call.model,
            call.cause,
            *call.tags.values(),
        )
    }
    text = " ".join(filter(None, names)).casefold()
    return all(word in text for word in words)


def call_key(call: Call) -> str:
    """A key for links. The call's id will not do: ids repeat across files, and may be any text."""
    return "call-" + xxh3_64_hexdigest(
        ascii((call.id, call.started, call.record, call.file, call.line)).encode()
    )
