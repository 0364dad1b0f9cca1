"""What a change really saved: the calls before it against those after it."""

from collections import Counter
from collections.abc import Hashable, Iterable
from fractions import Fraction

from msgspec import Struct
from msgspec.structs import replace

from cachebill.app.history import with_history
from cachebill.app.report import CAVEAT_KEYS, Breakdown, Sums
from cachebill.app.selection import condition
from cachebill.billing.currency import Converter
from cachebill.cache.profile.charges import Charges
from cachebill.cache.profile.comparison import FEWEST_CONVERSATIONS, Effects, Sample, effects, sample_of
from cachebill.cache.profile.context import Context, Step
from cachebill.cache.profile.steps import steps_of
from cachebill.cache.simulate.compactions import is_summary_call
from cachebill.core.content import Part
from cachebill.core.errors import InputError
from cachebill.core.identity import PING_TAGS
from cachebill.core.money import Money
from cachebill.core.query import Selection, Traffic

_MOVED_PARTS = 5
_LEAST_MOVE = 0.005  # of the earlier cost per call


class Side(Struct):
    sums: Sums
    calls: int  # with a price, like the figures below
    conversations: int
    mean_context: int

    def if_priced(self, figure: int) -> int | None:
        """A figure over the priced calls is unknown where there are only others."""
        return figure if self.calls or not self.sums.usd.calls else None

    @property
    def per_call(self) -> Money | None:
        return self.sums.usd.cost // self.calls if self.calls else None

    @property
    def per_conversation(self) -> Money | None:
        return self.sums.usd.cost // self.conversations if self.conversations else None


class MovedPart(Struct):
    part: Part
    name: str
    before: Money  # per call
    after: Money

    @property
    def distance(self) -> Money:
        return abs(self.after - self.before)


class Comparison(Struct):
    """Amounts are in US dollars. `rate` converts them."""

    before: Side
    after: Side
    effects: Effects | None  # None if a side has no priced call
    moved: list[MovedPart]  # the largest move first
    currency: str
    notes: list[str]

    @property
    def rate(self) -> Fraction:
        old, new = self.before.sums, self.after.sums
        return Sums(old.usd + new.usd, old.shown + new.shown).rate

    @property
    def saving(self) -> Money | None:
        """What the later calls would have cost at the earlier efficiency and prices, less what they did."""
        return -self.effects.efficiency - self.effects.price if self.effects else None

    @property
    def interval(self) -> tuple[Money, Money] | None:
        if self.saving is None or not self.effects or (margin := self.effects.margin) is None:
            return None
        return self.saving - margin, self.saving + margin

    @property
    def verdict(self) -> str:
        if (interval := self.interval) is None:
            return "too_little_data"
        return "saved" if interval[0] > 0 else "cost_more" if interval[1] < 0 else "no_clear_change"


def split_at(selection: Selection, moment: float) -> tuple[Selection, Selection]:
    if not (selection.since or 0) < moment < (selection.until or float("inf")):
        raise InputError("--at must lie between --since and --until")
    return replace(selection, until=moment), replace(selection, since=moment)


def with_conditions(selection: Selection, conditions: Iterable[str]) -> Selection:
    """Each is KEY=VALUE, and replaces the selection's values of that key."""
    own = [condition(text) for text in conditions]
    others = [one for one in selection.where if one[0] not in dict(own)]
    return replace(selection, where=(*others, *own))


def compare(traffic: Traffic, before: Selection, after: Selection, currency: str = "USD") -> Comparison:
    converter = Converter(currency)
    notes: list[str] = []
    (old, old_samples, old_parts), (new, new_samples, new_parts) = (
        _side(traffic, selection, converter, notes, name)
        for name, selection in (("Before", before), ("After", after))
    )
    moved = [
        MovedPart(*key, old_parts[key] // old.calls, new_parts[key] // new.calls)
        for key in ({**old_parts, **new_parts} if old.calls and new.calls else ())
    ]
    least = (old.per_call or 0) * _LEAST_MOVE
    moved = sorted((one for one in moved if one.distance > least), key=lambda one: -one.distance)
    if min(old.conversations, new.conversations) < FEWEST_CONVERSATIONS:
        notes.append(
            f"There is too little data for an interval: each side needs {FEWEST_CONVERSATIONS} "
            f"conversations, and they have {old.conversations:,} and {new.conversations:,}."
        )
    if undated := _undated_calls(traffic, before, after):
        notes.append(f"On neither side: {undated:,} of the calls, which have no time.")
    found = effects(old_samples, new_samples) if old_samples and new_samples else None
    return Comparison(old, new, found, moved[:_MOVED_PARTS], currency, [*notes, *converter.notes])


def _undated_calls(traffic: Traffic, before: Selection, after: Selection) -> int:
    """Those that only the split by time leaves out."""
    if before.until is None or before.since is not None or after.until is not None:
        return 0
    months = traffic.totals(replace(before, until=None), ["month"])
    return sum(total.calls for (month,), total in months.items() if not month)


def _side(
    traffic: Traffic, selection: Selection, converter: Converter, notes: list[str], name: str
) -> tuple[Side, list[Sample], Counter[tuple[Part, str]]]:
    chosen: set[int] = set()
    charges = Charges[bool](lambda call: id(call) in chosen or None)
    samples: list[Sample] = []
    numbers: dict[Hashable, int] = {}
    latest: dict[int, tuple[Step, Sample]] = {}  # of each context

    def close(context: Context) -> None:
        charges.close(context)
        latest.pop(context.number, None)

    for step in steps_of(with_history(traffic, selection, chosen), close):
        charges.add(step)
        call, previous = step.call, latest.pop(step.context.number, None)
        if previous and is_summary_call(previous[0], step):
            previous[1].is_work = False
        if id(call) not in chosen or call.cost is None or not (call.cost or step.prompt):
            continue
        if PING_TAGS.items() <= call.tags.items():
            samples.append(
                replace(sample_of(call, samples[-1].conversation if samples else 0), is_work=False)
            )
            continue
        # A session holds its subagents, and calls whose log shows no conversation.
        key = call.session or (step.context.number if call.is_comparable else -len(samples) - 1)
        samples.append(sample_of(call, numbers.setdefault(key, len(numbers))))
        if call.is_comparable:
            latest[step.context.number] = step, samples[-1]
    breakdown = Breakdown(traffic, selection, CAVEAT_KEYS, converter)
    notes += [f"{name}: {note}" for note in breakdown.caveats() if "subscription" not in note]
    context = sum(one.prompt for one in samples) // (len(samples) or 1)
    return Side(breakdown.total, len(samples), len(numbers), context), samples, charges.parts()
