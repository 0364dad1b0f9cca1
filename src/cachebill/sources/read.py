"""Read calls, or raw exchanges, from files in any known format."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from cachebill.core.call import Call, Exchange
from cachebill.core.identity import distinct, exchange_record, in_time_order
from cachebill.core.prompt import PromptTree
from cachebill.sources import workers
from cachebill.sources.files import PathLike, Unpacker, find_files
from cachebill.sources.format import Format, all_formats, recognise
from cachebill.sources.limits import MIB
from cachebill.sources.log import Log
from cachebill.sources.problems import Problems
from cachebill.sources.values import BAD_RECORD, is_plausible

T = TypeVar("T")
# Told the bytes read so far and the bytes in all.
Progress = Callable[[int, int], None]

_LONGEST_WAIT_MS = 1e9
_BATCH_BYTES = 4 * MIB
_BYTES_PER_HELPER = 16 * MIB


class Reading(Struct):
    calls: list[Call]
    problems: Problems


class _NeedsTheTreeError(Exception):
    """Prompts share one tree, so they cannot be split in another process."""


def read_calls(
    paths: Iterable[PathLike], tree: PromptTree | None = None, progress: Progress | None = None
) -> Reading:
    """Unpriced calls, each once, in time order. With a tree, requests are split into prompts."""
    problems = Problems()
    paths = list(paths)
    reader = _Reader(find_files(paths, problems), tree, progress)
    # A pipe can be read only once, and so cannot be left to a helper that may fail.
    rereadable = all(Path(path).is_dir() or Path(path).is_file() for path in paths)
    readings = reader.read(
        min(workers.spare_processes(), reader.size // _BYTES_PER_HELPER) if rereadable else 0
    )
    for reading in readings:
        problems.extend(reading.problems)
    calls = distinct(chain.from_iterable(reading.calls for reading in readings))
    return Reading(in_time_order(calls), problems)


def read_exchanges(paths: Iterable[PathLike], problems: Problems) -> Iterator[Exchange]:
    """Every exchange as it was recorded, in file order, copies included."""
    for path in find_files(paths, problems):
        for item in _read_file(path, _items, problems, lambda size: None):
            if isinstance(item, Exchange):
                yield item


class _Reader:
    """Reads files in batches, which are the jobs that processes share."""

    def __init__(self, files: dict[str, int], tree: PromptTree | None, progress: Progress | None) -> None:
        self._tree, self._progress = tree, progress
        self._process = os.getpid()
        self._done = 0
        self.size = sum(files.values())
        self._batches: list[list[str]] = []
        self._sizes: list[int] = []
        full = max(_BATCH_BYTES, self.size // (workers.MOST_JOBS - 1) + 1)
        for path, size in files.items():
            if not self._sizes or self._sizes[-1] >= full:
                self._batches.append([])
                self._sizes.append(0)
            self._batches[-1].append(path)
            self._sizes[-1] += size

    def read(self, helpers: int) -> list[Reading]:
        jobs = range(len(self._batches))
        shared: dict[int, Reading | None] = {}
        if helpers and len(jobs) > 1:
            all_formats()  # imported once, before the processes part
            order = sorted(jobs, key=self._sizes.__getitem__, reverse=True)
            shared = workers.share(lambda job: self._shared(job, order), order, Reading | None, helpers)  # type: ignore[arg-type]
            self._done = sum(self._sizes[job] for job, reading in shared.items() if reading)
        return [shared.get(job) or self._batch(job, self._calls) for job in jobs]

    def _shared(self, job: int, order: list[int]) -> Reading | None:
        def without_prompts(format: Format, log: Log) -> Iterator[Call]:
            if format.has_requests and self._tree is not None:
                raise _NeedsTheTreeError
            return self._calls(format, log)

        self._done = sum(self._sizes[earlier] for earlier in order[: order.index(job)])
        try:
            return self._batch(job, without_prompts)
        except _NeedsTheTreeError:
            return None

    def _batch(self, job: int, read: Callable[[Format, Log], Iterator[Call]]) -> Reading:
        problems = Problems()
        files = (_read_file(path, read, problems, self._on_read) for path in self._batches[job])
        return Reading(list(chain.from_iterable(files)), problems)

    def _on_read(self, size: int) -> None:
        self._done += size
        if self._progress and os.getpid() == self._process:
            self._progress(self._done, self.size)

    def _calls(self, format: Format, log: Log) -> Iterator[Call]:
        for item in _items(format, log):
            if call := item if isinstance(item, Call) else _interpret(item, self._tree, format, log):
                call.source = call.source or format.name
                call.file, call.line = log.name, call.line or log.line
                yield call


def _items(format: Format, log: Log) -> Iterator[Exchange | Call]:
    """A call with an absurd time or status was billed all the same."""
    for item in format.read(log):
        if item.started is not None and not is_plausible(item.started):
            item.started = None
            log.forgo("its time, which is out of range")
        if item.committed is not None and not is_plausible(item.committed):
            item.committed = None
            log.forgo("its time, which is out of range")
        if item.first_byte_ms and not 0 <= item.first_byte_ms < _LONGEST_WAIT_MS:
            item.first_byte_ms = None
            log.forgo("its first_byte_ms, which is out of range")
        if not 0 <= item.status < 1000:
            item.status = 200
            log.forgo("its status, which is out of range")
        yield item


def _interpret(exchange: Exchange, tree: PromptTree | None, format: Format, log: Log) -> Call | None:
    from cachebill.wire.exchange import read_call

    try:
        call = read_call(exchange, tree, self_dated=format.self_dated, forgo=log.forgo)
    except BAD_RECORD as error:
        log.skip(error)
        return None
    if call:
        call.record = exchange_record(exchange, call.response_id, log.line)
        call.id = call.id or f"{Path(log.name).name}:{log.line}"
    elif not exchange.url:
        log.skip("it has no usage and names no model")
    return call


def _read_file(
    path: str, read: Callable[[Format, Log], Iterator[T]], problems: Problems, on_read: Callable[[int], None]
) -> Iterator[T]:
    with _reported(path, problems):
        for name, head, stream in Unpacker(path, problems, on_read):
            with _reported(name, problems):
                log = Log(name, head, stream, problems)
                if format := recognise(log):
                    yield from read(format, log)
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
