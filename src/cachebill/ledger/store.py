"""What a database has to do to hold a ledger."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

from cachebill.core.query import Group
from cachebill.ledger.entry import Entry
from cachebill.ledger.measures import Measures
from cachebill.ledger.rollups import Cube, Span

# Stored entries are positional, so this rises when `Call`, `Usage` or `Total` change other than by
# a new last field of the first two.
SCHEMA_VERSION = 1
PAGE = 4000  # calls per transaction, so that no writer waits long

# The values allowed for each field or tag; an empty one stands for none.
Filters: TypeAlias = dict[str, list[str]]
Periods: TypeAlias = dict[Group, list[Span]]
Sums: TypeAlias = Iterable[tuple[Group, Sequence[str], Measures]]  # period, values of the keys, sums


class Store(Protocol):
    """Every method raises `LedgerError` when the database fails."""

    name: str  # for messages; never holds a password

    def transaction(self, writing: bool = False) -> AbstractContextManager[object]: ...

    def find(
        self, records: Collection[int], responses: Collection[int], moments: Collection[float]
    ) -> list[Entry]:
        """The entries with one of these hashes. A store may look only near the moments."""

    def write(self, removed: Sequence[Entry], added: Sequence[Entry]) -> None:
        """A changed entry is in both lists."""

    def pages(self, since: float, until: float, filters: Filters) -> Iterator[list[Entry]]:
        """In time order. Writing between two pages is allowed."""

    def grains(self, cube: Cube) -> Collection[int]: ...

    def buckets(self, since: float, until: float) -> list[Span]:
        """Spans of one of the `GRAINS` that hold all these calls."""

    def sums(self, cube: Cube | None, periods: Periods, keys: Sequence[str], filters: Filters) -> Sums:
        """From the cube's rollups, or without one from the calls."""

    def tag_keys(self) -> list[str]: ...

    def known_parts(self, ids: Collection[int], moments: Collection[float]) -> Collection[int]:
        """Those parts of prompts that will be kept as long as calls of these moments."""

    def write_parts(self, parts: dict[int, str], moments: Collection[float]) -> None: ...

    def fetch_parts(self, ids: Collection[int]) -> Iterable[tuple[int, str]]: ...

    def notes(self, prefix: str) -> dict[str, str]:
        """By the rest of their names."""

    def write_notes(self, notes: dict[str, str]) -> None:
        """An empty value removes a note."""

    def prune(self, since: float, until: float) -> int: ...

    def sweep(self) -> None:
        """Drop the parts of prompts that removed calls have left behind."""

    def close(self) -> None: ...


def newer_schema(name: str, version: int) -> str:
    return (
        f"the ledger {name} was written by a newer cachebill "
        f"(schema {version}; this one reads {SCHEMA_VERSION}). Upgrade cachebill"
    )
