"""Add up log files while they are read, each batch in the process that reads it.

A call may have several records. These are subtracted from the sums again, joined, and added once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count

from msgspec import Raw, Struct, json

from cachebill.billing.price import price
from cachebill.billing.totals import combined, regrouped, select, totals_by
from cachebill.core.call import Call
from cachebill.core.identity import ITEMISED_BY, METERED, counts_key, may_be_replayed, record_key
from cachebill.core.joining import distinct
from cachebill.core.query import Group, Selection, Total
from cachebill.sources.io.batches import Progress
from cachebill.sources.io.files import PathLike
from cachebill.sources.read import digest_calls
from cachebill.sources.running_totals import RunningTotal, with_totals

_Cells = list[tuple[Group, Total]]
_CALL = json.Decoder(Call)
_NO_NAME = hash("")


class _Batch(Struct, array_like=True, gc=False):
    # Both are JSON, since their integers can be too large for the msgpack that processes exchange.
    cells: bytes
    packed_calls: memoryview  # unpriced
    # A hash for each call. Forked processes hash alike, and a collision only costs a full comparison.
    records: list[int]
    responses: list[int]
    sessions: list[int]
    may_hold_replays: bool
    origins: set[tuple[str, str]]  # source and provider
    tag_keys: set[str]
    has_uncounted: bool
    has_metered_agent: bool

    def places_of(self, records: set[int], responses: set[int], sessions: set[int]) -> list[int]:
        """The positions of the calls that have any of these hashes."""
        pairs = (self.records, records), (self.responses, responses), (self.sessions, sessions)
        found = [compress(count(), map(wanted.__contains__, hashes)) for hashes, wanted in pairs if wanted]
        return sorted(set(chain(*found)))

    def unpack(self, places: list[int]) -> list[Call]:
        packed = json.decode(self.packed_calls, type=list[Raw]) if places else []
        return [_CALL.decode(packed[place]) for place in places]

    def unpack_all(self) -> Iterator[Call]:
        """This is lazy, so that only one batch of copies is in memory at a time."""
        yield from json.decode(self.packed_calls, type=list[Call])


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
        batches, reading = digest_calls(paths, self._digest, _Batch, progress=progress)
        running, self.problems = reading.totals, reading.problems
        origins = {origin for batch in batches for origin in batch.origins}
        self.providers = {provider for _, provider in origins}
        sources = {source for source, _ in origins}
        is_mixed = len(sources) > 1
        # An estimate needs the prompts. A run's sum, or a call without an id, is matched among all others.
        self.needs_all_calls = any(map(sources.issuperset, ITEMISED_BY.items())) or any(
            one.has_uncounted or (is_mixed and one.has_metered_agent) for one in batches
        )
        self._tag_keys = {key for batch in batches for key in batch.tag_keys}
        # The records that `distinct` might join or drop, and those that a running total might add to.
        by_response = is_mixed or any(batch.may_hold_replays for batch in batches)
        records = _repeated(batch.records for batch in batches)
        responses = _repeated(batch.responses for batch in batches if by_response)
        sessions = {hash(total.session) for total in running}
        copies = [batch.places_of(records, responses, sessions) for batch in batches]
        self._cells = self._without_copies(batches, copies, running)

    def totals(self, selection: Selection, by: Sequence[str]) -> dict[Group, Total]:
        assert selection == self._selection, "only one selection was added up"
        members = regrouped(self._cells, self._by, by)
        # A group can be left empty by the copies that were taken out.
        return {group: total for group, cells in members.items() if (total := combined(cells)).calls}

    def tag_keys(self) -> list[str]:
        return sorted(self._tag_keys)

    def close(self) -> None:
        """The files were closed when they had been read."""

    def _without_copies(
        self, batches: list[_Batch], copies: list[list[int]], running: list[RunningTotal]
    ) -> _Cells:
        cells: _Cells = []
        counted: list[Call] = []
        to_join: list[Iterable[Call]] = []
        for batch, places in zip(batches, copies, strict=True):
            if 2 * len(places) > len(batch.records):  # quicker to add up anew than to correct
                to_join.append(batch.unpack_all())
            else:
                cells += json.decode(batch.cells, type=_Cells)
                to_join.append(calls := batch.unpack(places))
                counted += calls
        cells += self._sum(distinct(with_totals(chain.from_iterable(to_join), running)))
        return cells + [(group, Total() - total) for group, total in self._sum(counted)]

    def _digest(self, calls: list[Call]) -> _Batch:
        packed = json.encode(calls)
        return _Batch(
            cells=json.encode(self._sum(calls)),
            packed_calls=memoryview(packed),
            records=list(map(hash, map(record_key, calls))),
            responses=[hash(call.response_id) for call in calls],
            sessions=[hash(call.session) for call in calls],
            may_hold_replays=any(map(may_be_replayed, calls)),
            origins={(call.source, call.provider) for call in calls},
            tag_keys={key for call in calls if call.labels for key in call.labels},
            has_uncounted=any(call.is_uncounted for call in calls),
            has_metered_agent=any(call.source in METERED and counts_key(call) for call in calls),
        )

    def _sum(self, calls: Iterable[Call]) -> _Cells:
        chosen = select(calls, self._selection)
        for call in chosen:
            price(call)
        return list(totals_by(chosen, self._by, self._selection.zone).items())


def _repeated(hashes: Iterable[list[int]]) -> set[int]:
    return {name for name, times in Counter(chain.from_iterable(hashes)).items() if times > 1} - {_NO_NAME}
