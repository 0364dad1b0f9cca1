"""One daily cap on keep-warm pings for all processes of a ledger."""

import os
import time
from collections import deque

from cachebill.app.editing.editor import Ping
from cachebill.core.call import Call
from cachebill.core.money import Money
from cachebill.ledger.ledger import Ledger

_SPENT, _MISSED = "keep-warm spent:", "keep-warm missed:"
_DAY = 86_400
_PAUSE_AFTER_MISS = 3600
_ANSWER_SECONDS = 10  # after which a ping no longer holds up the others
_AT_ONCE = 16


class PingCap:
    """A ping reserves what a miss would cost. Its answer replaces that by what it did cost."""

    def __init__(self, cap: Money) -> None:
        self._cap = cap
        self._name = os.urandom(8).hex()
        self._day, self._spent = 0, 0  # by this process, with its reservations
        self._underway: dict[Ping, tuple[int, float]] = {}  # the day, and the monotonic time
        self._answers: deque[tuple[Ping, Call]] = deque()
        self._has_hit = False

    @property
    def room(self) -> int:
        """How many pings may leave now. Until one has hit, they go singly, so that few can miss."""
        oldest = time.monotonic() - _ANSWER_SECONDS
        waiting = sum(sent > oldest for _, sent in self._underway.values())
        return max((_AT_ONCE if self._has_hit else 1) - waiting, 0)

    def reserve(self, ledger: Ledger, ping: Ping) -> bool:
        """The note is written before the others are read, so two processes cannot take the same money."""
        now = time.time()
        if now < float(ledger.notes(_MISSED).get(ping.model, 0)):
            return False
        if (day := int(now // _DAY)) != self._day:
            self._day, self._spent = day, 0
            old = (name for name in ledger.notes(_SPENT) if int(name.partition(":")[0]) < day - 1)
            ledger.write_notes({_SPENT + name: "" for name in old})
        self._note(ledger, ping.worst)
        if sum(map(int, ledger.notes(f"{_SPENT}{day}:").values())) > self._cap:
            self._note(ledger, -ping.worst)
            return False
        self._underway[ping] = day, time.monotonic()
        return True

    def answered(self, ping: Ping, call: Call) -> None:
        """From any thread."""
        self._answers.append((ping, call))

    def settle(self, ledger: Ledger) -> None:
        """A ping that got no answer, or no counts, keeps its reservation."""
        while self._answers:
            ping, call = self._answers.popleft()
            day, _ = self._underway.pop(ping, (0, 0))
            self._has_hit = ping.is_hit(call)
            if not self._has_hit:
                ledger.write_notes({_MISSED + ping.model: repr(time.time() + _PAUSE_AFTER_MISS)})
            if day == self._day and call.cost is not None:
                self._note(ledger, call.cost - ping.worst)
        oldest = time.monotonic() - _PAUSE_AFTER_MISS
        self._underway = {ping: sent for ping, sent in self._underway.items() if sent[1] > oldest}

    def _note(self, ledger: Ledger, change: Money) -> None:
        ledger.write_notes({f"{_SPENT}{self._day}:{self._name}": str(self._spent + change)})
        self._spent += change
