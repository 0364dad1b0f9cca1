"""Keep calls in a local ledger while ClickHouse is away, and send them on when it is back."""

import logging
import os
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from threading import RLock

from cachebill.core.call import Call
from cachebill.core.errors import LedgerError
from cachebill.ledger.clickhouse.client import Client, Outage, parse_address
from cachebill.ledger.clickhouse.store import ClickHouseStore
from cachebill.ledger.ledger import Added, Ledger
from cachebill.ledger.private_files import KEY_BYTES, data_folder, key_in, write_draft
from cachebill.ledger.sqlite.store import SqliteStore

_KEY_VARIABLE = "CACHEBILL_LEDGER_KEY"
_RETRY_SECONDS = 1
_SPOOL_PATIENCE = 15
_log = logging.getLogger("cachebill")


class SpoolingLedger(Ledger):
    def __init__(self, url: str, patience: float) -> None:
        client = Client(parse_address(url), patience)
        label = blake2b(client.address.name.encode(), digest_size=8).hexdigest()
        self._spool_path = data_folder() / "clickhouse" / f"{label}.spool"
        self._spool: Ledger | None = None
        self._lock = RLock()
        self._retry_at = 0.0  # on the monotonic clock; zero while the server answers
        secret = os.environ.get(_KEY_VARIABLE, "")
        store = ClickHouseStore(client, keep_key=not secret)
        super().__init__(store, self._find_key(store, secret, self._spool_path.with_suffix(".key")))
        if not self._retry_at:
            self._try_to_catch_up()

    def _find_key(self, store: ClickHouseStore, secret: str, copy: Path) -> bytes:
        own = blake2b(os.fsencode(secret), digest_size=KEY_BYTES).digest() if secret else None
        try:
            key = bytes.fromhex(store.about.key)
        except Outage:
            self._retry_at = time.monotonic()
            return own or key_in(copy)
        if own:
            return own
        if not key:
            raise LedgerError(
                f"{store.name} does not hold its key. Set {_KEY_VARIABLE} as on the other hosts"
            )
        with suppress(OSError):  # the copy is only for starting during an outage
            write_draft(copy, key).replace(copy)
        return key

    def _add_page(self, calls: list[Call], catalog: str) -> Added:
        with self._lock:
            if time.monotonic() >= self._retry_at:
                try:
                    self._catch_up()
                    added = super()._add_page(calls, catalog)
                except Outage as error:
                    if not self._spool or not self._retry_at:
                        _log.warning("cachebill: %s. Calls wait in %s", error, self._spool_path)
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
                else:
                    self._retry_at = 0
                    return added
            return self._open_spool().add(calls)

    def _open_spool(self) -> Ledger:
        self._spool = self._spool or Ledger(SqliteStore(self._spool_path, _SPOOL_PATIENCE), self.key)
        return self._spool

    def _catch_up(self) -> None:
        """Any process of this host sends what waits, whoever left it. The next reader reprices it."""
        if self._spool_path.exists():
            send = super()._add_page
            self._open_spool().hand_over(lambda calls: send(calls, "spooled"))

    def _try_to_catch_up(self) -> None:
        with self._lock, suppress(Outage):
            self._catch_up()

    def close(self) -> None:
        try:
            self._try_to_catch_up()
        finally:
            if self._spool:
                self._spool.close()
