"""Share hard limits between processes: each leases a part of what is left, and spends it without asking."""

import os
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from math import inf

from msgspec import Struct, json

from cachebill.billing.budgets import same_for_spellings
from cachebill.core.errors import LedgerLocked
from cachebill.core.money import Money
from cachebill.core.query import Selection
from cachebill.ledger.leases import Lease
from cachebill.ledger.ledger import Ledger
from cachebill.live.runtime.allowance import Allowance, Scope, lock
from cachebill.live.runtime.faults import faults
from cachebill.live.runtime.meter import Meter
from cachebill.live.runtime.process import at_exit

_LEASE_SECONDS = 30
_IDLE_SECONDS = 30  # after which a limit's lease is given back
_AWAY_SECONDS = 3  # without an answer, after which calls go through
_FLUSH_SECONDS = 1
_NOT_ENFORCED = "budgets are not enforced"
_SPARE_PARTS = 20  # besides what its calls need, a process leases this fraction of what is free
_WAITING_PAUSE, _PAUSE, _LONGEST_PAUSE = 0.1, 1, 5


class _Note(Struct):
    leases: list[tuple[Scope, str]]  # amounts as text, since they pass 64 bits
    destinations: list[str]


@cache
def shared_keeper(meter: Meter) -> "BudgetKeeper":
    return BudgetKeeper(meter)


class BudgetKeeper:
    """A background thread that writes this process's leases, then reads the spend and the others' leases."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self.destinations: set[str] = set()
        self._reset()
        at_exit.append(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._allowances: dict[tuple[Scope | None, Money], Allowance] = {}
        self._lease = Lease("budgets", _LEASE_SECONDS)
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None
        self._away_from = inf

    def has_ledger(self) -> bool:
        return time.monotonic() < self._away_from

    def is_enforcing(self) -> bool:
        """For a call that is about to go. The thread may still be waiting, and then has nothing to report."""
        if not (has_ledger := self.has_ledger()) and self._away_from > -inf:
            faults.report(_NOT_ENFORCED, f"the ledger has been locked or silent for {_AWAY_SECONDS} s")
        return has_ledger

    def _note_answer(self) -> None:
        """A busy ledger is not away while it answers, however long all the steps take."""
        if self.has_ledger():
            self._away_from = time.monotonic() + _AWAY_SECONDS

    def ask(self) -> None:
        self._wake.set()

    def track(self, new: Allowance) -> Allowance:
        """This process's one allowance of that scope and limit."""
        with lock:
            allowance = self._allowances.setdefault((new.scope, new.limit), new)
            allowance.used_at = time.monotonic()
            if not self._thread:
                thread = threading.Thread(target=self._run, name="cachebill budgets", daemon=True)
                thread.start()
                self._thread = thread
            return allowance

    def _stop(self) -> None:
        """Give the leases back, so that the next process need not wait until they lapse."""
        with lock:
            thread = self._thread
            for one in self._allowances.values():
                one.used_at = -inf
        if thread and self.has_ledger():
            self.ask()
            thread.join(_AWAY_SECONDS)

    def _run(self) -> None:
        pause = _WAITING_PAUSE
        while True:
            # The jitter parts processes that keep asking for the same money at once.
            self._wake.wait(pause * random.SystemRandom().uniform(0.5, 1.5))
            self._wake.clear()
            began = time.monotonic()
            self._away_from = min(self._away_from, began + _AWAY_SECONDS)
            try:
                self._exchange(began)
                self._away_from = inf
            except Exception as error:
                if not isinstance(error, LedgerLocked):
                    self._away_from = -inf
                if not self.has_ledger():
                    faults.report(_NOT_ENFORCED, error)
            with lock:
                if not self._allowances:
                    self._thread, self._away_from = None, inf
                    return
                is_awaited = any(one.waiting for one in self._allowances.values())
            took = time.monotonic() - began
            pause = max(_WAITING_PAUSE, took) if is_awaited else min(_LONGEST_PAUSE, max(_PAUSE, 20 * took))

    def _exchange(self, began: float) -> None:
        if stored := self._store_calls():
            self._note_answer()
        with lock:
            self._drop_idle(stored)
            wanted = {one: _wanted(one) for one in self._allowances.values()}
            for one, amount in wanted.items():
                one.lease = min(one.lease, amount)
            addresses = {call.received_at for one in wanted for call in (*one.open, *one.waiting)}
        # Two limits on one scope hold the same calls.
        leases = {one.scope: amount for one, amount in sorted(wanted.items(), key=lambda pair: pair[1])}
        note = _Note(
            [(scope, str(amount)) for scope, amount in leases.items() if scope and amount],
            [*self.destinations],
        )
        with self._meter.delivery.ledger() as ledger:
            self._lease.write(ledger, json.encode(note).decode() if note.leases else "")
            self._note_answer()
            # Leases before spend: a call is stored before its lease is lowered, so none is missed.
            others = self._held_by_others(ledger, addresses)
            self._note_answer()
            spent = {}
            for scope, cost in _spent(ledger, [scope for scope in leases if scope]):
                spent[scope] = cost
                self._note_answer()
        with lock:
            for one, amount in wanted.items():
                assert one.scope
                one.unstored -= stored.get(one, 0)
                one.free = one.limit - one.outside - spent[one.scope] - others[one.scope]
                one.spent = (
                    spent[one.scope]
                    + one.outside
                    - sum(call.ceiling for call in one.open if one in call.unscoped)
                )
                one.lease, one.lease_ends = amount, began + _LEASE_SECONDS / 2

    def _store_calls(self) -> dict[Allowance, Money]:
        """The part of each allowance's `unstored` that is now in the ledger."""
        with lock:
            ended = {one: one.unstored for one in self._allowances.values() if one.unstored}
        deadline, queues = time.monotonic() + _FLUSH_SECONDS, (self._meter.outbox, self._meter.delivery.queue)
        return ended if ended and all(queue.flush(deadline) for queue in queues) else {}

    def _drop_idle(self, stored: dict[Allowance, Money]) -> None:
        for name, one in list(self._allowances.items()):
            is_settled = not (one.open or one.waiting) and one.unstored == stored.get(one, 0)
            if is_settled and one.used_at < time.monotonic() - _IDLE_SECONDS:
                self._allowances.pop(name).reset()

    def _held_by_others(self, ledger: Ledger, addresses: set[str]) -> Counter[Scope]:
        held: Counter[Scope] = Counter()
        for text in self._lease.others(ledger):
            note = json.decode(text, type=_Note)
            # A metered client that sends through this proxy holds money for the very calls that wait here.
            for scope, amount in note.leases if addresses.isdisjoint(note.destinations) else ():
                held[scope] += int(amount)
        return held


def _wanted(one: Allowance) -> Money:
    if one.held >= one.free:
        return one.held
    return one.held + sum(call.ceiling for call in one.waiting) + (one.free - one.held) // _SPARE_PARTS


def _spent(ledger: Ledger, scopes: list[Scope]) -> Iterator[tuple[Scope, Money]]:
    """One query for each key and period."""
    values = defaultdict(list)
    for key, value, since in scopes:
        values[key, since].append(value)
    for (key, since), own in values.items():
        if key == "model":  # a call counts for the model that was asked for, too
            totals = ledger.totals(Selection(since), [key, "requested_model"])
        else:
            totals = ledger.totals(Selection(since).narrowed(key, own if key else []), [key] if key else [])
        costs: Counter[str] = Counter()
        for group, total in totals.items():
            for value in {same_for_spellings(key, name) for name in group if name} or {""}:
                costs[value] += total.cost
        yield from ((Scope(key, value, since), costs[value]) for value in own)
