"""From paths to byte streams: walk folders, decompress, open archives and split lines."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from cachebill.core.errors import InputError
from cachebill.sources.io import limits
from cachebill.sources.io.problems import Problems

PathLike: TypeAlias = str | os.PathLike[str]
Stream: TypeAlias = "io.BufferedReader[Any]"

STANDARD_INPUT = "-"
_BUFFER_BYTES = 128 * 1024  # a larger one costs each file more in page faults than it saves in reads
_HEAD_BYTES = 8192
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\x00": "lzma"}
_IGNORED_FOLDERS = {".git", ".venv", "node_modules", "__pycache__", "__MACOSX"}


def find_files(paths: Iterable[PathLike], problems: Problems) -> dict[str, int]:
    """Each file once, with its size. A folder's own files come before those of its subfolders."""
    found: dict[str, int] = {}
    for path in [os.fspath(path) for path in paths]:
        if path == STANDARD_INPUT:
            found[path] = 0
        elif (place := _place(path)).is_dir():
            found.update(_walk(str(place), problems))
        elif place.exists():
            found[str(place)] = place.stat().st_size
        else:
            raise InputError(f"{path}: no such file or folder")
    return found


def can_be_reread(path: PathLike) -> bool:
    """A pipe can be read only once."""
    place = _place(path)
    return os.fspath(path) != STANDARD_INPUT and (place.is_file() or place.is_dir())


def _place(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for `~x`)


def _walk(folder: str, problems: Problems) -> Iterator[tuple[str, int]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        yield from [(entry.path, entry.stat().st_size) for entry in entries if entry.is_file()]
    except OSError as error:
        problems.add(folder, error.strerror)
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and entry.name not in _IGNORED_FOLDERS:
            yield from _walk(entry.path, problems)


class _DamageGuard(io.RawIOBase):
    """Reads a stream's first bytes ahead. If the stream is damaged, it reports that and ends early."""

    def __init__(
        self, name: str, source: Any, problems: Problems, count: Callable[[int], None], size: int
    ) -> None:
        self._left = size
        self._name, self._source, self._problems, self._count = name, source, problems, count
        # A smaller read would leave bytes in the source's own buffer, and damage would lose them.
        start, chunk = b"", memoryview(bytearray(_BUFFER_BYTES))
        while len(start) < _HEAD_BYTES and (size := self._fill(chunk)):
            start += chunk[:size]
        self.head, self._unread = start[:_HEAD_BYTES], io.BytesIO(start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._unread.readinto(buffer) or self._fill(memoryview(buffer))

    def _fill(self, buffer: Any) -> int:
        try:
            size: int = self._source.readinto1(buffer[: self._left]) if self._source else 0
        except Exception as error:  # each decompressor has errors of its own
            self._problems.add(self._name, f"damaged or cut short ({error})")
            size = 0
        if not size:
            self._source = None
        self._left -= size
        self._count(size)
        return size


class Unpacker:
    """Yields the name, first bytes and stream of every file inside one file."""

    def __init__(
        self,
        path: str,
        problems: Problems,
        on_read: Callable[[int], None] | None = None,
        offset: int = 0,
        end: int | None = None,
    ) -> None:
        """With an offset, the file is taken to be plain text, and is read from there, up to any `end`."""
        self._size = sys.maxsize if end is None else end - offset
        self._path, self._problems, self._on_read, self._offset = path, problems, on_read, offset
        self.is_plain = False  # it turned out to be neither compressed nor an archive
        self._room = limits.UNPACKED_BYTES

    def __iter__(self) -> Iterator[tuple[str, bytes, Stream]]:
        if self._path == STANDARD_INPUT:
            yield from self._open("<stdin>", sys.stdin.buffer, 0)
        else:
            with open(self._path, "rb") as file:  # noqa: PTH123 (a `Path` costs as much as opening it)
                if self._offset:
                    file.seek(self._offset)
                yield from self._open(self._path, file, 0)

    def _open(self, name: str, source: Any, depth: int) -> Iterator[tuple[str, bytes, Stream]]:
        if depth > limits.LAYERS:
            raise InputError(f"more than {limits.LAYERS} layers of compression and archives")
        count = self._count_unpacked if depth else self._count_packed
        guarded = _DamageGuard(name, source, self._problems, count, self._size)
        head, stream = guarded.head, io.BufferedReader(guarded, _BUFFER_BYTES)
        if not self._offset and (plain := decompressed(head, stream)):
            yield from self._open(name, plain, depth + 1)
        elif not self._offset and (head.startswith(b"PK\x03\x04") or head[257:262] == b"ustar"):
            for member, content in (_zip_members if head.startswith(b"PK") else _tar_members)(stream):
                if _IGNORED_FOLDERS.isdisjoint(member.split("/")):
                    yield from self._open(f"{name}/{member}", content, depth + 1)
        else:
            self.is_plain = not depth
            yield name, head, stream

    def _count_packed(self, size: int) -> None:
        self._room += limits.UNPACKED_RATIO * size
        if self._on_read:
            self._on_read(size)

    def _count_unpacked(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise InputError(
                f"unpacks to more than {limits.UNPACKED_BYTES // limits.MIB:,} MiB "
                f"plus {limits.UNPACKED_RATIO} times its size; unpack it first"
            )


def runs_of_lines(stream: Stream) -> Iterator[list[bytes] | None]:
    """The lines that each read completes. None stands for a line that is too long to be held."""
    pieces: list[bytes] = []  # of a line whose end is yet to come
    length = 0
    while chunk := stream.read1(_BUFFER_BYTES):
        lines = io.BytesIO(chunk).readlines()
        rest = b"" if chunk.endswith(b"\n") else lines.pop()
        if lines:
            if length + len(lines[0]) > limits.LINE_BYTES:
                yield None
                del lines[0]
            else:
                lines[0] = b"".join([*pieces, lines[0]])
            pieces, length = [], 0
            yield lines
        length += len(rest)
        if length <= limits.LINE_BYTES:
            pieces.append(rest)
    if length:
        yield [b"".join(pieces)] if length <= limits.LINE_BYTES else None


def decompressed(head: bytes, stream: Any) -> Any:
    """A stream of the content, or None if `head` is not the start of a compressed file."""
    for signature, module in _COMPRESSIONS.items():
        if head.startswith(signature):
            return import_module(module).open(stream)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        import zstandard

        return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
    return None


def _tar_members(stream: Stream) -> Iterator[tuple[str, Any]]:
    import tarfile

    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER_BYTES) as archive:
            for member in archive:
                if member.isfile():
                    yield member.name, archive.extractfile(member)
    except tarfile.TarError as error:
        raise InputError(f"damaged archive ({error})") from None


def _zip_members(stream: Stream) -> Iterator[tuple[str, Any]]:
    import shutil
    import tempfile
    import zipfile

    # A zip's index is at its end, and a stream cannot go back.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        try:
            with zipfile.ZipFile(copy) as archive:
                for member in archive.infolist():
                    with archive.open(member) as content:
                        yield member.filename, content
        except (zipfile.BadZipFile, RuntimeError) as error:
            raise InputError(f"damaged or encrypted archive ({error})") from None
