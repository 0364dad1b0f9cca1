"""Look for alerts in the background after new calls. Log each one once, and post it to the webhook."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from functools import cache

from cachebill.app.auditing.alerts import find_alerts
from cachebill.app.auditing.webhook import notify
from cachebill.app.selection import make_selection
from cachebill.core.query import Group, Selection, Total
from cachebill.live.runtime.faults import Guard
from cachebill.live.runtime.meter import Meter
from cachebill.live.runtime.process import at_exit
from cachebill.views.text import printable

_PAUSE, _LONGEST_PAUSE = 2, 300
_RETRY_SECONDS = 30
_EXIT_TIMEOUT = 3
_log = logging.getLogger("cachebill")


@cache
def shared_alert_watch(meter: Meter) -> "AlertWatch":
    return AlertWatch(meter)


class AlertWatch:
    """It holds the ledger for one query at a time, so that storing calls and forking never wait long."""

    def __init__(self, meter: Meter) -> None:
        self._delivery = meter.delivery
        self._threads: dict[int, tuple[threading.Thread, threading.Event]] = {}  # by process id
        self._told: set[str] = set()
        at_exit.append(self._stop)

    def start(self, at_once: bool = False) -> None:
        if (pid := os.getpid()) not in self._threads:
            stop = threading.Event()
            thread = threading.Thread(
                target=self._run, args=(stop, at_once), name="cachebill alerts", daemon=True
            )
            if self._threads.setdefault(pid, (thread, stop))[0] is thread:
                thread.start()

    def _stop(self) -> None:
        """The last calls get their check, so that a short job alerts too."""
        if running := self._threads.pop(os.getpid(), None):
            thread, stop = running
            stop.set()
            if thread.is_alive():
                thread.join(_EXIT_TIMEOUT)

    def _run(self, stop: threading.Event, at_once: bool) -> None:
        checked, pause, is_last = (-1, 0.0, False) if at_once else (0, _PAUSE, False)
        while not is_last:
            is_last = stop.wait(pause)
            if checked != (stored := self._delivery.queue.done):
                began, pause = time.monotonic(), _RETRY_SECONDS
                with Guard("alerts"):
                    if self._check():
                        # A large ledger is searched less often.
                        checked = stored
                        pause = max(_PAUSE, min(_LONGEST_PAUSE, 100 * (time.monotonic() - began)))

    def _check(self) -> bool:
        alerts = find_alerts(self, make_selection())
        for alert in alerts:
            if alert.until is None and self._told.isdisjoint(alert.keys):
                self._told.add(alert.key)
                _log.warning("cachebill: alert: %s", printable(str(alert)))
        return notify(alerts, opened=self._delivery.ledger)

    def totals(self, selection: Selection, by: Sequence[str]) -> dict[Group, Total]:
        with self._delivery.ledger() as ledger:
            return ledger.totals(selection, by)
