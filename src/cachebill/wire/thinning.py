"""Drop the middle of a stream that is still arriving, so that memory stays flat however long it runs."""

import re
from collections.abc import Iterator
from itertools import pairwise

# Every dialect states its counts in its first and last few events.
_FIRST = 2
_LAST = 8
_BLANK_LINE = re.compile(rb"\n\r?\n")
_SMALLEST_FRAME = 16


def thin_stream(stream: bytes) -> bytes:
    """A shorter stream that folds to the same bill. An unfinished last event is kept."""
    ends = _frame_ends(stream) if stream.startswith(b"\0") else _event_ends(stream)
    events = [stream[start:end] for start, end in pairwise([0, *ends, len(stream)])]
    if len(events) <= _FIRST + _LAST:
        return stream
    # A gateway may send any number of keep-alives before the first counts.
    counted = [event for event in events[_FIRST:-_LAST] if b'"usage' in event]
    return b"".join(events[:_FIRST] + counted[:_FIRST] + counted[_FIRST:][-_FIRST:] + events[-_LAST:])


def _event_ends(stream: bytes) -> Iterator[int]:
    return (match.end() for match in _BLANK_LINE.finditer(stream))


def _frame_ends(stream: bytes) -> Iterator[int]:
    """An AWS frame begins with its own length."""
    end = 0
    while _SMALLEST_FRAME <= (length := int.from_bytes(stream[end : end + 4])) <= len(stream) - end:
        end += length
        yield end
