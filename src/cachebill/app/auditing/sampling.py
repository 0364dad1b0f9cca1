"""Choose the calls to replay where a ledger has too many, and say how many others each stands for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import chain, islice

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
from cachebill.ledger.rollups import DAY, HOUR, QUARTER

# A selection within these limits is replayed whole. A call with a prompt counts as ten without.
_MOST_CALLS = 100_000
_PROMPT_COST = 10
_MOST_BLOCKS = 2_000_000
# Otherwise, this many windows of consecutive calls are replayed, spread evenly over the selection.
_WINDOWS = 10
_WINDOW_CALLS = 500
_WINDOW_BLOCKS = 50_000
_FAMILY_CALLS = 30  # calls with one first block are replayed together, up to this many
_WARM_UP_SECONDS = HOUR  # what a call read of older entries, the replay takes from its counts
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
                windows.append(_first_calls(ledger, _narrowed_to(cell, selection)))
                add(windows[-1])

    misses = [call for key, calls in strata.items() if key.miss_group for call in calls.values()]
    relatives = list(_small_families(ledger, selection, misses))
    # A fix cannot be seen to mend a miss whose earlier call is not replayed too.
    replayed = {"", *(call.id for call in chain(*windows, *relatives))}
    add(call for call in chain(*relatives) if call.miss and call.miss.earlier_id in replayed)
    wholes = {key: combined(totals[cell] for cell in own) for key, own in cells.items()}
    weights: dict[str, Weight] = {}
    for key in (key for key in cells if key.miss_group):
        weights |= _weights(list(strata[key].values()), wholes[key].calls, wholes[key].lost, key)
    # The hits of a small family were sampled because of its miss, so they get that miss's weight.
    for family in relatives:
        weight = next(
            filter(None, (weights.get(record_key(call)) for call in family if call.miss)), Weight(0, 0)
        )
        for call in (call for call in family if not call.miss and cell_of(call) in keys):
            key, weights[record_key(call)] = keys[cell_of(call)], weight
            wholes[key].cost -= round((call.cost or 0) * weight.money)
            strata[key].pop(record_key(call), None)
    for key in (key for key in cells if not key.miss_group):
        weights |= _weights(list(strata[key].values()), wholes[key].calls, max(wholes[key].cost, 0), key)

    warm_up = (call for window in windows for call in earlier_calls(ledger.ledger, window, _WARM_UP_SECONDS))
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


def _first_calls(ledger: PricedLedger, selection: Selection) -> list[Call]:
    """The sums tell which hours hold these rare calls, so that no others are searched."""
    parts = (hour for day, _ in _parts(ledger, selection, DAY) for hour, _ in _parts(ledger, day, HOUR))
    calls = (call for part in parts for call in ledger.calls(part))
    return within_budget(islice(calls, _LEAST_MISSES), _WINDOW_BLOCKS)


def _parts(ledger: PricedLedger, selection: Selection, seconds: int) -> list[tuple[Selection, int]]:
    """The selection's days or hours in order, with their numbers of calls. Those without a time are first."""
    period, parts = "day" if seconds == DAY else "hour", []
    totals = ledger.totals(selection, [period])
    for name, calls in sorted((name or "", total.calls) for (name,), total in totals.items()):
        if name:
            local = datetime.strptime(name, PERIODS[period]).replace(tzinfo=selection.zone)
            start, end = local.timestamp(), (local + timedelta(seconds=seconds)).timestamp()
            since, until = max(start, selection.since or start), min(end, selection.until or end)
            parts.append((replace(selection, since=since, until=until), calls))
        else:
            parts.append((selection.narrowed(period, [""]), calls))
    return parts


def _part_at(parts: list[tuple[Selection, int]], rank: int) -> tuple[Selection, int, int]:
    """The part that holds the call of this rank, its number of calls, and the call's rank among those."""
    for part, calls in parts[:-1]:
        if rank < calls:
            return part, calls, rank
        rank -= calls
    return *parts[-1], rank


def _windows(ledger: PricedLedger, selection: Selection) -> Iterator[list[Call]]:
    days = _parts(ledger, selection, DAY)
    count = sum(calls for _, calls in days)
    for number in range(_WINDOWS):
        day, _, rank = _part_at(days, max(count * (2 * number + 1) // (2 * _WINDOWS) - _WINDOW_CALLS // 2, 0))
        hour, calls, rank = _part_at(_parts(ledger, day, HOUR), rank)
        if hour.since is None:
            yield _window(ledger, selection, _WINDOW_CALLS)
            continue
        start, span = hour.since, HOUR
        while span > QUARTER:  # the hour's calls may not fill it
            span //= 2
            half = replace(selection, since=start, until=start + span)
            first = min(combined(ledger.totals(half, ()).values()).calls, calls)
            if rank < first:
                calls = first
            else:
                start, rank, calls = start + span, rank - first, calls - first
        starts = (start + span * rank / calls, start)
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
