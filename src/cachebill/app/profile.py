"""The bill by what the prompts held."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from datetime import date
from decimal import Decimal
from fractions import Fraction
from typing import TypeVar

from msgspec import Struct

from cachebill.app.history import with_history
from cachebill.app.report import CAVEAT_KEYS, Breakdown, Sums
from cachebill.app.selection import make_selection
from cachebill.app.traffic import open_traffic
from cachebill.billing.currency import Converter
from cachebill.cache.profile.charges import Charge, Charges, CostlyItem
from cachebill.cache.profile.steps import steps_of
from cachebill.cache.profile.tools import ToolUse, server_of
from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.money import Money, to_usd_or_none
from cachebill.core.query import PERIODS, RATE_DAY, Group, Selection, Total, Traffic
from cachebill.core.tally import value_reader
from cachebill.sources.io.files import PathLike

K = TypeVar("K")
DEFAULT_KEYS = ("part", "name")
_ITEM_KEYS: dict[str, Callable[[Part, str], str]] = {
    "part": lambda part, name: part.value,
    "name": lambda part, name: name,
    "tool": lambda part, name: name,
    "server": lambda part, name: server_of(name),
}
OWN_KEYS = (*_ITEM_KEYS, "subagent")
CONTEXT_SIZES = (10_000, 50_000, 100_000, 200_000, 400_000)


class Row(Struct):
    keys: dict[str, str | None]
    cost: Money | None  # None where only calls without a price carried it
    shown: Money | None  # in the currency that was asked for
    share: float | None
    tokens_added: int
    tokens_billed: int
    count: int  # of items

    @property
    def cost_usd(self) -> Decimal | None:
        return to_usd_or_none(self.cost)


class SizeBand(Struct):
    above: int
    up_to: int | None
    calls: int = 0
    cost: Money = 0


class Profile(Struct):
    by: Sequence[str]
    sums: Sums
    rows: list[Row]  # periods in order; otherwise the dearest first
    items: list[CostlyItem]  # the dearest first, like the lists below
    unused_tools: list[Row]
    repeats: list[Row]
    context_sizes: list[SizeBand]
    currency: str
    rate: Fraction  # the average of the days, for amounts that are not in `rows`
    notes: list[str]
    warnings: list[str] = []  # on what could not be read

    @property
    def total(self) -> Total:
        return self.sums.usd


def profile(
    *paths: PathLike,
    by: str | Sequence[str] = DEFAULT_KEYS,
    since: str | date | None = None,
    until: str | date | None = None,
    timezone: str | None = None,
    where: Mapping[str, str] | None = None,
    currency: str = "USD",
) -> Profile:
    """What `cachebill profile` shows, for these files and folders or else for the ledger."""
    keys = [key.strip() for key in by.split(",")] if isinstance(by, str) else list(by)
    selection = make_selection(since, until, timezone, (where or {}).items())
    warnings: list[str] = []
    diagnosed = selection.needs_causes(keys)
    with closing(
        open_traffic(paths, diagnosed=diagnosed, with_content=True, warn=warnings.append)
    ) as traffic:
        result = make_profile(traffic, selection, keys, currency.upper())
    result.warnings = warnings
    return result


def make_profile(
    traffic: Traffic, selection: Selection, by: Sequence[str] = DEFAULT_KEYS, currency: str = "USD"
) -> Profile:
    converter = Converter(currency)
    call_keys = [key for key in by if key not in _ITEM_KEYS] + ([] if currency == "USD" else [RATE_DAY])
    readers = [_subagent if key == "subagent" else value_reader(key, selection.zone) for key in call_keys]
    chosen: set[int] = set()  # of the page of calls that is being followed

    def group_of(call: Call) -> Group | None:
        return tuple([read(call) or None for read in readers]) if id(call) in chosen else None

    charges, tools = Charges(group_of), ToolUse()
    bands = [SizeBand(*ends) for ends in zip((0, *CONTEXT_SIZES), (*CONTEXT_SIZES, None), strict=True)]
    for step in steps_of(with_history(traffic, selection, chosen), charges.close):
        charges.add(step)
        tools.add(step)
        if id(step.call) in chosen:
            band = bands[bisect_left(CONTEXT_SIZES, step.prompt)]
            band.calls, band.cost = band.calls + 1, band.cost + (step.call.cost or 0)

    breakdown = Breakdown(traffic, selection, CAVEAT_KEYS, converter)
    total, rate = breakdown.total.usd, breakdown.total.rate
    cells: dict[Group, Charge] = defaultdict(Charge)
    shown: dict[Group, Money] = defaultdict(int)
    unused: dict[Group, Charge] = defaultdict(Charge)
    for (group, part, name), charge in charges.cells.items():
        values = dict(zip(call_keys, group, strict=True))
        key = tuple([values[key] if key in values else _ITEM_KEYS[key](part, name) or None for key in by])
        cells[key].add(charge)
        day = values.get(RATE_DAY)
        shown[key] += converter.convert(charge.cost, date.fromisoformat(day) if day else None)
        if part is Part.TOOL_DEFINITION and tools.is_unused(name):
            unused[name,].add(charge)

    def rows(
        keys: Sequence[str], found: Mapping[Group, Charge], converted: Mapping[Group, Money]
    ) -> list[Row]:
        made = [
            _row(keys, key, one, converted.get(key, round(one.cost * rate)), total)
            for key, one in found.items()
        ]
        return sorted(made, key=_order)

    repeats: dict[Group, Charge] = {
        (part.value, name or None): one for (part, name), one in charges.repeats.items()
    }
    return Profile(
        by,
        breakdown.total,
        rows(by, cells, shown),
        sorted(charges.costliest, reverse=True),
        rows(["name"], unused, {}),
        rows(DEFAULT_KEYS, repeats, {}),
        [band for band in bands if band.calls],
        currency,
        rate,
        [*breakdown.caveats(), *converter.notes],
    )


def _subagent(call: Call) -> str:
    """Only a coding agent's log tells."""
    return call.thread and ("subagent" if SIDE_THREAD in call.thread else "main")


def _row(keys: Sequence[str], values: Group, charge: Charge, shown: Money, total: Total) -> Row:
    is_known = charge.cost or not total.unpriced_calls
    return Row(
        dict(zip(keys, values, strict=True)),
        charge.cost if is_known else None,
        shown if is_known else None,
        charge.cost / total.cost if is_known and total.cost else None,
        charge.tokens_added,
        charge.tokens_billed,
        charge.count,
    )


def _order(row: Row) -> tuple[object, ...]:
    periods = [value or "~" for key, value in row.keys.items() if key in PERIODS]
    return periods, -(row.cost or 0), -row.tokens_billed, str(row.keys)
