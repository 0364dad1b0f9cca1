"""Read calls, or raw exchanges, from files in any known format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from cachebill.core.call import Call, Exchange
from cachebill.core.identity import exchange_record, in_time_order, is_from_gateway_cache, with_request_mark
from cachebill.core.joining import distinct
from cachebill.core.prompt import PromptTree
from cachebill.sources.agents.claude_code import relatives, subagent_files
from cachebill.sources.format import Format, recognise
from cachebill.sources.io.batches import Progress, read_in_batches
from cachebill.sources.io.files import PathLike, Unpacker, can_be_reread, find_files
from cachebill.sources.io.log import Checkpoint, Log
from cachebill.sources.io.problems import Problems
from cachebill.sources.io.values import BAD_RECORD, is_plausible
from cachebill.sources.running_totals import RunningTotal, with_totals

T = TypeVar("T")

_OnRead = Callable[[int], None] | None
_LONGEST_WAIT_MS = 1e9


class Reading(Struct):
    """What was found in some files."""

    calls: list[Call] = []
    problems: Problems = field(default_factory=Problems)
    totals: list[RunningTotal] = []
    checkpoints: dict[str, Checkpoint] = {}  # by path

    def extend(self, other: "Reading") -> None:
        self.problems.extend(other.problems)
        self.totals += other.totals
        self.checkpoints |= other.checkpoints


def read_calls(
    paths: Iterable[PathLike],
    tree: PromptTree | None = None,
    progress: Progress | None = None,
    starts: dict[str, Checkpoint] | None = None,
) -> Reading:
    """Unpriced calls, each once, in time order. With a tree, requests are split into prompts.

    With `starts`, those files are read from their checkpoints, and the reading has new checkpoints.
    """
    batches, reading = digest_calls(paths, lambda calls: calls, list[Call], tree, progress, starts)
    reading.calls = in_time_order(distinct(with_totals(chain.from_iterable(batches), reading.totals)))
    return reading


def digest_calls(
    paths: Iterable[PathLike],
    digest: Callable[[list[Call]], T],
    shape: type[T],
    tree: PromptTree | None = None,
    progress: Progress | None = None,
    starts: dict[str, Checkpoint] | None = None,
) -> tuple[list[T], Reading]:
    """`digest` of the calls in each batch of files, copies included. It may run in another process."""
    reader = _Reader(digest, tuple[shape, Reading], tree, starts)  # type: ignore[valid-type]
    paths, reading = list(paths), Reading()
    files = find_files(paths, reading.problems)
    for path, start in (starts or {}).items():
        files[path] -= start.offset
    may_share = all(map(can_be_reread, paths))  # the files of a helper that fails are read again
    results = read_in_batches(files, reader.read, reader.shape, progress, may_share, reader.read_huge)
    for _, found in results:
        reading.extend(found)
    # A running total needs all calls of its session and of its parent, so those files are read whole.
    # So is a file whose checkpoint could not be used.
    folders = {Path(total.file).parent for total in reading.totals}
    tails = {path: start for path, start in (starts or {}).items() if path in reading.checkpoints}
    usable = {path: start for path, start in tails.items() if folders.isdisjoint(Path(path).parents)}
    if starts and usable != starts:
        return digest_calls(paths, digest, shape, tree, progress, usable)
    # A total must mean the same whichever of a session's files are named, or a ledger would double it.
    if reading.totals and (subagents := reader.read(subagent_files(reading.totals, files))):
        results.append(subagents)
        reading.problems.extend(subagents[1].problems)
    if reading.totals and (related := reader.read(relatives(reading.totals, files))):
        reading.totals += related[1].totals
    return [digested for digested, _ in results], reading


@dataclass
class _Reader(Generic[T]):
    digest: Callable[[list[Call]], T]
    shape: Any  # of a result
    tree: PromptTree | None
    starts: dict[str, Checkpoint] | None

    def read(
        self, files: Iterable[str], on_read: _OnRead = None, is_shared: bool = False
    ) -> tuple[T, Reading] | None:
        found = Reading()
        calls: list[Call] = []
        for path in files:
            for format, log in _logs(path, found.problems, on_read, (self.starts or {}).get(path)):
                if is_shared and format.has_requests and self.tree is not None:
                    return None  # all prompts share one tree, so another process cannot split them
                log.followed_as = format.name if self.starts is not None and log.is_plain else ""
                with _reported(log.name, found.problems):
                    calls.extend(_calls(format, log, self.tree, found.totals))
                if log.checkpoint:
                    found.checkpoints[path] = log.checkpoint
        return self.digest(calls), found

    def read_huge(self, path: str, size: int, on_read: Callable[[int], None]) -> list[tuple[T, Reading]]:
        from cachebill.sources.io.pieces import read_in_pieces

        if path not in (self.starts or ()):
            with suppress(OSError):  # reading it whole will report that
                return read_in_pieces(path, size, partial(self._read_piece, path), self.shape, on_read)
        return []

    def _read_piece(
        self, path: str, start: Checkpoint | None, end: int | None
    ) -> tuple[tuple[T, Reading], Checkpoint | None]:
        found, checkpoint = Reading(), None
        calls: list[Call] = []
        for format, log in _logs(path, found.problems, None, start, end):
            if format.can_be_cut and log.is_plain:
                log.followed_as = "" if end is None and self.starts is None else format.name
                with _reported(log.name, found.problems):
                    for call in _calls(format, log, self.tree, found.totals):
                        # What comes behind the last line is unfinished, and left to the next piece.
                        if end is None or not log.checkpoint:
                            calls.append(call)
                checkpoint = log.checkpoint
        if checkpoint and self.starts is not None:
            found.checkpoints[path] = checkpoint
        return (self.digest(calls), found), checkpoint


def read_exchanges(paths: Iterable[PathLike], problems: Problems) -> Iterator[Exchange]:
    """Every exchange as it was recorded, in file order, copies included."""
    for path in find_files(paths, problems):
        for format, log in _logs(path, problems):
            with _reported(log.name, problems):
                for item in format.read(log):
                    if isinstance(item, Exchange):
                        _drop_absurd_values(item, log)
                        yield item


def _calls(format: Format, log: Log, tree: PromptTree | None, totals: list[RunningTotal]) -> Iterator[Call]:
    log.fingerprinter = None if tree is None else tree.fingerprinter
    for item in format.read(log):
        if isinstance(item, RunningTotal):
            item.file = log.name
            totals.append(item)
            continue
        _drop_absurd_values(item, log)
        call = item if isinstance(item, Call) else _interpret(item, tree, format, log)
        if call is not None:
            call.source = call.source or format.name
            call.file, call.line = log.name, call.line or log.line
            yield call


def _drop_absurd_values(item: Exchange | Call, log: Log) -> None:
    """Drop an absurd time or status. The call still counts, since it was billed."""
    if item.started is not None and not is_plausible(item.started):
        item.started = None
        log.warn("its time, which is out of range")
    if item.committed is not None and not is_plausible(item.committed):
        item.committed = None
        log.warn("its time, which is out of range")
    if item.first_byte_ms and not 0 <= item.first_byte_ms < _LONGEST_WAIT_MS:
        item.first_byte_ms = None
        log.warn("its first_byte_ms, which is out of range")
    if not 0 <= item.status < 1000:
        item.status = 200
        log.warn("its status, which is out of range")


def _interpret(exchange: Exchange, tree: PromptTree | None, format: Format, log: Log) -> Call | None:
    from cachebill.wire.exchange import read_call

    if is_from_gateway_cache(exchange):
        return None
    try:
        call = read_call(exchange, tree, self_dated=format.self_dated, warn=log.warn)
    except BAD_RECORD as error:
        log.skip(error)
        return None
    if call:
        record = exchange_record(exchange, call.response_id, log.line)
        call.record = with_request_mark(record, exchange, call.response_id)
        call.id = call.id or f"{Path(log.name).name}:{log.line}"
    elif not exchange.url:
        log.skip("it has no usage and names no model")
    return call


def _logs(
    path: str,
    problems: Problems,
    on_read: _OnRead = None,
    start: Checkpoint | None = None,
    end: int | None = None,
) -> Iterator[tuple[Format, Log]]:
    """The logs in one file. Each must be read before the next is asked for."""
    unpacker = Unpacker(path, problems, on_read, start.offset if start else 0, end)
    with _reported(path, problems):
        for name, head, stream in unpacker:
            with _reported(name, problems):
                log = Log(name, head, stream, problems, start)
                if format := recognise(log, start.format if start else ""):
                    log.is_plain = unpacker.is_plain
                    yield format, log
                elif log.head.strip():
                    problems.unrecognised.append(name)


@contextmanager
def _reported(name: str, problems: Problems) -> Iterator[None]:
    """What was read of a file before it failed still counts."""
    try:
        yield
    except OSError as error:
        problems.add(name, error.strerror or error)
    except BAD_RECORD as error:
        problems.add(name, error)
    except MemoryError:
        problems.add(name, "too large for the memory that is free")
