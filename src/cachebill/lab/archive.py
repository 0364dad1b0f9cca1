"""An exchange log that is complete on disk after every call."""

import os
from pathlib import Path

from cachebill.core.call import Exchange
from cachebill.ledger.private_files import create_private
from cachebill.sources.formats.exchange_log import to_line


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        create_private(path)
        with path.open("rb+") as file:
            # A line that an interruption tore must not swallow the next one.
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
                file.write(b"" if file.read(1) == b"\n" else b"\n")

    def add(self, exchange: Exchange) -> None:
        with self.path.open("ab") as file:
            file.write(to_line(exchange))
