"""What processes tell each other through the ledger for a short while, such as money they have reserved."""

import os
import time

from cachebill.ledger.ledger import Ledger

_FORGOTTEN_SECONDS = 3600  # after which a dead holder's note is removed


class Lease:
    """One holder's value under a topic. It lapses unless it is renewed. A forked child needs its own.

    Write first and read afterwards: of two holders, at least one then sees the other. That needs no
    transaction, so it also holds on ClickHouse.
    """

    def __init__(self, topic: str, seconds: float) -> None:
        self._prefix, self._seconds = f"lease:{topic}:", seconds
        self._holder = os.urandom(8).hex()
        self._value, self._renew_at = "", 0.0

    def write(self, ledger: Ledger, value: str) -> None:
        """An empty value gives the lease up. The same value is written again only to renew it."""
        now = time.time()
        if value != self._value or (value and now >= self._renew_at):
            self._value = "unknown"  # a write that fails may still arrive
            ledger.write_notes({self._prefix + self._holder: value and f"{now + self._seconds} {value}"})
            self._value, self._renew_at = value, now + self._seconds / 3

    def others(self, ledger: Ledger) -> list[str]:
        """The values of all other holders."""
        now, values, forgotten = time.time(), [], {}
        for holder, note in ledger.notes(self._prefix).items():
            until, _, value = note.partition(" ")
            if float(until) < now - _FORGOTTEN_SECONDS:
                forgotten[self._prefix + holder] = ""
            elif float(until) > now and holder != self._holder:
                values.append(value)
        ledger.write_notes(forgotten)
        return values
