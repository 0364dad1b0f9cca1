"""Decide when to ping an idle cache entry: only while the expected saving exceeds the cost."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from cachebill.core.money import USD, Money

T = TypeVar("T")

DAILY_CAP: Money = 5 * USD
# A ping leaves at this share of the lifetime, so that it arrives in time.
_PUNCTUAL = 0.9
_MOST_PINGS = 48
_MOST_BYTES = 64 * 2**20
_DAY = 86_400


@dataclass(slots=True)
class Idle(Generic[T]):
    """An entry that may be worth keeping."""

    payload: T
    kind: Hashable  # entries of one kind are taken to come back alike
    since: float
    seconds: int
    cost: Money  # of one ping
    worst: Money  # of one that misses
    gain: Money  # of a hit instead of a rewrite
    step: int = 0  # how many ping times have passed
    pings: int = 0
    size: int = 0  # bytes that the payload keeps in memory

    def stop(self) -> None:
        """No more pings. Its return is still counted."""
        self.pings = -1

    @property
    def next_time(self) -> float:
        return self.since + (self.step + 1) * _PUNCTUAL * self.seconds

    @property
    def most_pings(self) -> int:
        """Past this many, even a sure return would not pay."""
        return min(self.gain // max(self.cost, 1), _MOST_PINGS)

    @property
    def alive_until(self) -> float:
        return self.since + (self.pings * _PUNCTUAL + 1) * self.seconds


class KeepWarm(Generic[T]):
    """Learns from past pauses how likely an idle entry is to be wanted again."""

    def __init__(self, daily_cap: Money = DAILY_CAP) -> None:
        self._daily_cap = daily_cap
        self._day, self._spent = 0.0, 0
        self._idle: dict[Hashable, tuple[int, Idle[T]]] = {}  # each with its ticket in the queue
        self._queue: list[tuple[float, int, Hashable]] = []
        self._bytes = 0
        self._tickets = count()
        self._waited: dict[Hashable, Counter[int]] = defaultdict(Counter)
        self._returned: dict[Hashable, Counter[int]] = defaultdict(Counter)

    def used(self, key: Hashable, now: float) -> None:
        """A real call wants this entry. News of another worker's call may be older than our own."""
        if key in self._idle and self._idle[key][1].since <= now:
            idle = self._forget(key)
            if idle.step and now > idle.since + idle.seconds:
                self._returned[idle.kind][idle.step] += 1

    def watch(self, key: Hashable, idle: Idle[T]) -> None:
        """Where memory runs short, the entries watched longest are given up."""
        if key in self._idle:
            self._forget(key)
        self._idle[key] = (ticket := next(self._tickets)), idle
        self._bytes += idle.size
        heappush(self._queue, (idle.next_time, ticket, key))
        while self._bytes > _MOST_BYTES:
            self._forget(next(iter(self._idle)))
        if len(self._queue) > 2 * len(self._idle) + 64:
            self._queue = [(one.next_time, ticket, key) for key, (ticket, one) in self._idle.items()]
            heapify(self._queue)

    def _forget(self, key: Hashable) -> Idle[T]:
        _, idle = self._idle.pop(key)
        self._bytes -= idle.size
        return idle

    def due(self, now: float, punctual: bool = True) -> Iterator[tuple[float, Idle[T]]]:
        """The pings due by `now`, each with its time. Unless `punctual`, they are sent only now."""
        while self._queue and self._queue[0][0] <= now:
            time, ticket, key = heappop(self._queue)
            if key not in self._idle or self._idle[key][0] != ticket:
                continue
            idle = self._forget(key)
            still_warm = idle.pings == idle.step and (punctual or now < idle.alive_until)
            idle.step += 1
            pings = still_warm and self._pays(idle) and self._afford(idle, time)
            self._waited[idle.kind][idle.step] += 1
            if idle.step <= idle.most_pings:
                self.watch(key, idle)
            if pings:
                idle.pings += 1
                yield time, idle

    def _pays(self, idle: Idle[T]) -> bool:
        """Whether some run of pings from now on has a positive expected value."""
        waited, returned = self._waited[idle.kind], self._returned[idle.kind]
        value, still_idle = 0.0, 1.0
        for step in range(idle.step, idle.most_pings + 1):
            # Before any evidence, a return is taken to grow less likely with each ping.
            chance = (returned[step] + 0.5 / step) / (waited[step] + 2)
            value += still_idle * (chance * idle.gain - idle.cost)
            still_idle *= 1 - min(chance, 1)
            if value > 0:
                return True
        return False

    def _afford(self, idle: Idle[T], time: float) -> bool:
        if time // _DAY != self._day:
            self._day, self._spent = time // _DAY, 0
        if self._spent + idle.worst > self._daily_cap:
            return False
        self._spent += idle.cost
        return True
