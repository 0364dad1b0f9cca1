"""Take metered calls to the ledger through the spool, so that none depends on the ledger being there."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cachebill.core.call import Call
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.open import ledger_name, open_ledger
from cachebill.ledger.spool import Batch, Spool
from cachebill.live.runtime.faults import Guard
from cachebill.live.runtime.sigterm import defers_sigterm
from cachebill.live.runtime.write_queue import WriteQueue

_LEDGER_TIMEOUT = 1
_INTERVAL = 0.5  # the calls are safe in the spool meanwhile, and every command empties that first
_OWN_SECONDS = 5  # how long a batch is left to the process that wrote it
_log = logging.getLogger("cachebill")


@defers_sigterm
class Delivery:
    def __init__(self, location: str, catalog: str, use_key: Callable[[bytes], None]) -> None:
        """`use_key` gets the ledger's key whenever the ledger is opened."""
        self._location, self._catalog, self._use_key = location, catalog, use_key
        self._is_server = "://" in location
        self._spool: Spool | None = None
        with Guard("ledger"):  # a malformed address
            self._spool = Spool(ledger_name(location))
        # The queue holds one placeholder for each call that this process has in the spool.
        self.queue: WriteQueue[None] = WriteQueue("ledger", self._drain, sys.maxsize, self._close, _INTERVAL)
        # Until the ledger has confirmed the key, another process may store a batch after its correction.
        self.is_provisional = True
        self._began = time.time()
        self._lock = threading.RLock()
        self._ledger: Ledger | None = None
        self._file_id: int | None = None

    def put(self, calls: list[Call]) -> None:
        batch = Batch(calls, self._catalog, self.is_provisional)
        if not (self._spool and self._spool.put(*batch)):
            self._add(*batch)  # a host without a writable disk can still reach a server
        for _ in calls:
            self.queue.add(None)

    def report_waiting(self) -> None:
        if self._spool and (waiting := len(self.queue)):
            _log.warning("cachebill: %d call(s) wait in %s for the next process", waiting, self._spool.folder)

    def _drain(self, _: list[None]) -> None:
        with self._lock:
            self._open()  # before draining, since an unexpected key spools the calls again
        if self._spool:
            self._spool.drain(self._add, others_before=max(self._began, time.time() - _OWN_SECONDS))

    def _add(self, calls: list[Call], catalog: str, is_provisional: bool) -> None:
        with self.ledger() as ledger:
            ledger.add(calls, catalog, is_provisional)

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        """The process's one connection, for background threads. Do not hold the meter's lock."""
        with self._lock:
            try:
                yield self._open()
            except Exception:
                self._close()  # a damaged file may be replaced before the next try
                raise

    def _open(self) -> Ledger:
        if self._current_file_id() != self._file_id:  # SQLite would go on writing to a deleted file
            self._close()
        if not self._ledger:
            self._ledger = open_ledger(self._location, _LEDGER_TIMEOUT)
            self._file_id = self._current_file_id()
            self._use_key(self._ledger.key)
        return self._ledger

    def _current_file_id(self) -> int | None:
        with suppress(OSError):
            return Path(self._location).stat().st_ino
        return None

    def _close(self) -> None:
        with Guard("ledger"), self._lock:
            ledger, self._ledger = self._ledger, None
            if ledger:
                ledger.close()

    def before_fork(self) -> None:
        """SQLite loses writes if a connection crosses a fork. A server, which may hang, is not waited for."""
        if not self._is_server:
            self._lock.acquire()
            self._close()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._lock, self._ledger = threading.RLock(), None
        elif not self._is_server:
            self._lock.release()
