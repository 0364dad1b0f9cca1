"""What is left of a hard limit, and the part of it that a call holds while it is in flight."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from math import inf
from typing import NamedTuple

from cachebill.core.alert import rounded_usd
from cachebill.core.errors import BudgetExceeded
from cachebill.core.money import Money
from cachebill.live.runtime.process import open_answers
from cachebill.live.runtime.sigterm import defers_sigterm

_WAIT_SECONDS = 60  # for any of the calls in flight to end
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1

# Re-entrant, since the garbage collector can end a stream at any point.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


class Scope(NamedTuple):
    """The calls in the ledger that count towards a limit."""

    key: str
    value: str
    since: float


@dataclass(eq=False)
class Allowance:
    name: str
    limit: Money
    scope: Scope | None = None  # None while only this process spends from it
    is_block: bool = False  # of `cachebill.budget`, which holds even without the ledger
    outside: Money = 0  # spent or reserved before it had a scope, so the ledger cannot find it
    spent: Money = 0  # at least, by all processes
    surprise: Money = 0  # the most by which a call has passed its estimate
    used_at: float = 0
    # The rest concerns this process alone.
    free: Money = 0  # the limit, less what the ledger has and what other processes hold
    lease: Money = 0  # what other processes leave to this one
    lease_ends: float = 0
    unstored: Money = 0  # of calls that have ended, and that `free` may not know of
    reserved: Money = 0
    open: set["Reservation"] = field(default_factory=set)
    waiting: set["Reservation"] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Hold nothing, as a new process does."""
        self.free, self.lease, self.unstored, self.reserved = self.limit - self.outside, 0, 0, 0
        self.spent, self.open, self.waiting = self.outside, set(), set()

    @property
    def held(self) -> Money:
        return self.unstored + self.reserved

    def has_room(self, ceiling: Money, by_ledger: bool) -> bool:
        """A call may start while the calls before it cannot use the limit up, so only one can pass it."""
        if by_ledger:
            is_leased = self.held + ceiling <= self.lease and time.monotonic() < self.lease_ends
            return is_leased and self.held < self.free
        return self.spent + self.reserved < self.limit

    def refusal(self, in_flight: bool) -> BudgetExceeded:
        rest = ", and calls in flight may cost the rest" if in_flight else ""
        return BudgetExceeded(
            f"cachebill did not send this call: {self.name} is {rounded_usd(self.limit, digits=3)}, "
            f"of which {rounded_usd(self.spent, digits=3)} is spent{rest}"
        )


@defers_sigterm
@dataclass(eq=False)
class Reservation:
    """One call's claim on all of its limits."""

    allowances: list[Allowance]
    estimate: Money  # the most that it should cost
    least: Money  # counted if its cost stays unknown
    has_ledger: Callable[[], bool]
    ask_ledger: Callable[[], None]
    received_at: str = ""  # the address of the proxy, as its client wrote it

    def __post_init__(self) -> None:
        self.ceiling = self.estimate + max(one.surprise for one in self.allowances)
        self.unscoped = [one for one in self.allowances if not one.scope]
        self._thread = threading.get_ident()
        self._task: object = None
        self._is_open = False
        self.answer: object = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        """A request that was never sent, or was redirected, has no answer to wait for."""
        if self.answer not in open_answers:
            self.settle(0)
        self.answer = None

    @property
    def is_spent(self) -> bool:
        return any(one.spent >= one.limit for one in self.allowances)

    def wait(self) -> None:
        """Return once the call may be sent, or raise `BudgetExceeded`."""
        try:
            for pause in self._pauses():
                time.sleep(pause)
        finally:
            self._stop_waiting()

    async def wait_async(self) -> None:
        with suppress(RuntimeError):
            self._task = asyncio.current_task()
        try:
            for pause in self._pauses():
                if self._task:
                    await asyncio.sleep(pause)
                else:  # under Trio, which httpx reaches through anyio
                    await import_module("anyio").sleep(pause)
        finally:
            self._stop_waiting()

    def _pauses(self) -> Iterator[float]:
        """Calls in flight mostly cost far less than they hold, so a call first waits for them."""
        began, spent, deadline = time.monotonic(), None, inf
        while full := self._try():
            now = time.monotonic()
            if spent is None:
                self.ask_ledger()
            if spent != (spent := (full, full.spent)):
                deadline = now + _WAIT_SECONDS
            if now > deadline:
                raise full.refusal(in_flight=True)
            yield min(_LONGEST_PAUSE, _SHORTEST_PAUSE + (now - began) / 10)

    def _try(self) -> Allowance | None:
        """Reserve, or else return an allowance that has no room yet."""
        has_ledger = self.has_ledger()
        with lock:
            binding = [one for one in self.allowances if has_ledger or one.is_block]
            full = [
                one
                for one in binding
                if not one.has_room(self.ceiling, has_ledger and one not in self.unscoped)
            ]
            for one in binding:
                if one.spent >= one.limit:
                    raise one.refusal(in_flight=False)
            for one in full:
                if (
                    one.spent + sum(other.ceiling for other in [*one.open] if self._blocks(other))
                    >= one.limit
                ):
                    raise one.refusal(in_flight=True)
            for one in self.allowances:
                one.used_at = time.monotonic()
                (one.waiting if full else one.open).add(self)
            if full:
                return full[0]
            self._is_open = True
            self._move(reserved=self.ceiling, spent=0)
            return None

    def _blocks(self, other: "Reservation") -> bool:
        """Whether the other call cannot end while this one waits, as a stream that the caller has open."""
        return other._thread == self._thread and self._task in (None, other._task)

    def _stop_waiting(self) -> None:
        with lock:
            for one in self.allowances:
                one.waiting.discard(self)

    def settle(self, cost: Money | None) -> None:
        """Only the first time counts."""
        with lock:
            if not self._is_open:
                return
            self._is_open, cost = False, self.least if cost is None else cost
            self._move(reserved=-self.ceiling, spent=cost)
            for one in self.allowances:
                one.open.discard(self)
                one.surprise = max(one.surprise, cost - self.estimate)
        if any(one.lease > one.free for one in self.allowances):  # other processes may be waiting
            self.ask_ledger()

    def _move(self, reserved: Money, spent: Money) -> None:
        for one in self.allowances:
            one.reserved += reserved
            one.spent += spent
            if one in self.unscoped:
                one.outside += reserved + spent
            else:
                one.unstored += spent
