"""The one pipeline for live calls: read, price, diagnose, store."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cachebill.app.backlog import Backlog
from cachebill.app.faults import Guard
from cachebill.billing.price import price
from cachebill.cache.diagnosis import Diagnoser
from cachebill.catalog.prices import catalog_version
from cachebill.core.call import Call, Exchange
from cachebill.core.identity import LIVE, exchange_record
from cachebill.core.prompt import PromptTree
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.open import open_ledger
from cachebill.wire.exchange import read_call
from cachebill.wire.prompts import split_prompt

_TEXT_BUDGET = 8 * 2**20
_MOST_MEMO_ENTRIES = 50_000
_MOST_WAITING_BYTES = 128 * 2**20
_BYTES_BESIDE_BODIES = 4096
_MOST_UNSTORED_CALLS = 50_000
_LEDGER_PATIENCE = 1
_SERVER_INTERVAL = 0.5  # ClickHouse makes a part of every insert, so it gets fewer and larger ones


class Job(NamedTuple):
    exchange: Exchange
    then: Callable[[Call], None]  # runs before the call is stored

    @property
    def size(self) -> int:
        bodies = (self.exchange.request, self.exchange.response, self.exchange.stream)
        return _BYTES_BESIDE_BODIES + sum(len(body) for body in bodies if body)


class Meter:
    """One for each ledger in a process. No method raises, and none waits for the ledger."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.tree = PromptTree(text_budget=_TEXT_BUDGET)
        self.lock = threading.RLock()  # of the tree, and of all that is built on it
        self.inbox = Backlog("metering", self._measure_all, _MOST_WAITING_BYTES)
        interval = _SERVER_INTERVAL if "://" in location else None
        self.outbox = Backlog("ledger", self._store, _MOST_UNSTORED_CALLS, self._close, interval)
        self._diagnoser = Diagnoser()
        self._ledger: Ledger | None = None
        self._file_id: int | None = None
        self._ledger_lock = threading.RLock()
        self.key: bytes | None = None  # the ledger's, once it could be opened
        self._catalog = catalog_version()
        with Guard("ledger"):
            self._open()
        self._close()

    @property
    def busy_here(self) -> bool:
        """True where the garbage collector ends a stream in the middle of our own work."""
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def submit(self, job: Job) -> None:
        """Measure it soon, in the background."""
        # Many busy threads can starve ours. Then they do their own share, so that nothing is dropped.
        if self.inbox.weight > _MOST_WAITING_BYTES // 4 and not self.busy_here:
            self.measure(job)
        else:
            self.inbox.add(job, job.size)

    def measure(self, job: Job) -> Call | None:
        """Measure it now. None if it was no call to a model, or could not be read."""
        with Guard("metering"):
            if (call := _read(job.exchange)) is None:
                return None
            call.source, call.record = LIVE, exchange_record(job.exchange)
            with Guard("pricing"):
                price(call)
            with Guard("diagnosis"), self.lock:
                if len(self.tree.parsed) > _MOST_MEMO_ENTRIES:
                    self.tree.clear()
                if call.status < 400:
                    call.prompt = split_prompt(job.exchange, self.tree)
                self._diagnoser.observe(call)
            with Guard("metering"):
                job.then(call)
            self.outbox.add(call)
            return call
        return None

    def _measure_all(self, jobs: list[Job]) -> None:
        for job in jobs:
            self.measure(job)
            time.sleep(0)  # let the application's threads go first

    def _store(self, calls: list[Call]) -> None:
        with self._ledger_lock:
            if _file_id(self.location) != self._file_id:  # SQLite would go on writing to a deleted file
                self._close()
            (self._ledger or self._open()).add(calls, self._catalog)

    def _open(self) -> Ledger:
        ledger = self._ledger = open_ledger(self.location, _LEDGER_PATIENCE)
        self._file_id = _file_id(self.location)
        if ledger.key != self.key:
            self.key = ledger.key
            with self.lock:
                self.tree.clear(ledger.key)
        return ledger

    def _close(self) -> None:
        with Guard("ledger"), self._ledger_lock:
            ledger, self._ledger = self._ledger, None
            if ledger:
                ledger.close()

    def before_fork(self) -> None:
        """SQLite loses writes if a connection crosses a fork, so both sides open their own."""
        self._ledger_lock.acquire()
        self.lock.acquire()
        self._close()

    def after_fork(self) -> None:
        self.lock.release()
        self._ledger_lock.release()


def _file_id(location: str) -> int | None:
    with suppress(OSError):
        return Path(location).stat().st_ino
    return None


def _read(exchange: Exchange) -> Call | None:
    with Guard("reading an answer"):
        return read_call(exchange)
    # An answer that makes no sense was still paid for: count the call, with unknown usage.
    return read_call(replace(exchange, response=None, stream=None, response_headers=None))
