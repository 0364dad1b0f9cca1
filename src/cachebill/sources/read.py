"""Read calls, or raw exchanges, from files in any known format."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from msgspec import Struct

from cachebill.core.call import Call, Exchange
from cachebill.core.identity import distinct, exchange_record, in_time_order
from cachebill.core.prompt import PromptTree
from cachebill.sources.files import PathLike, Unpacker, find_files
from cachebill.sources.format import Format, recognise
from cachebill.sources.log import Log
from cachebill.sources.problems import Problems
from cachebill.sources.values import BAD_RECORD

# Told the bytes read so far and the bytes in all.
Progress = Callable[[int, int], None]


class Reading(Struct):
    calls: list[Call]
    problems: Problems


def read_calls(
    paths: Iterable[PathLike], tree: PromptTree | None = None, progress: Progress | None = None
) -> Reading:
    """Unpriced calls, each once, in time order. With a tree, requests are split into prompts."""
    problems = Problems()
    files = find_files(paths, problems)
    done, size = 0, sum(files.values())

    def on_read(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, size)

    calls = [call for path in files for call in _read_file(path, problems, partial(_calls, tree), on_read)]
    return Reading(in_time_order(distinct(calls)), problems)


def read_exchanges(paths: Iterable[PathLike], problems: Problems) -> Iterator[Exchange]:
    """Every exchange as it was recorded, in file order, copies included."""
    for path in find_files(paths, problems):
        for item in _read_file(path, problems, lambda format, log: format.read(log), lambda size: None):
            if isinstance(item, Exchange):
                yield item


def _read_file(path, problems, read, on_read):  # type: ignore
    try:
        for name, head, stream in Unpacker(path, problems, on_read):
            try:
                log = Log(name, head, stream, problems)
                if format := recognise(log):
                    yield from read(format, log)
                elif log.head.strip():
                    problems.unrecognised.append(name)
            except BAD_RECORD as error:
                problems.add(name, error)
    except (OSError, *BAD_RECORD) as error:
        problems.add(path, error)


def _calls(tree: PromptTree | None, format: Format, log: Log) -> Iterator[Call]:
    def to_call(item: Exchange | Call) -> Call | None:
        call = item if isinstance(item, Call) else _interpret(item, tree, log)
        if call:
            call.source, call.file, call.line = format.name, log.name, call.line or log.line
        return call

    return log.each(((log.line, item) for item in format.read(log)), to_call)


def _interpret(exchange: Exchange, tree: PromptTree | None, log: Log) -> Call | None:
    from cachebill.wire.exchange import read_call

    call = read_call(exchange, tree)
    if call:
        call.record = exchange_record(exchange, call.response_id, log.line)
        call.id = call.id or call.response_id or f"{log.name}:{log.line}"
    return call
