"""One open log, as a format sees it: JSON records, lines or the whole content."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from cachebill.core.errors import InputError
from cachebill.core.fingerprint import Fingerprinter
from cachebill.sources.io import limits
from cachebill.sources.io.files import Stream, Unpacker, runs_of_lines
from cachebill.sources.io.problems import Problems
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import BAD_RECORD
from cachebill.wire.json.repair import decode, valid_utf8

T = TypeVar("T")
R = TypeVar("R")

_SAMPLED_RECORDS = 100
_LONG_RECORD = 2048
_ARRAY = re.compile(rb"\s*\[\s*\{")
# An object whose first line is followed by a key, and not by another object.
_SPREAD_OBJECT = re.compile(rb'\s*\{[^\n]*\n\s*"')
_VALUES = msgspec.json.Decoder(Raw)
_ITEMS = msgspec.json.Decoder(list[Raw])
_KEYS = msgspec.json.Decoder(dict[str, Raw])


class Checkpoint(Struct, array_like=True):
    """Where to go on reading a log that has grown. It holds no prompt text and no path."""

    format: str
    offset: int  # in bytes, behind the last whole line
    line: int  # the number of the next line
    state: str  # what the format's reader remembers, as JSON


class Log:
    def __init__(
        self, name: str, head: bytes, stream: Stream, problems: Problems, start: Checkpoint | None = None
    ) -> None:
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError("it is UTF-16; save it as UTF-8")
        self.name = name.encode(errors="replace").decode()  # a file name need not be valid text
        self.line = 0  # where the record being read begins
        self.head = head.removeprefix(codecs.BOM_UTF8)
        stream.read(len(head) - len(self.head))
        self._stream = stream
        self._problems = problems
        self._skipped = 0
        self._text = b""
        self._start = start or Checkpoint("", len(head) - len(self.head), 1, "")
        self._state: object = None
        self._is_half_written = False  # the record being read
        self.is_plain = False  # neither compressed nor in an archive
        self.followed_as = ""  # set this to the format's name to get a checkpoint
        self.checkpoint: Checkpoint | None = None
        self.fingerprinter: Fingerprinter | None = None  # set if calls should say what they `added`
        is_document = not start and (_ARRAY.match(self.head) or _SPREAD_OBJECT.match(self.head))
        self._records = self._document_records() if is_document else self.lines()

    def state(self, initial: T) -> T:
        """The reader's state at the checkpoint, or else `initial`. The next checkpoint saves this object."""
        saved = self._start.state
        self._state = state = msgspec.json.decode(saved, type=type(initial)) if saved else initial
        return state

    def samples(self) -> Iterator[Sample]:
        """What to recognise the format by: the head, and the first records. They can still be read later."""
        if not self.head.startswith(b"{"):
            yield Sample(self.head, {})
        seen: list[tuple[int, bytes]] = []
        rest = self._records
        self._records = chain(seen, rest)
        for number, text in islice(rest, _SAMPLED_RECORDS):
            seen.append((number, text))
            with suppress(*BAD_RECORD):
                yield Sample(self.head, decode(_KEYS.decode, text))
            if sum(len(text) for _, text in seen) > limits.LINE_BYTES:
                return

    def records(
        self,
        shape: type[T],
        read: Callable[[T], R | None],
        skim: Callable[[bytes], bool] | None = None,
        keeps_raw: bool = True,
    ) -> Iterator[R]:
        """`read` of each JSON record: a line, an item of a top-level array, or the whole document.

        `skim` sees each long record first, and returns True to spare it the decoding.
        Decoding repairs invalid UTF-8 in strings. With `keeps_raw`, it is also repaired in `Raw` parts.
        """
        decoder = _decoder(cast(type, shape))
        # This repeats `each` for speed, since the loop runs for every line of every log.
        for number, text in self._records:
            self.line, self._text = number, text
            try:
                if skim is not None and len(text) > _LONG_RECORD and skim(text):
                    continue
                result = read(decode(decoder, valid_utf8(text) if keeps_raw else text))
            except BAD_RECORD as error:
                self.skip(error)
            else:
                if result is not None:
                    yield result

    def again(self, shape: type[T]) -> T:
        """The JSON record being read, in another shape."""
        return cast(T, decode(_decoder(cast(type, shape)), self._text))

    def items(
        self, shape: type[T], split: Callable[[T], Iterable[Any]], read: Callable[[Any], R | None]
    ) -> Iterator[R]:
        """`read` of each item that `split` finds in the JSON records."""
        return self.each(((self.line, item) for items in self.records(shape, split) for item in items), read)

    def each(self, items: Iterable[tuple[int, T]], read: Callable[[T], R | None]) -> Iterator[R]:
        """`read` of each item, given with its line. One that is bad is reported, and the rest go on."""
        for number, item in items:
            self.line = number
            try:
                result = read(item)
            except BAD_RECORD as error:
                self.skip(error)
            else:
                if result is not None:
                    yield result

    def content(self) -> bytes:
        """The whole file, for a format that cannot be streamed."""
        return read_capped(self._stream)

    def beside(self, name: str) -> bytes:
        """The content of a file in the same folder, which may be compressed. Empty if there is none."""
        folder = Path(self.name).parent
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            with suppress(OSError):
                if name in (path.name, path.stem) and path.is_file():
                    for _, _, stream in Unpacker(str(path), self._problems):
                        return read_capped(stream)
        return b""

    def save_state(self) -> None:
        """Make the checkpoint of a file that is not read by lines."""
        if self.followed_as:
            self._save(0, 1)

    def reject(self) -> None:
        """Report that the file is in no known format after all."""
        self._problems.unrecognised.append(self.name)

    def skip(self, reason: object) -> None:
        """Report the record being read as broken."""
        if not self._is_half_written:
            self._problems.add(f"{self.name}:{self.line}", reason)
        self._count_skipped()

    def warn(self, what: str) -> None:
        """Report that the call being read is counted without this part of its record."""
        self._problems.add_flaw(f"{self.name}:{self.line}", what)

    def _count_skipped(self, lines: int = 1) -> None:
        self._skipped += lines
        if self._skipped > limits.SKIPPED_LINES:
            raise InputError(f"gave up after {limits.SKIPPED_LINES:,} blank or broken lines")

    def lines(self) -> Iterator[tuple[int, bytes]]:
        return chain.from_iterable(self._numbered_runs())

    def _numbered_runs(self) -> Iterator[Iterable[tuple[int, bytes]]]:
        """Lines are checked in runs, since a Python step for each line would cost as much as reading it."""
        first, offset = self._start.line, self._start.offset
        for lines in runs_of_lines(self._stream):
            if self.followed_as and lines and not lines[-1].endswith(b"\n"):
                # The last line may not be finished. It counts if it parses, and is read again next time.
                self._save(offset, first)
                self._is_half_written = True
            if lines is None:
                self.line = first
                self.skip(f"the line is longer than {limits.LINE_BYTES // limits.MIB} MiB")
            elif blanks := sum(map(bytes.isspace, lines)):
                yield [(number, line) for number, line in enumerate(lines, first) if not line.isspace()]
                self._count_skipped(blanks)
            else:
                yield enumerate(lines, first)
            first += 1 if lines is None else len(lines)
            if self.followed_as:
                offset = -1 if lines is None or offset < 0 else offset + sum(map(len, lines))
        if self.followed_as and not self._is_half_written:
            self._save(offset, first)

    def _save(self, offset: int, line: int) -> None:
        """The offset is unknown, and so negative, behind a line that was too long to read."""
        if self._state is not None and offset >= 0:
            self.checkpoint = Checkpoint(
                self.followed_as, offset, line, msgspec.json.encode(self._state).decode()
            )

    def _document_records(self) -> Iterator[tuple[int, bytes]]:
        content, values = decode(lambda text: (text, _VALUES.decode_lines(text)), self.content())
        number, start, end = 1, 0, 0
        for value in values:
            for item in _ITEMS.decode(value) if memoryview(value)[0] == ord("[") else [value]:
                text = bytes(item)
                found = content.index(text, end)
                number += content.count(b"\n", start, found)
                start, end = found, found + len(text)
                yield number, text


@cache
def _decoder(shape: type) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(shape, strict=False).decode


def read_capped(stream: Any) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(limits.MIB):
        if content.write(chunk) and content.tell() > limits.DOCUMENT_BYTES:
            raise InputError(f"the document is larger than {limits.DOCUMENT_BYTES // limits.MIB} MiB")
    return content.getvalue()
