"""The sums of one run. Each of its processes keeps its own in a file, whether or not the ledger is there."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import MsgspecError, json

from cachebill.core.call import Call
from cachebill.core.query import Total
from cachebill.core.tally import total_of


class Tally:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pid = 0

    def count(self, call: Call) -> None:
        if self._pid != (pid := os.getpid()):  # a forked child starts from nothing
            self._pid, self._total, self._file = pid, Total(), self._folder / os.urandom(8).hex()
        self._total += total_of([call])
        # Written over in place, which is cheap and leaves no empty file. The run may be over by now.
        with suppress(OSError), os.fdopen(os.open(self._file, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(json.encode(self._total) + b"\n")


def total_in(folder: Path) -> Total:
    total = Total()
    for file in folder.glob("*"):
        with suppress(MsgspecError):
            total += json.decode(file.read_bytes().partition(b"\n")[0], type=Total)
    return total
