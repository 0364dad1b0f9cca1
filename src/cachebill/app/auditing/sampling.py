"""Choose the calls to replay where a ledger has too many, and say how many others each stands for."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from fractions import Fraction
from itertools import accumulate, chain, islice

from msgspec.structs import replace

from cachebill.billing.totals import combined, select, total_of
from cachebill.cache.advise.split import Cell, cell_of, split
from cachebill.core.call import Call
from cachebill.core.identity import record_key
from cachebill.core.miss import Weight
from cachebill.core.money import Money
from cachebill.core.query import PERIODS, Selection, Total
from cachebill.ingest.history import earlier_calls, within_budget
from cachebill.ingest.repricing import PricedLedger
from cachebill.ledger.anchors import family_of
from cachebill.ledger.entry import moment_of, moments_of
from cachebill.ledger.rollups import HOUR, QUARTER

# A selection within these limits is replayed whole. A call with a prompt counts as ten without.
_MOST_CALLS = 100_000
_PROMPT_COST = 10
_MOST_BLOCKS = 2_000_000
# Otherwise, this many windows of consecutive calls are replayed, spread evenly over the selection.
_WINDOWS = 10
_WINDOW_CALLS = 500
_WINDOW_BLOCKS = 50_000
_FAMILY_CALLS = 30  # calls with one first block are replayed together, up to this many
_LEAST_MISSES = 20  # of each finding. A rare finding gets more from outside the windows


def whole_selection(ledger: PricedLedger, selection: Selection, count: int) -> list[Call] | None:
    """All `count` selected calls, or None if they are too many to replay."""
    calls: list[Call] = []
    room, blocks = _MOST_CALLS - count, _MOST_BLOCKS
    for call in ledger.calls(selection) if room >= 0 else ():
        calls.append(call)
        if call.prompt:
            room, blocks = room - (_PROMPT_COST - 1), blocks - call.prompt.tip.depth
        if min(room, blocks) < 0:
            break
    return calls if min(room, blocks) >= 0 else None


def sample(
    ledger: PricedLedger, selection: Selection
) -> tuple[list[Call], dict[str, Weight], dict[Cell, Cell]]:
    """Calls in time order, their weights by record, and the keys that split the selection into findings.

    Calls without a weight are not billed. They only fill the cache for the others.
    """
    totals = {
        Cell(*[value or "" for value in group]): total
        for group, total in ledger.totals(selection, Cell._fields).items()
    }
    keys = split({cell: (_money(cell, total), total.calls) for cell, total in totals.items()})
    cells: dict[Cell, list[Cell]] = defaultdict(list)
    for cell, key in keys.items():
        cells[key].append(cell)
    strata: dict[Cell, dict[str, Call]] = {key: {} for key in cells}

    def add(calls: Iterable[Call]) -> None:
        for call in calls:
            if key := keys.get(cell_of(call)):  # a call stored after the totals were read has no key
                strata[key][record_key(call)] = call

    windows = list(_windows(ledger, selection))
    add(chain(*windows))
    for key in (key for key in cells if key.miss_group):
        largest = sorted(cells[key], key=lambda cell: -totals[cell].lost)
        for cell in largest[:_LEAST_MISSES]:
            if len(strata[key]) < min(_LEAST_MISSES, sum(totals[one].calls for one in largest)):
                windows.append(_window(ledger, _narrowed_to(cell, selection), _LEAST_MISSES))
                add(windows[-1])

    misses = [call for key, calls in strata.items() if key.miss_group for call in calls.values()]
    relatives = list(_small_families(ledger, selection, misses))
    add(call for call in chain(*relatives) if call.miss)
    wholes = {key: combined(totals[cell] for cell in own) for key, own in cells.items()}
    weights: dict[str, Weight] = {}
    for key in (key for key in cells if key.miss_group):
        weights |= _weights(list(strata[key].values()), wholes[key].calls, wholes[key].lost, key)
    # The hits of a small family were sampled because of its miss, so they get that miss's weight.
    for family in relatives:
        weight = weights.get(record_key(next(call for call in family if call.miss)), Weight(0, 0))
        for call in (call for call in family if not call.miss and cell_of(call) in keys):
            key, weights[record_key(call)] = keys[cell_of(call)], weight
            wholes[key].cost -= round((call.cost or 0) * weight.money)
            strata[key].pop(record_key(call), None)
    for key in (key for key in cells if not key.miss_group):
        weights |= _weights(list(strata[key].values()), wholes[key].calls, max(wholes[key].cost, 0), key)

    warm_up = (call for window in windows for call in earlier_calls(ledger.ledger, window))
    calls = {record_key(call): replace(call, diagnosis=None) for call in ledger.as_shown(warm_up, selection)}
    calls |= {record_key(call): call for call in chain(*windows, *relatives)}
    return sorted(calls.values(), key=moment_of), weights, keys


def _narrowed_to(cell: Cell, selection: Selection) -> Selection:
    for key, value in cell._asdict().items():
        selection = selection.narrowed(key, [value])
    return selection


def _small_families(ledger: PricedLedger, selection: Selection, misses: list[Call]) -> Iterator[list[Call]]:
    """All the selected calls that start like one of these, where they are few."""
    anchors = {family_of(call) for call in misses if call.prompt}
    found = ledger.ledger.postings(anchors, moments_of(selection)[0], _FAMILY_CALLS + 1, later=True)
    sizes = Counter(posting.anchor for posting in found)
    stored = ledger.ledger.calls_at([one for one in found if 1 < sizes[one.anchor] <= _FAMILY_CALLS])
    families = defaultdict(list)
    for call in select(ledger.as_shown(stored, selection), selection):
        families[family_of(call)].append(call)
    return (family for family in families.values() if any(call.miss for call in family))


def _window(ledger: PricedLedger, start: Selection, calls: int) -> list[Call]:
    return within_budget(islice(ledger.calls(start), calls), _WINDOW_BLOCKS)


def _windows(ledger: PricedLedger, selection: Selection) -> Iterator[list[Call]]:
    hours = sorted((hour or "", total.calls) for (hour,), total in ledger.totals(selection, ["hour"]).items())
    ends = list(accumulate(calls for _, calls in hours))
    for number in range(_WINDOWS):
        rank = max(ends[-1] * (2 * number + 1) // (2 * _WINDOWS) - _WINDOW_CALLS // 2, 0)
        hour, calls = hours[place := bisect_right(ends, rank)]
        if not hour:  # calls without a time come first
            yield _window(ledger, selection, _WINDOW_CALLS)
            continue
        start = datetime.strptime(hour, PERIODS["hour"]).replace(tzinfo=selection.zone).timestamp()
        rank, span = rank - (ends[place] - calls), HOUR
        while span > QUARTER:  # the hour's calls may not fill it
            span //= 2
            half = replace(selection, since=max(start, selection.since or start), until=start + span)
            first = min(combined(ledger.totals(half, ()).values()).calls, calls)
            if rank < first:
                calls = first
            else:
                start, rank, calls = start + span, rank - first, calls - first
        starts = (max(since, selection.since or since) for since in (start + span * rank / calls, start))
        windows = (_window(ledger, replace(selection, since=since), _WINDOW_CALLS) for since in starts)
        yield next(filter(None, windows), [])


def _money(cell: Cell, total: Total) -> Money:
    """Misses are measured by their loss, and the other calls by their cost."""
    return total.lost if cell.miss_group else total.cost


def _weights(calls: list[Call], count: int, money: Money, key: Cell) -> dict[str, Weight]:
    """The weights that scale `calls` up to this count and this amount."""
    if not calls:
        return {}
    times, sampled = Fraction(count, len(calls)), _money(key, total_of(calls))
    weight = Weight(times, Fraction(money, sampled) if sampled else times)
    return dict.fromkeys(map(record_key, calls), weight)
