"""Find the ledger and open it."""

import os
from pathlib import Path

from cachebill.core.errors import LedgerError
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.private_files import data_folder, key_in
from cachebill.ledger.sqlite.store import SqliteStore


def ledger_location(location: str | os.PathLike[str] | None = None) -> str:
    """A URL or an absolute path, which stays right when the environment or the working folder changes."""
    place = os.fspath(location or os.environ.get("CACHEBILL_LEDGER") or data_folder() / "ledger.sqlite")
    return place if "://" in place else str(Path(place).expanduser().absolute())


def open_ledger(location: str | os.PathLike[str] | None = None, patience: float = 15) -> Ledger:
    """`patience` is how many seconds to wait for a lock or a server."""
    place = ledger_location(location)
    scheme, is_url, _ = place.partition("://")
    if not is_url:
        return Ledger(SqliteStore(Path(place), patience), key_in(Path(f"{place}.key")))
    if scheme.lower() in ("clickhouse", "clickhouses"):
        from cachebill.ledger.clickhouse.spool import SpoolingLedger

        return SpoolingLedger(place, patience)
    raise LedgerError(f"CACHEBILL_LEDGER must be a file path or a clickhouse:// URL, not a {scheme}:// one")
