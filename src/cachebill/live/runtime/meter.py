"""The one pipeline for live calls: read, price, diagnose, store."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from cachebill.billing.price import price, rates_for
from cachebill.cache.diagnose.diagnoser import Diagnoser
from cachebill.catalog.cache_rules import load_rule_rows
from cachebill.catalog.efforts import load_effort_rows
from cachebill.catalog.prices import catalog_version
from cachebill.core.call import Call, Exchange
from cachebill.core.errors import LedgerError
from cachebill.core.identity import LIVE, exchange_record, is_from_gateway_cache, with_request_mark
from cachebill.core.prompt import PromptTree
from cachebill.ingest.steps import ingest_live
from cachebill.ledger.open import local_key
from cachebill.live.runtime.delivery import Delivery
from cachebill.live.runtime.faults import Guard
from cachebill.live.runtime.sigterm import defers_sigterm
from cachebill.live.runtime.write_queue import WriteQueue
from cachebill.wire.accounts import account_in_region
from cachebill.wire.exchange import read_call
from cachebill.wire.prompts import split_prompt

_TEXT_BUDGET = 8 * 2**20
_MOST_MEMO_ENTRIES = 50_000
_MOST_WAITING_BYTES = 128 * 2**20
_BYTES_BESIDE_BODIES = 4096
_MOST_UNSTORED_CALLS = 50_000
_MOST_HELD_BYTES = 32 * 2**20
_MOST_HELD_CREDENTIALS = 1000
_INTERVAL = 0.02  # seconds; short, because `kill -9` loses the calls in the two in-memory queues


class Job(NamedTuple):
    exchange: Exchange
    then: Callable[[Call], None]  # runs before the call is stored

    @property
    def size(self) -> int:
        bodies = (self.exchange.request, self.exchange.response, self.exchange.stream)
        return _BYTES_BESIDE_BODIES + sum(len(body) for body in bodies if body)


@defers_sigterm
class Meter:
    """One for each ledger in a process. No method raises, and none waits for the ledger."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.tree = PromptTree(os.urandom(32), _TEXT_BUDGET)
        self.lock = threading.RLock()  # guards the tree and everything that uses it
        self.inbox = WriteQueue("metering", self._measure_all, _MOST_WAITING_BYTES, interval=_INTERVAL)
        self.delivery = Delivery(location, catalog_version(), self._use_key)
        self.outbox = WriteQueue("spool", self.delivery.put, _MOST_UNSTORED_CALLS, interval=_INTERVAL)
        self._diagnoser = Diagnoser()
        self.key: bytes | None = None
        with suppress(LedgerError):  # opening the ledger will report it
            self.key = local_key(location)
            self.tree.clear(self.key)
        # Until the ledger has confirmed the key, this is kept in memory to make the fingerprints again.
        self._held: list[tuple[Exchange, Call]] = []
        self._room_to_hold = _MOST_HELD_BYTES
        self._credentials: dict[str, str] = {}
        with Guard("pricing"):  # load the catalog now, or the first calls would wait for it in memory
            rates_for("openai", "gpt-5", None)
            load_rule_rows()
            load_effort_rows()

    @property
    def busy_here(self) -> bool:
        """Whether this thread is already metering, as when the garbage collector ends a stream meanwhile."""
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def account_of(self, credential: str) -> str:
        """The credential's fingerprint, which identifies the account."""
        hold = self._room_to_hold > 0 and len(self._credentials) < _MOST_HELD_CREDENTIALS
        account = self.tree.fingerprinter.name(credential)
        if hold:
            self._credentials[account] = credential
        return account

    def submit(self, job: Job) -> None:
        """Queue the job to be measured in the background."""
        self.outbox.start()  # from Python 3.12 on, an exit handler cannot start a thread
        self.delivery.queue.start()
        # If busy threads starve the background thread, they measure their own calls, so none is dropped.
        if self.inbox.weight > _MOST_WAITING_BYTES // 4 and not self.busy_here:
            self.measure(job)
        else:
            self.inbox.add(job, job.size)

    def measure(self, job: Job) -> Call | None:
        """Measure the job now. Return None if it was not a model call or could not be read."""
        # The lock delays forks: a child would wait forever for a module that was half imported.
        with Guard("metering"), self.lock:
            if is_from_gateway_cache(job.exchange) or (call := _read(job.exchange)) is None:
                return None
            call.source = LIVE
            call.record = with_request_mark(exchange_record(job.exchange), job.exchange, call.response_id)
            with Guard("pricing"):
                price(call)
            with Guard("diagnosis"):
                if self._room_to_hold > 0:
                    self._room_to_hold -= job.size
                    self._held.append((job.exchange, call))
                self._fingerprint(job.exchange, call)
                ingest_live(call, self._diagnoser)
            with Guard("metering"):
                job.then(call)
            self.outbox.add(call)
            self.delivery.queue.start()
            return call
        return None

    def _measure_all(self, jobs: list[Job]) -> None:
        hurry_at = time.monotonic() + _INTERVAL
        for job in jobs:
            self.measure(job)
            if time.monotonic() < hurry_at:
                time.sleep(0)  # let the application's threads go first, unless they keep ours waiting

    def _fingerprint(self, exchange: Exchange, call: Call) -> None:
        if len(self.tree.parsed) > _MOST_MEMO_ENTRIES:
            self.tree.clear()
        if credential := self._credentials.get(exchange.account):
            call.account = account_in_region(
                replace(exchange, account=self.tree.fingerprinter.name(credential))
            )
        if call.status < 400:
            call.prompt = split_prompt(exchange, self.tree)

    def _use_key(self, key: bytes) -> None:
        """Calls that were metered under another key are stored again, so that they compare with the rest."""
        with self.lock:
            held, self._held, self._room_to_hold = self._held, [], 0
            if key == self.key:
                self._credentials, self.delivery.is_provisional = {}, False
                return
            self.key, self._diagnoser = key, Diagnoser()
            self.tree.clear(key)
            for exchange, call in held:
                with Guard("diagnosis"):
                    self._fingerprint(exchange, call)
                    ingest_live(call, self._diagnoser)
            self.delivery.is_provisional = False
            for _, call in held:
                self.outbox.add(call)
        self.outbox.flush(time.monotonic() + 1)  # so that the ledger gets both versions together

    def before_fork(self) -> None:
        self.delivery.before_fork()
        self.lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._held = []
        self.lock.release()
        self.delivery.after_fork(in_child)


def _read(exchange: Exchange) -> Call | None:
    with Guard("reading an answer"):
        return read_call(exchange)
    # An answer that makes no sense was still paid for: count the call, with unknown usage.
    return read_call(replace(exchange, response=None, stream=None, response_headers=None))
