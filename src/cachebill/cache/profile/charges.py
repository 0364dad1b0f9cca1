"""Charge each call's cost to the entries that it carried, at the price that each really got.

Nearly all of a prompt has one price, so a conversation keeps a running sum of that price. An entry is only
visited when it has another price, changes, or its conversation ends.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from fractions import Fraction
from heapq import heappush, heappushpop
from typing import Generic, TypeVar

from msgspec import Struct

from cachebill.billing.price import rates_for
from cachebill.cache.model.request import context_tokens
from cachebill.cache.profile.context import INSTRUCTION_PARTS, Context, Entry, Step
from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.money import Money
from cachebill.core.usage import Pass, Rates, Tokens

G = TypeVar("G", bound=Hashable)
_FREE = Rates(0, 0, 0, 0, 0, 0)
_MOST_ITEMS = 20


class Charge(Struct, gc=False):
    cost: Money = 0
    tokens_added: int = 0  # counted once
    tokens_billed: int = 0  # counted on every call that carried them
    count: int = 0  # of the items added

    def add(self, other: "Charge") -> None:
        self.cost += other.cost
        self.tokens_added += other.tokens_added
        self.tokens_billed += other.tokens_billed
        self.count += other.count


class CostlyItem(Struct, order=True, gc=False):
    cost: Money
    part: Part
    name: str
    conversation: str
    step: int
    tokens: int
    calls: int  # that carried it


class _Meter(Struct, Generic[G], gc=False):
    group: G | None
    rate: Money = 0  # the sum of its calls' first prices
    calls: int = 0


class Charges(Generic[G]):
    """`group_of` gives None for a call that only shapes the context of later ones."""

    def __init__(self, group_of: Callable[[Call], G | None]) -> None:
        self._group_of = group_of
        self._meters: dict[Context, _Meter[G]] = {}
        self.cells: dict[tuple[G, Part, str], Charge] = defaultdict(Charge)  # by group, part and tool
        self.repeats: dict[tuple[Part, str], Charge] = defaultdict(Charge)
        self.costliest: list[CostlyItem] = []  # a heap

    def add(self, step: Step) -> None:
        call, context = step.call, step.context
        group = self._group_of(call)
        if (meter := self._meters.get(context)) is None:
            meter = self._meters[context] = _Meter(group)
        for entry in step.new:
            entry.rate_from, entry.call_from = meter.rate, meter.calls
        for entry, before in step.resized:
            self._settle(meter, entry, before)
            if not entry.tokens:
                self._rank(context, entry)
        if group != meter.group:
            for entry in context.entries:
                self._settle(meter, entry, entry.tokens)
            meter.group = group
        if group is None:
            return
        for entry in step.new:
            for charge in self._charges(group, entry) if entry.added else ():
                charge.tokens_added += entry.added
                charge.count += 1
        tokens, rates = context_tokens(call), call.rates or _FREE
        meter.rate += _add_surcharges(context.entries, tokens, rates)
        meter.calls += 1
        self._add_rest(group, call, tokens, rates)

    def close(self, context: Context) -> None:
        meter = self._meters.pop(context)
        for entry in context.entries:
            self._settle(meter, entry, entry.tokens)
            self._rank(context, entry)

    def parts(self, weight: Callable[[G], Fraction | int] = lambda _: 1) -> Counter[tuple[Part, str]]:
        """The cost by part and tool. One tool's definition is small, so definitions count as one part."""
        costs: Counter[tuple[Part, str]] = Counter()
        for (group, part, name), charge in self.cells.items():
            costs[part, "" if part in INSTRUCTION_PARTS else name] += round(charge.cost * weight(group))
        return costs

    def _charges(self, group: G, entry: Entry) -> tuple[Charge, ...]:
        charge = self.cells[group, _shown(entry.part), entry.name]
        return (charge, self.repeats[entry.part, entry.name]) if entry.is_repeat else (charge,)

    def _settle(self, meter: _Meter[G], entry: Entry, tokens: int) -> None:
        if (calls := meter.calls - entry.call_from) and tokens:
            assert meter.group is not None
            cost = tokens * (meter.rate - entry.rate_from) + entry.surcharge
            entry.cost += cost
            entry.calls += calls
            for charge in self._charges(meter.group, entry):
                charge.cost += cost
                charge.tokens_billed += tokens * calls
        entry.rate_from, entry.call_from, entry.surcharge = meter.rate, meter.calls, 0

    def _rank(self, context: Context, entry: Entry) -> None:
        heap = self.costliest
        is_full = len(heap) == _MOST_ITEMS
        if entry.cost > (heap[0].cost if is_full else 0) and entry.part not in (Part.OPENING, Part.UNKNOWN):
            facts = (entry.name, context.name, entry.step, entry.added, entry.calls)
            (heappushpop if is_full else heappush)(heap, CostlyItem(entry.cost, _shown(entry.part), *facts))

    def _add_rest(self, group: G, call: Call, tokens: Tokens, rates: Rates) -> None:
        """Output, the input of the call's other passes, and what the rates do not explain."""
        passes = call.usage.passes if call.usage else ()
        left = (call.cost or 0) - rates.input_cost(tokens)
        for one in passes or (Pass("message", tokens),):
            own = rates
            if one.tokens is not tokens:
                own = _pass_rates(call, one) or rates
                part = Part.SUMMARY if one.kind == "compaction" else Part.UNKNOWN
                left -= self._charge(group, part, one.tokens.prompt, own.input_cost(one.tokens))
            left -= self._charge(group, Part.OUTPUT, one.tokens.output, one.tokens.output * own.output)
            thought = one.tokens.reasoning
            left -= self._charge(group, Part.REASONING, thought, thought * own.reasoning)
        self._charge(group, Part.FEES if call.rates else Part.UNKNOWN, 0, left)

    def _charge(self, group: G, part: Part, tokens: int, cost: Money) -> Money:
        if tokens or cost:
            charge = self.cells[group, part, ""]
            charge.cost += cost
            charge.tokens_added += tokens
            charge.tokens_billed += tokens
        return cost


def _shown(part: Part) -> Part:
    return Part.ASSISTANT if part is Part.REASONING else part


def _pass_rates(call: Call, one: Pass) -> Rates | None:
    assert call.usage
    terms = (one.tokens.prompt, call.usage.tier, call.usage.region, call.upstream)
    return call.rates and rates_for(
        call.provider, one.model or call.model, call.started or call.committed, *terms
    )


def _add_surcharges(entries: list[Entry], tokens: Tokens, rates: Rates) -> Money:
    """Return the price of the prompt's first tokens, and charge later entries the difference to it."""
    spans = [
        (tokens.input, rates.input),
        (tokens.cache_write_short, rates.cache_write_short),
        (tokens.cache_write_long, rates.cache_write_long),
        (tokens.cache_read, rates.cache_read),
    ]  # from the end of the prompt to its start
    while len(spans) > 1 and not spans[-1][0]:
        spans.pop()
    first = spans.pop()[1]
    at, left = len(entries), 0
    for count, rate in spans:
        while count:
            if not left:
                at -= 1
                left = entries[at].tokens
            taken = left if left < count else count
            entries[at].surcharge += taken * (rate - first)
            count, left = count - taken, left - taken
    return first
