"""Open the ledger up to date: at today's prices, and with what is new in coding agents' logs."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from platform import node
from typing import NamedTuple

from msgspec import DecodeError, json
from xxhash import xxh3_64, xxh3_64_hexdigest

from cachebill.core.cache_status import CacheStatus
from cachebill.core.errors import InputError, LedgerError
from cachebill.core.prompt import PromptTree
from cachebill.core.query import Selection
from cachebill.ingest.repricing import PricedLedger, store_prices
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.open import is_shared, open_ledger
from cachebill.ledger.spool import Spool
from cachebill.sources.format import Format, logs_in, usual_places
from cachebill.sources.io.batches import Progress
from cachebill.sources.io.log import Checkpoint
from cachebill.sources.io.problems import Problems
from cachebill.sources.io.stamps import stamp_of
from cachebill.sources.read import read_calls

Warn = Callable[[str], None]
_PICK_UP = "CACHEBILL_PICK_UP"
_STAMP, _CHECKPOINT = "log:", "checkpoint:"  # separate notes, so that listing the files loads no checkpoint
_READERS = 2  # raise it when readers take more from a log, so that known logs are read once more
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_log = logging.getLogger("cachebill")


class _Change(NamedTuple):
    """A file that is new or has changed. One that is gone has only a name."""

    name: str  # of its notes; hashes, since a path can be private
    path: str = ""
    stamp: str = ""
    size: int = 0
    inode: int = 0
    is_known: bool = False


def open_synced(
    progress: Progress | None = None, warn: Warn = _log.warning, diagnosed: bool = True
) -> PricedLedger:
    """A ledger that cannot be written just now is still read, with a warning."""
    ledger = open_ledger()
    try:
        sync(ledger, progress, warn, diagnosed)
    except LedgerError as error:
        warn(f"the newest calls and prices may be missing: {error}")
    return PricedLedger(ledger, warn, diagnosed)


def sync(
    ledger: Ledger, progress: Progress | None = None, warn: Warn = _log.warning, diagnosed: bool = True
) -> None:
    """Without `diagnosed`, only counts and costs are brought up to date, and causes may lag behind."""
    Spool(ledger.name).drain(ledger.add)
    store_prices(ledger)
    problems = Problems()
    changes = [
        change
        for place, format in _places_to_pick_up(ledger, warn).items()
        for change in _changes(ledger, place, format, problems)
    ]
    if changes:
        problems.extend(_pick_up(ledger, changes, progress))
    if (first := next(ledger.waiting(1), None)) and (diagnosed or _has_uncounted(ledger, first.started)):
        from cachebill.ingest.storing import catch_up

        catch_up(ledger)
    problems.unrecognised.clear()  # agents keep all kinds of files there
    for warning in problems.warnings():
        warn(warning)


def _has_uncounted(ledger: Ledger, since: float | None) -> bool:
    """The diagnosis estimates the cache reads of such calls, so it changes their cost."""
    uncounted = Selection(since).narrowed("cache_status", [CacheStatus.NO_USAGE.value])
    return any(total.tokens.prompt for total in ledger.totals(uncounted, ()).values())


def _pick_up(ledger: Ledger, changes: list[_Change], progress: Progress | None) -> Problems:
    from cachebill.ingest.storing import store

    starts = {change.path: start for change in changes if (start := _checkpoint(ledger, change))}
    paths = [change.path for change in changes if change.path]
    reading = read_calls(paths, PromptTree(ledger.key), progress, starts)
    horizon = ledger.pruned_before() or 0
    store(ledger, [call for call in reading.calls if (call.started or horizon) >= horizon])
    # The notes are written last. After an interruption the same lines are read again, which changes nothing.
    notes = {}
    for change in changes:
        notes[_STAMP + change.name], notes[_CHECKPOINT + change.name] = change.stamp, ""
        if end := reading.checkpoints.get(change.path):
            with suppress(OSError):
                notes[_CHECKPOINT + change.name] = json.encode(
                    (change.size, _digest(change, end), end)
                ).decode()
    ledger.write_notes(notes)
    return reading.problems


def _checkpoint(ledger: Ledger, change: _Change) -> Checkpoint | None:
    """The saved checkpoint, if the file has only grown since."""
    if change.is_known and (note := ledger.notes(_CHECKPOINT + change.name).get("")):
        with suppress(OSError, DecodeError):
            size, digest, start = json.decode(note, type=tuple[int, str, Checkpoint])
            has_grown = change.size > size or not start.offset  # a database can change at the same size
            return start if has_grown and digest == _digest(change, start) else None
    return None


def _digest(change: _Change, checkpoint: Checkpoint) -> str:
    """Hash the inode and samples of the part that was read. Hashing all of it would take too long."""
    end, digest = checkpoint.offset, xxh3_64(str(change.inode).encode())
    with Path(change.path).open("rb", buffering=0) as file:
        for start in (*range(0, end, max(end // _SAMPLES, _SAMPLE_BYTES)), max(end - _SAMPLE_BYTES, 0)):
            file.seek(start)
            digest.update(file.read(min(_SAMPLE_BYTES, end - start)))
    return digest.hexdigest()


def _places_to_pick_up(ledger: Ledger, warn: Warn) -> dict[Path, Format]:
    """Agents' logs name private projects, so they reach a shared ledger only when the user asks."""
    choice = os.environ.get(_PICK_UP, "")
    if choice not in ("", "always", "never"):
        raise InputError(f"{_PICK_UP} must be always or never, not {choice!r}")
    places = {} if choice == "never" else usual_places()
    if places and not choice and is_shared(ledger):
        warn(
            f"others can read {ledger.name}, so your coding agents' logs are left out. "
            f"Add them with `cachebill import --agents`, or set {_PICK_UP} to always or never"
        )
        return {}
    return places


def _changes(ledger: Ledger, place: Path, format: Format, problems: Problems) -> Iterator[_Change]:
    """Stamps are taken before reading, so what is written meanwhile shows as a change next time."""
    prefix = f"{_name(f'{node()}:{place}')}:"
    known = ledger.notes(_STAMP + prefix)
    for path in logs_in(place, format, problems):
        with suppress(FileNotFoundError):
            status, name = os.stat(path), _name(path)  # noqa: PTH116 (a `Path` costs more than the call)
            stamp = f"{stamp_of(path, status)} {_READERS}"
            if (old := known.pop(name, None)) != stamp:
                is_known = str(old).endswith(f" {_READERS}")
                yield _Change(prefix + name, path, stamp, status.st_size, status.st_ino, is_known)
    yield from (_Change(prefix + vanished) for vanished in known)


def _name(path: str) -> str:
    return xxh3_64_hexdigest(os.fsencode(path))
