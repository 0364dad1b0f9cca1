"""Metered calls wait in private local files until their ledger has them.

A batch is one file. It appears whole, by a rename, and is deleted only after the ledger has stored it.
The ledger stores a call once however often it is added, so any number of processes fill and drain
the spool without a lock.
"""

import logging
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, json
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from cachebill.core.call import Call
from cachebill.core.errors import LedgerError
from cachebill.core.query import Selection
from cachebill.ledger.entry import facts_of
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.private_files import data_folder, is_private, server_file
from cachebill.ledger.prompts import Outline, PromptLoader, PromptWriter
from cachebill.ledger.sqlite.store import SqliteStore

Add = Callable[[list[Call], str, bool], object]

_BYTES_PER_STEP = 2**20
_ABANDONED_SECONDS = 60  # a draft this old was left by a writer that has died
_OLD_SPOOL_TIMEOUT = 1
_SYSTEM_TEMPORARY = ("/tmp", "/var/tmp")
_REMEMBERED_BATCHES = 64
_REMEMBERED_PARTS = 20_000
_log = logging.getLogger("cachebill")


class Batch(NamedTuple):
    """The arguments of `Ledger.add`."""

    calls: list[Call]
    catalog: str
    is_provisional: bool = False


class _StoredBatch(Struct):
    catalog: str
    calls: list[Call]
    outlines: list[Outline | None]
    parts: dict[int, str]
    is_provisional: bool = False


def encode_batch(batch: Batch, known: dict[int, str] | None = None) -> bytes:
    """Prompts become outlines, which hold no text. `known` caches parts for the next batch."""
    known = {} if known is None else known
    prompts = PromptWriter()
    outlines = [prompts.outline(call.prompt) if call.prompt else None for call in batch.calls]
    parts = {key: known.get(key) or known.setdefault(key, prompts.encode(key)) for key in prompts.parts}
    calls = [replace(call, prompt=None) for call in batch.calls]
    return json.encode(_StoredBatch(batch.catalog, calls, outlines, parts, batch.is_provisional))


def decode_batch(data: bytes) -> Batch:
    batch = json.decode(data, type=_StoredBatch)
    loader = PromptLoader(lambda ids: [(key, batch.parts[key]) for key in ids])
    pairs = zip(batch.calls, loader.load(batch.outlines), strict=True)
    return Batch(
        [replace(call, prompt=prompt) for call, prompt in pairs], batch.catalog, batch.is_provisional
    )


class Spool:
    def __init__(self, ledger_name: str) -> None:
        is_server = "://" in ledger_name
        self._label = xxh3_64_hexdigest(
            os.fsencode(ledger_name if is_server else Path(ledger_name).resolve())
        )
        self._old_spool = server_file(ledger_name, ".spool") if is_server else None
        self.folder = data_folder() / "spool"  # where the last batch went
        self._folders = [self.folder]
        self._own: dict[str, Batch] = {}  # our latest batches, which need no decoding
        self._parts: dict[int, str] = {}
        # The default ledger is in the data folder, so a full or read-only disk stops both.
        name = f"cachebill-spool-{os.getuid() if hasattr(os, 'getuid') else ''}"
        with suppress(OSError):
            self._folders.append(Path(tempfile.gettempdir(), name))
        # A process whose TMPDIR was unset or full has used one of the system's folders.
        self._drained = {*self._folders, *(Path(folder, name) for folder in _SYSTEM_TEMPORARY)}

    def put(self, calls: list[Call], catalog: str, is_provisional: bool = False) -> bool:
        """False if no folder can be written."""
        name = f"{self._label}-{time.time_ns()}-{os.getpid()}-{os.urandom(4).hex()}"
        if len(self._parts) > _REMEMBERED_PARTS:
            self._parts = {}
        if len(self._own) >= _REMEMBERED_BATCHES:
            self._own = {}
        storable = [replace(facts_of(call), prompt=call.prompt) for call in calls]
        self._own[name] = batch = Batch(storable, catalog, is_provisional)
        data = encode_batch(batch, self._parts)
        for folder in self._folders:
            with suppress(OSError):
                if not os.path.lexists(folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if self._is_safe(folder):
                    _write_whole(folder / f"{name}.calls", data)
                    self.folder = folder
                    return True
        return False

    def drain(self, add: Add, others_before: float = float("inf")) -> None:
        """Give the batches to a ledger's `add`, except those that other processes wrote from this time on."""
        try:
            step: dict[Path, bytes] = {}
            size = 0
            for path in self._waiting(others_before):
                with suppress(FileNotFoundError):  # another process was faster
                    step[path] = path.read_bytes()
                    size += len(step[path])
                if size >= _BYTES_PER_STEP:
                    self._store(add, step)
                    step, size = {}, 0
            self._store(add, step)
            if self._old_spool and self._old_spool.exists():  # 0.1 spooled to a SQLite ledger
                with Ledger(SqliteStore(self._old_spool, _OLD_SPOOL_TIMEOUT), b"") as old:
                    add(list(old.calls(Selection())), "spooled", False)
                self._old_spool.unlink(missing_ok=True)
        except OSError as error:
            raise LedgerError(f"the spool cannot be emptied: {error}") from error

    def _store(self, add: Add, files: dict[Path, bytes]) -> None:
        try:
            alike: dict[tuple[str, bool], list[Call]] = defaultdict(list)
            for path, data in files.items():
                batch = self._own.pop(path.stem, None) or decode_batch(data)
                alike[batch.catalog, batch.is_provisional] += batch.calls
            for kind, calls in alike.items():
                add(calls, *kind)
        except (LedgerError, OSError):
            raise
        except Exception:  # one bad file must not hold up the others
            for path, data in files.items():
                if len(files) > 1:
                    self._store(add, {path: data})
                else:
                    _set_aside(path)
        else:
            for path in files:
                path.unlink(missing_ok=True)

    def _waiting(self, others_before: float) -> list[Path]:
        """Oldest first, since the later of two records of a call wins."""
        found = []
        for folder in filter(self._is_safe, self._drained):
            for path in folder.glob(f"{self._label}-*-*-*"):
                _, nanoseconds, writer, _ = path.name.split("-", 3)
                written = int(nanoseconds) / 1e9
                if path.suffix == ".draft":
                    if written < time.time() - _ABANDONED_SECONDS:
                        found.append(path)
                elif path.suffix == ".calls" and (written < others_before or int(writer) == os.getpid()):
                    found.append(path)
        return sorted(found, key=lambda path: path.name)

    def _is_safe(self, folder: Path) -> bool:
        """A spool in a temporary folder must be private, since any user could have created it."""
        return folder == self._folders[0] or is_private(folder, follow_symlinks=False)


def _write_whole(path: Path, data: bytes) -> None:
    draft = path.with_suffix(".draft")
    try:
        # Unbuffered, since busy threads of the application delay each system call.
        with open(draft, "xb", buffering=0, opener=partial(os.open, mode=0o600)) as file:
            if file.write(data) < len(data):
                raise OSError("the disk is full")
        draft.rename(path)
    except OSError:
        draft.unlink()
        raise


def _set_aside(path: Path) -> None:
    with suppress(FileNotFoundError):
        kept = path.rename(path.with_suffix(".damaged"))
        _log.warning("cachebill: a damaged batch of calls could not be stored, and is kept in %s", kept)
