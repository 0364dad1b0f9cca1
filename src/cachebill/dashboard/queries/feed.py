"""Traffic that is kept up to date while it is being looked at."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from cachebill.app.applied_changes import history_stamp
from cachebill.app.traffic import FileTraffic, open_traffic
from cachebill.catalog.reloading import catalog_files, reload_catalog
from cachebill.core.errors import CachebillError
from cachebill.core.query import Selection, Traffic
from cachebill.ingest.pickup import Warn, sync
from cachebill.ingest.repricing import PricedLedger, repriced
from cachebill.ledger.open import open_ledger
from cachebill.sources.io.files import can_be_reread, find_files
from cachebill.sources.io.problems import Problems

# Checking for new calls takes at most about a tenth of the time.
_PAUSE_FACTOR = 10


class Feed:
    def __init__(self, paths: Sequence[str], read: Callable[[Warn], Traffic]) -> None:
        """`read` opens the paths, or the ledger, for the first time."""
        self._paths = paths if all(map(can_be_reread, paths)) else ()
        self._due = 0.0
        self._stamps, self._catalog = self._file_stamps(), catalog_files()
        self.warnings: list[str] = []  # on what could not be read
        self.traffic = read(self.warnings.append)
        # One connection answers one query at a time, so replays have their own.
        self.for_replays = self._reopened()
        self.version = self._version()  # changes whenever the calls, their prices or the applied changes do
        self.problem = ""  # why the last refresh failed

    @property
    def has_old_prices(self) -> bool:
        return catalog_files() != self._catalog

    def refresh(self) -> None:
        """Read new calls and prices, from one thread at a time. If that fails, the old calls stay."""
        began = time.monotonic()
        try:
            if (catalog := catalog_files()) != self._catalog:
                reload_catalog()
                self._reprice()
                self._catalog = catalog
            elif began < self._due:
                return
            elif isinstance(self.traffic, PricedLedger):
                sync(self.traffic.ledger, warn=self._note)
            elif self._file_stamps() != self._stamps:
                self._read_files()
            self.problem = ""
            self.version = self._version()
        except (CachebillError, OSError) as error:
            self.problem = str(error)
        self._due = began + _PAUSE_FACTOR * (time.monotonic() - began)

    def for_download(self) -> AbstractContextManager[Traffic]:
        traffic = self._reopened()
        return nullcontext(traffic) if traffic is self.traffic else closing(traffic)

    def _reopened(self) -> Traffic:
        return PricedLedger(open_ledger()) if isinstance(self.traffic, PricedLedger) else self.traffic

    def _reprice(self) -> None:
        if isinstance(self.traffic, PricedLedger) and isinstance(self.for_replays, PricedLedger):
            sync(self.traffic.ledger, warn=self._note)
            self.traffic = PricedLedger(self.traffic.ledger)
            self.for_replays = PricedLedger(self.for_replays.ledger)
        elif self._paths:
            self._read_files()
        else:  # standard input cannot be read again
            calls = self.traffic.calls(Selection())
            self.traffic = self.for_replays = FileTraffic(list(map(repriced, calls)))

    def _read_files(self) -> None:
        stamps = self._file_stamps()
        warnings: list[str] = []
        self.traffic = self.for_replays = open_traffic(self._paths, warn=warnings.append)
        self._stamps, self.warnings = stamps, warnings

    def _note(self, warning: str) -> None:
        """A ledger reads each line once, so what it skipped stays missing."""
        if warning not in self.warnings:
            self.warnings = [*self.warnings, warning]

    def _file_stamps(self) -> list[tuple[str, int, int]]:
        files = find_files(self._paths, Problems())
        return [(name, size, Path(name).stat().st_mtime_ns) for name, size in files.items()]

    def _version(self) -> str:
        calls = (
            self.traffic.totals(Selection(), ()) if isinstance(self.traffic, PricedLedger) else self._stamps
        )
        return xxh3_64_hexdigest(ascii((calls, self._catalog, history_stamp())).encode())
