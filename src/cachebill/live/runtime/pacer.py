"""Repeat a background step that talks to the ledger, without letting it crowd out the application."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from cachebill.core.errors import LedgerError
from cachebill.live.runtime.faults import Guard

_LONGEST_PAUSE = 5
_IDLE_SHARE = 0.01  # an idle process waits this share of its idle time between steps
_CPU_SHARE = 0.1
_CPU_BURST = 2  # seconds


class Pacer:
    def __init__(self, name: str, step: Callable[[], None], interval: float) -> None:
        self._name, self._step, self._interval = name, step, interval
        self._nudges: SimpleQueue[threading.Event | None] = SimpleQueue()
        self._busy_at = time.monotonic()
        self.is_running = False

    def nudge(self, done: threading.Event | None = None) -> None:
        """Take a step soon."""
        self._busy_at = time.monotonic()
        if not self.is_running:
            self.is_running = True
            with suppress(RuntimeError):  # the interpreter is exiting
                threading.Thread(target=self._run, name=f"cachebill {self._name}", daemon=True).start()
        if done or self._nudges.empty():
            self._nudges.put(done)

    def wait(self, seconds: float) -> None:
        """Take a step now, and wait for it for at most this long."""
        self.nudge(done := threading.Event())
        done.wait(max(seconds, 0))

    def _run(self) -> None:
        retry_at = paid_at = 0.0  # the second: when the CPU time used so far will be within its share
        while True:
            done = None
            pause = max(self._interval, min((time.monotonic() - self._busy_at) * _IDLE_SHARE, _LONGEST_PAUSE))
            with suppress(Empty):
                done = self._nudges.get(timeout=pause)
            now, cpu = time.monotonic(), time.thread_time()
            if now >= retry_at and (done or now >= paid_at - _CPU_BURST / _CPU_SHARE):
                with Guard(self._name):
                    try:
                        self._step()
                    except LedgerError:  # storing the calls reports it
                        retry_at = time.monotonic() + _LONGEST_PAUSE
                paid_at = max(paid_at, now) + (time.thread_time() - cpu) / _CPU_SHARE
            if done:
                done.set()
