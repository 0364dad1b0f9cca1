"""Pick, group and add up priced calls."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, tzinfo
from typing import TypeVar

from msgspec.structs import astuple

from cachebill.core.call import Call
from cachebill.core.query import Group, Selection, Total
from cachebill.core.tally import total_of as total_of
from cachebill.core.tally import value_reader as value_reader
from cachebill.core.usage import Tokens, sum_of_tokens

T = TypeVar("T")
_EMPTY = astuple(Total())


def select(calls: Iterable[Call], selection: Selection) -> list[Call]:
    """A time range excludes calls without a time. An empty filter value matches calls that lack the key."""
    chosen = list(calls)
    if (since := selection.since) is not None:
        chosen = [call for call in chosen if call.started is not None and call.started >= since]
    if (until := selection.until) is not None:
        chosen = [call for call in chosen if call.started is not None and call.started < until]
    for key in dict(selection.where):
        wanted = {value or None for name, value in selection.where if name == key}
        read = value_reader(key, selection.zone)
        chosen = [call for call in chosen if (read(call) or None) in wanted]
    return chosen


def totals_by(calls: Sequence[Call], by: Sequence[str], zone: tzinfo = UTC) -> dict[Group, Total]:
    groups: dict[Group, list[Call]] = defaultdict(list)
    keys = zip(*[map(value_reader(key, zone), calls) for key in by], strict=True) if by else [()] * len(calls)
    for group, call in zip(keys, calls, strict=True):
        groups[group].append(call)
    return {tuple([value or None for value in group]): total_of(members) for group, members in groups.items()}


def combined(totals: Iterable[Total]) -> Total:
    columns = zip(_EMPTY, *map(astuple, totals), strict=True)
    return Total(*[sum_of_tokens(one) if type(one[0]) is Tokens else sum(one) for one in columns])  # type: ignore[arg-type]


def regrouped(
    cells: Iterable[tuple[Group, T]], keys: Sequence[str], by: Sequence[str]
) -> dict[Group, list[T]]:
    """Regroup cells that are grouped by `keys` under `by`, a subset of those keys."""
    places = [keys.index(key) for key in by]
    members = defaultdict(list)
    for group, cell in cells:
        members[tuple(group[place] for place in places)].append(cell)
    return members
