"""Print text and aligned tables. Styles are dropped in pipes and under NO_COLOR."""

import io
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from unicodedata import combining, east_asian_width

import click

from cachebill.views.text import printable

_WIDEST = 110
_GUTTER = 5
_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def show(lines: Iterable[str], err: bool = False) -> None:
    """Lines may be styled, so users' text in them must have been through `printable`."""
    text = "".join(f"{line}\n" for line in lines)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe on Windows is not UTF-8
    click.echo(text, nl=False, err=err, color=False if os.environ.get("NO_COLOR") else None)


def warn(message: str) -> None:
    show([f"{click.style('Warning:', fg='yellow')} {printable(message, keep_lines=True)}"], err=True)


def bold(text: str) -> str:
    return click.style(text, bold=True)


def dim(text: str) -> str:
    return click.style(text, dim=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> list[str]:
    """The first `labels` columns are aligned left, the others right. Cells are made printable."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def aligned(row: list[str]) -> Iterator[str]:
        for index, cell in enumerate(row):
            padding = " " * (widths[index] - width(cell))
            yield cell + padding if index < labels else padding + cell

    heading, *lines = ["  ".join(aligned(row)).rstrip() for row in cells]
    return [bold(heading), *lines]


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(letter) else 1 + (east_asian_width(letter) in "WF") for letter in text)


@contextmanager
def reading_progress() -> Iterator[Callable[[int, int], None]]:
    """A callback that keeps one line on a terminal up to date, once a read has taken a while."""
    due = time.monotonic() + _QUIET_SECONDS if sys.stderr.isatty() else float("inf")
    shown = ""

    def update(done: int, size: int) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            due = time.monotonic() + _REDRAW_SECONDS
            shown = f"Reading logs: {done / 1e6:,.0f}{f' of {size / 1e6:,.0f}' if size >= done else ''} MB"
            click.echo(f"\r{shown}", err=True, nl=False)

    try:
        yield update
    finally:
        if shown:
            click.echo(f"\r{' ' * len(shown)}\r", err=True, nl=False)


def screen_width() -> int:
    return max(40, min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST))


def paragraph(text: str, indent: str = "", label: str = "") -> list[str]:
    """Wrapped to the screen, hanging under its label. The text is made printable."""
    return textwrap.wrap(
        printable(text),
        screen_width(),
        initial_indent=indent + label,
        subsequent_indent=indent + " " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def notes(sentences: Sequence[str]) -> list[str]:
    return [dim(line) for sentence in sentences for line in paragraph(sentence)]


def side_by_side(left: list[str], right: list[str]) -> list[str]:
    """One below the other where the screen is too narrow."""
    left_width, right_width = (max(width(click.unstyle(line)) for line in lines) for lines in (left, right))
    start = left_width + _GUTTER
    if start + right_width > screen_width():
        return [*left, "", *right]
    pairs = zip_longest(left, right, fillvalue="")
    return [
        (first + " " * (start - width(click.unstyle(first))) + second).rstrip() for first, second in pairs
    ]
