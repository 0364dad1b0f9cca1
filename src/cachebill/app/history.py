"""The earlier calls of selected threads, without which a log's counts do not show what a context holds."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from cachebill.app.traffic import FileTraffic
from cachebill.billing.totals import select
from cachebill.core.call import Call
from cachebill.core.query import Selection, Traffic

_MOST_THREADS = 500  # in one query
_PAGE = 2000


def whole_threads(traffic: Traffic, selection: Selection, threads: Sequence[str]) -> Iterator[Iterable[Call]]:
    """Their calls up to the selection's end, selected or not. Each batch is in time order."""
    for start in range(0, len(threads), _MOST_THREADS):
        yield traffic.calls(
            _until_its_end(selection).narrowed("thread", threads[start : start + _MOST_THREADS])
        )


def with_history(traffic: Traffic, selection: Selection, chosen: set[int]) -> Iterator[Call]:
    """The selected calls, and the others of their threads.

    While a call is the latest that was given out, `chosen` has its `id()` if it is selected.
    """
    for calls in _queries(traffic, selection):
        rest = iter(calls)
        while page := list(islice(rest, _PAGE)):
            chosen.clear()
            chosen.update(map(id, select(page, selection)))
            yield from (call for call in page if call.thread or id(call) in chosen)


def _queries(traffic: Traffic, selection: Selection) -> Iterator[Iterable[Call]]:
    if isinstance(traffic, FileTraffic) or selection == _until_its_end(selection):
        yield traffic.calls(_until_its_end(selection))
        return
    threads = [thread or "" for (thread,) in traffic.totals(selection, ["thread"])]
    if "" in threads:
        yield traffic.calls(selection.narrowed("thread", [""]))
    yield from whole_threads(traffic, selection, list(filter(None, threads)))


def _until_its_end(selection: Selection) -> Selection:
    return Selection(None, selection.until, (), selection.zone)
