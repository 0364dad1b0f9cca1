"""The earlier calls of selected threads, without which a log's counts do not show what a context holds."""

from collections.abc import Iterable, Iterator, Sequence

from cachebill.core.call import Call
from cachebill.core.query import Selection, Traffic

_MOST_THREADS = 500  # in one query


def whole_threads(traffic: Traffic, selection: Selection, threads: Sequence[str]) -> Iterator[Iterable[Call]]:
    """Their calls up to the selection's end, selected or not. Each batch is in time order."""
    for start in range(0, len(threads), _MOST_THREADS):
        everything = Selection(None, selection.until, (), selection.zone)
        yield traffic.calls(everything.narrowed("thread", threads[start : start + _MOST_THREADS]))
