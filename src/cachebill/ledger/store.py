"""What a database has to do to hold a ledger."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

from cachebill.core.query import Group
from cachebill.ledger.anchors import Posting
from cachebill.ledger.entry import FORMAT, Entry
from cachebill.ledger.measures import Measures
from cachebill.ledger.rollups import Cube, TimeSpan

PAGE = 4000  # calls per transaction, so that no writer waits long
FIRST_PAGE = 500  # of a read, which may stop early

# The values allowed for each field or tag; an empty one stands for none.
Filters: TypeAlias = dict[str, list[str]]
Span: TypeAlias = tuple[float, float]  # of moments, without its end
Periods: TypeAlias = dict[Group, list[TimeSpan]]
Sums: TypeAlias = Iterable[tuple[Group, Sequence[str], Measures]]  # period, values of the keys, sums
# Stores rows again in today's format. It gets their format, facts and diagnosis.
Upgrade: TypeAlias = Callable[[list[tuple[int, str, str]]], None]


class Store(Protocol):
    """Every method raises `LedgerError` when the database fails."""

    name: str  # for messages; never holds a password

    def migrate(self, upgrade: Upgrade) -> None:
        """Hand over the rows of older formats, a page at a time. If interrupted, it goes on next time."""

    def transaction(self, writing: bool = False) -> AbstractContextManager[object]: ...

    def find(
        self, records: Collection[int], responses: Collection[int], moments: Collection[float]
    ) -> list[Entry]:
        """The entries with one of these hashes. A store may look only near the moments."""

    def write(self, removed: Sequence[Entry], added: Sequence[Entry]) -> None:
        """A changed entry is in both lists."""

    def pages(self, since: float, until: float, filters: Filters) -> Iterator[list[Entry]]:
        """In time order. Writing between two pages is allowed."""

    def waiting(self, engine: int, count: int) -> list[Entry]:
        """The earliest entries that this engine has not diagnosed."""

    def write_postings(self, postings: Sequence[Posting]) -> None: ...

    def postings(self, anchors: Collection[int], span: Span, count: int, earliest: bool) -> list[Posting]:
        """For each anchor, the earliest or else the latest ones of the span."""

    def grains(self, cube: Cube) -> Collection[int]: ...

    def buckets(self, since: float, until: float) -> list[TimeSpan]:
        """Spans of one of the `GRAINS` that hold all these calls."""

    def sums(self, cube: Cube | None, periods: Periods, keys: Sequence[str], filters: Filters) -> Sums:
        """Add up the cube's rollups, or the calls themselves if `cube` is None."""

    def tag_keys(self) -> list[str]: ...

    def known_parts(self, ids: Collection[int], until: float) -> Collection[int]:
        """Those of the ids that are stored, and will not be pruned before a call of this moment is."""

    def write_parts(self, parts: dict[int, str], until: float) -> None: ...

    def fetch_parts(self, ids: Collection[int], table: str = "prompts") -> Iterable[tuple[int, str]]:
        """Format 1 kept its parts in the table `parts`."""

    def notes(self, prefix: str) -> dict[str, str]:
        """The notes whose names have this prefix, keyed by the rest of the name."""

    def write_notes(self, notes: dict[str, str]) -> None:
        """An empty value removes a note."""

    def append_journal(self, message: str) -> None: ...

    def journal(self, cursor: int, count: int) -> tuple[list[str], int]: ...

    def prune(self, since: float, until: float) -> int: ...

    def close(self) -> None: ...


def newer_schema(name: str, version: int) -> str:
    return (
        f"the ledger {name} was written by a newer cachebill "
        f"(format {version}; this one reads {FORMAT}). Upgrade cachebill"
    )
