"""What `status` remembers between runs, for one day. It holds no prompt text, and can be deleted at will."""

import marshal
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TypedDict
from zlib import crc32

from cachebill.sources.io.stamps import stamp_of

_KEPT_SECONDS = 2 * 86400
_CHECKED_BYTES = 4096
_CHANGING = ("CLAUDE_PROJECT_DIR", "DIRENV_DIR")  # these differ by project, and locate no logs


class Terms(NamedTuple):
    """The rates of a model, in the order of `Rates`, for the prompt sizes from `least` to `most`."""

    rates: tuple[int, ...]
    least: int
    most: int
    seconds: tuple[int, int]  # the short and the long lifetime


class Step(TypedDict):
    """The latest call of a conversation."""

    session: str
    project: str
    started: float
    prompt: int
    cached: int  # what it left in the cache
    output: int
    opening: int  # the conversation's shortest prompt
    is_long: bool
    rates: tuple[int, ...]  # empty if it has no price
    seconds: tuple[int, int]


Spent = tuple[float, int | None, str, int]  # a call's start, cost, session and prompt size


class File(TypedDict, total=False):
    stamp: str
    offset: int  # how far it has been read
    mark: int  # of the bytes before that, which shows whether the file has only grown
    checkpoint: tuple[str, int, int, str]  # of its real reader, which may be behind `offset`
    calls: dict[str, Spent]  # from the real reader
    recent: dict[str, Spent]  # from the shortcut
    asked: float  # the time of the latest input
    last: Step
    is_pruned: bool  # conversations without a call today were left out


class State(TypedDict):
    midnight: float
    settings: dict[str, str]  # the stamps of the files that prices depend on
    has_own_prices: bool
    places: list[tuple[str, str, str]]  # each with its format, and a part of its logs' names
    placed: float  # when they were looked up
    next_scan: float
    compaction: tuple[int, int, int, float]  # `summary`, `kept`, `regrowth` and `most_regrown` of the catalog
    terms: dict[tuple[str, str, str, int], list[tuple[tuple[int, ...], int, int, tuple[int, int]]]]
    files: dict[str, File]


def state_path() -> str:
    """Each set of log folders, and each folder with its own settings, has a state of its own."""
    names = (name for name in os.environ if name.endswith(("HOME", "_DIR", "TZ")) and name not in _CHANGING)
    setup = [sys.version, __file__, *sorted((name, os.environ[name]) for name in names)]
    if os.path.exists("cachebill.toml"):
        setup.append(os.getcwd())
    cache = (
        os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    )
    return os.path.join(cache, "cachebill", "status", f"{crc32(ascii(setup).encode()):08x}")


def stamp(path: str) -> str:
    try:
        return stamp_of(path, os.stat(path))
    except OSError:
        return ""


def load(path: str, midnight: float) -> State | None:
    with suppress(OSError), open(path, "rb") as file:
        check, content = file.read(4), file.read()
        if content and check == crc32(content).to_bytes(4):
            state: State = marshal.loads(content)
            if state["midnight"] == midnight and all(stamp(p) == old for p, old in state["settings"].items()):
                return state
    for entry in _entries(os.path.dirname(path)):
        with suppress(OSError):
            if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                os.unlink(entry.path)
    return None


def save(path: str, state: State) -> None:
    """Several status lines may run at once. Each writes a whole state, and any of them is valid."""
    content = marshal.dumps(state)  # type: ignore[arg-type]
    draft = f"{path}.{os.getpid()}"
    with suppress(OSError):
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(crc32(content).to_bytes(4) + content)
        os.replace(draft, path)


def bytes_of(path: str, start: int, end: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start := max(start, 0))
        return file.read(end - start)


def mark_of(path: str, offset: int) -> int:
    return crc32(bytes_of(path, offset - _CHECKED_BYTES, offset), os.stat(path).st_ino % 2**32)


def changed_since(place: str, name: str, moment: float) -> Iterator[str]:
    """The files in a place whose names hold `name`. A place that is a file always counts."""
    if os.path.isfile(place):
        yield place
    folders = [place]
    while folders:
        for entry in _entries(folders.pop()):
            try:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif name in entry.name and entry.is_file() and entry.stat().st_mtime >= moment:
                    yield entry.path
            except OSError:
                continue


def _entries(folder: str) -> "list[os.DirEntry[str]]":
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
