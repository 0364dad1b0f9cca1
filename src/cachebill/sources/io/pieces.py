"""Read one huge log on several cores, although its reader remembers things from line to line.

A process guesses the reader's state at the start of its piece, by reading the lines just before it. Its work
is used only if the piece before ended in exactly that state, so the result is that of reading in one go.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from msgspec.structs import replace
from stringzilla import count  # type: ignore[import-not-found]

from cachebill.sources.io import workers
from cachebill.sources.io.limits import MIB
from cachebill.sources.io.log import Checkpoint

T = TypeVar("T")
# Reads from a checkpoint up to an offset. None stands for the file's start, and for its end.
ReadPiece: TypeAlias = Callable[[Checkpoint | None, int | None], tuple[T, Checkpoint | None]]

_WARM_UP_BYTES = MIB
_READ_BYTES = 64 * 1024
_SMALLEST_PIECE, _LARGEST_PIECE = 16 * MIB, 128 * MIB
_MOST_WRONG_GUESSES = 2  # in a row. Then the rest is read in one piece


def read_in_pieces(
    path: str, size: int, read: ReadPiece[T], shape: type[T], on_read: Callable[[int], None]
) -> list[T]:
    """The results in the file's order. There are none if the log cannot be cut."""
    first, at = read(None, cut := _line_start(path, _WARM_UP_BYTES))
    if at is None or at.offset != cut:
        return []
    results, helpers, piece, wrong = [first], workers.spare_processes(), _SMALLEST_PIECE, 0
    while wrong < _MOST_WRONG_GUESSES and (left := size - at.offset) > _SMALLEST_PIECE:
        step = min(piece, (left - _WARM_UP_BYTES) // (helpers + 1))
        cuts = [_line_start(path, at.offset + number * step) for number in range(1, helpers + 2)]
        job_shape: Any = tuple[Checkpoint | None, shape, Checkpoint | None]  # type: ignore[valid-type]
        done = workers.share(partial(_read_piece, path, read, at, cuts), range(len(cuts)), job_shape, helpers)
        wrong, piece = wrong + 1, min(2 * piece, _LARGEST_PIECE)
        for job in range(len(cuts)):
            start, result, end = done.get(job) or (None, first, None)
            if start != at or end is None or end.offset != cuts[job]:
                piece = _SMALLEST_PIECE
                break
            results.append(result)
            on_read(end.offset - at.offset)
            at, wrong = end, 0 if job else wrong
    return [*results, read(at, None)[0]]


def _read_piece(
    path: str, read: ReadPiece[T], known: Checkpoint, cuts: list[int], job: int
) -> tuple[Checkpoint | None, T, Checkpoint | None]:
    """The checkpoint that the piece began at, its result, and the checkpoint at its end."""
    start: Checkpoint | None = known
    if job:
        offset = _line_start(path, max(cuts[job - 1] - _WARM_UP_BYTES, known.offset))
        line = known.line + _lines_between(path, known.offset, offset)
        start = read(replace(known, offset=offset, line=line), cuts[job - 1])[1] or known
    return start, *read(start, cuts[job])


def _line_start(path: str, offset: int) -> int:
    """That of the first line which begins at or behind the offset, or else the file's end."""
    with Path(path).open("rb") as file:
        file.seek(offset - 1)
        while (rest := file.readline(MIB)) and not rest.endswith(b"\n"):
            pass
        return file.tell()


def _lines_between(path: str, start: int, end: int) -> int:
    with Path(path).open("rb", buffering=0) as file:
        file.seek(start)
        sizes = (min(_READ_BYTES, end - at) for at in range(start, end, _READ_BYTES))
        return sum(count(file.read(size), b"\n") for size in sizes)
