"""What a log format is. Any module in a subfolder that defines `FORMAT` is found."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

from msgspec import Struct

from cachebill.core.call import Call, Exchange
from cachebill.sources.io.files import find_files
from cachebill.sources.io.log import Log
from cachebill.sources.io.problems import Problems
from cachebill.sources.io.sample import Sample
from cachebill.sources.running_totals import RunningTotal


class Format(Struct, frozen=True, kw_only=True):
    name: str  # becomes `Call.source`
    title: str  # for people, in the plural
    recognises: Callable[[Sample], bool]
    # Exchanges are interpreted by `wire`. A call's `id`, or its `record`, must be unique in the format.
    read: Callable[[Log], Iterator[Exchange | Call | RunningTotal]]
    has_requests: bool = False  # its exchanges can be split into prompts
    self_dated: bool = True  # an exchange without a time takes that of its answer
    can_be_cut: bool = False  # all that its reader has yet to yield is in its `Log.state`
    is_generic: bool = False  # tried after the others
    # The folders, or the files, where a coding agent keeps such logs.
    usual_places: Callable[[], list[Path]] | None = None
    relatives: tuple[str, ...] = ()  # other agents that write it, whose calls have their own `source`
    file_name: str = ""  # a part of the names of the logs in those places, where other files lie among them


@cache
def all_formats() -> list[Format]:
    # Other modules are not imported, since some load large libraries.
    files = [path for path in Path(__file__).parent.glob("*/*.py") if b"\nFORMAT = " in path.read_bytes()]
    formats = [import_module(f"{__package__}.{path.parent.name}.{path.stem}").FORMAT for path in files]
    return sorted(formats, key=lambda format: (format.is_generic, format.name))


def _likeliest_first() -> Iterator[Format]:
    """Most runs read only these two, and are spared the loading of all others."""
    yield from map(_agents_format, ("claude_code", "codex"))
    yield from all_formats()


@cache
def _agents_format(module: str) -> Format:
    format: Format = import_module(f"{__package__}.agents.{module}").FORMAT
    return format


def is_coding_agent(name: str | None) -> bool:
    return any(
        format.usual_places and name in (format.name, *format.relatives) for format in _likeliest_first()
    )


def recognise(log: Log, known_name: str) -> Format | None:
    if known_name:
        return next((format for format in _likeliest_first() if format.name == known_name), None)
    matches = (
        format for sample in log.samples() for format in _likeliest_first() if format.recognises(sample)
    )
    return next(matches, None)


def possible_places() -> dict[Path, Format]:
    return {
        place: format for format in all_formats() if format.usual_places for place in format.usual_places()
    }


def usual_places() -> dict[Path, Format]:
    """The places of coding agents' logs that exist on this machine."""
    places = possible_places().items()
    return {place.resolve(): format for place, format in places if os.access(place, os.F_OK)}


def logs_in(place: Path, format: Format, problems: Problems) -> list[str]:
    return [path for path in find_files([place], problems) if format.file_name in path.rpartition(os.sep)[2]]
