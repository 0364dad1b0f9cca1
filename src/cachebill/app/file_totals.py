"""Add up log files while they are read, each batch in the process that reads it.

A call may be on record in several batches. Such records are taken out of the sums again, and put back as one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count
from operator import or_

from msgspec import Raw, Struct, json, msgpack

from cachebill.billing.price import price
from cachebill.billing.totals import combined, select, totals_by
from cachebill.core.call import Call
from cachebill.core.identity import distinct
from cachebill.core.query import Group, Selection, Total
from cachebill.sources.batches import Progress
from cachebill.sources.files import PathLike
from cachebill.sources.read import digest_calls

_Cells = list[tuple[Group, Total]]
_CALL = msgpack.Decoder(Call)


class _Batch(Struct, array_like=True, gc=False):
    cells: bytes  # as JSON, since msgpack has no integers as large as money
    packed_calls: memoryview  # unpriced
    # A hash for each call. Forked processes hash alike, and a chance match only costs a closer look.
    records: list[int]
    responses: list[int]
    origins: set[tuple[str, str]]  # source and provider
    tag_keys: set[str]


class FileTotals:
    """The `Totals` of one selection, by the keys given or by some of them."""

    def __init__(
        self,
        paths: Sequence[PathLike],
        selection: Selection,
        by: Sequence[str],
        progress: Progress | None = None,
    ) -> None:
        self._selection, self._by = selection, by
        batches, self.problems = digest_calls(paths, self._digest, _Batch, progress=progress)
        origins = {origin for batch in batches for origin in batch.origins}
        self.providers = {provider for _, provider in origins}
        self._tag_keys = {key for batch in batches for key in batch.tag_keys}
        self._cells = self._without_copies(batches, across_formats=len({source for source, _ in origins}) > 1)

    def totals(self, selection: Selection, by: Sequence[str]) -> dict[Group, Total]:
        assert selection == self._selection, "only one selection was added up"
        places = [self._by.index(key) for key in by]
        members = defaultdict(list)
        for group, total in self._cells:
            members[tuple(group[place] for place in places)].append(total)
        return {group: total for group, cells in members.items() if (total := combined(cells)).calls}

    def tag_keys(self) -> list[str]:
        return sorted(self._tag_keys)

    def close(self) -> None:
        """The files were closed when they had been read."""

    def _without_copies(self, batches: list[_Batch], across_formats: bool) -> _Cells:
        cells: _Cells = []
        counted: list[Call] = []

        def doubtful(batch: _Batch, places: list[int]) -> list[Call]:
            if 2 * len(places) > len(batch.records):  # quicker to add up anew than to correct
                return msgpack.decode(batch.packed_calls, type=list[Call])
            cells.extend(json.decode(batch.cells, type=_Cells))
            packed = msgpack.decode(batch.packed_calls, type=list[Raw]) if places else []
            calls = [_CALL.decode(packed[place]) for place in places]
            counted.extend(calls)
            return calls

        joined = distinct(
            chain.from_iterable(map(doubtful, batches, _possible_copies(batches, across_formats)))
        )
        return cells + self._sum(joined) + [(group, Total() - total) for group, total in self._sum(counted)]

    def _digest(self, records: dict[str, Call]) -> _Batch:
        calls = list(records.values())
        packed = msgpack.encode(calls)
        return _Batch(
            cells=json.encode(self._sum(calls)),
            packed_calls=memoryview(packed),
            records=list(map(hash, records)),
            responses=[hash(call.response_id) for call in calls],
            origins={(call.source, call.provider) for call in calls},
            tag_keys={key for call in calls if call.labels for key in call.labels},
        )

    def _sum(self, calls: Iterable[Call]) -> _Cells:
        chosen = select(calls, self._selection)
        for call in chosen:
            price(call)
        return list(totals_by(chosen, self._by, self._selection.zone).items())


def _possible_copies(batches: list[_Batch], across_formats: bool) -> Iterator[list[int]]:
    """For each batch, the places of the records that `distinct` might join with another."""
    repeated: set[int] = set()
    seen: set[int] = set()
    for batch in batches:
        repeated |= seen.intersection(batch.records)
        seen.update(batch.records)
    if across_formats:
        counts = Counter(chain.from_iterable(batch.responses for batch in batches))
        repeated.update(response for response, times in counts.items() if times > 1 and response != hash(""))
    for batch in batches:
        marks = map(repeated.__contains__, batch.records)
        if across_formats:
            marks = map(or_, marks, map(repeated.__contains__, batch.responses))
        yield list(compress(count(), marks))
