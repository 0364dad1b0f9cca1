"""What the contexts held and cost, and what compacting them would change."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cachebill.cache.profile.charges import Charge, Charges
from cachebill.cache.profile.context import Step
from cachebill.cache.profile.steps import steps_of
from cachebill.cache.recommend.context import LIMITS
from cachebill.cache.simulate.context import ContextPolicy
from cachebill.cache.simulate.conversations import Sender, senders_of
from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.identity import record_key
from cachebill.core.money import Money
from cachebill.core.query import Total
from cachebill.core.recommendation import Kind, Recommendation
from cachebill.dashboard.queries.sample import Sample

_CURVES = 4


@dataclass(frozen=True)
class ThresholdCurve:
    """The whole bill, if one client or application compacted its conversations at each threshold."""

    client: str
    app: str
    as_sent: Money
    bills: dict[int, Money]  # by tokens of context, the lowest first
    advised: Recommendation | None


@dataclass(frozen=True)
class ContextStep:
    parts: Counter[Part]  # in tokens
    was_compacted: bool
    would_compact: bool  # under the advised threshold
    would_hold: int | None  # the tokens under that threshold; None where the context is being replaced


@dataclass(frozen=True)
class ContextHistory:
    steps: list[ContextStep]  # one for each call of a conversation
    advised: Recommendation | None
    saving: Money  # in this conversation

    @property
    def compactions(self) -> int:
        return sum(step.would_compact for step in self.steps)


class Contexts:
    def __init__(self, sample: Sample, total: Total) -> None:
        self._sample, self._total = sample, total
        self._charges = Charges[float](lambda call: sample.factor(call) or None)
        self._senders = senders_of(self._charged_steps())

    def _charged_steps(self) -> Iterator[Step]:
        for step in steps_of(self._sample.calls, self._charges.close):
            self._charges.add(step)
            yield step

    def costs(self) -> dict[tuple[Part, str], Charge]:
        """By part and tool. A sample's are scaled to the whole bill."""
        cells = self._charges.cells
        weighed = sum(charge.cost * factor for (factor, _, _), charge in cells.items())
        scale = 1 if self._sample.is_whole or not weighed else self._total.cost / weighed
        costs: dict[tuple[Part, str], Charge] = defaultdict(Charge)
        for (factor, part, name), charge in cells.items():
            costs[part, name].add(Charge(round(charge.cost * factor * scale), 0, charge.tokens_billed))
        return costs

    def curves(self, recommendations: Sequence[Recommendation]) -> list[ThresholdCurve]:
        """For the senders whose bill a threshold changes, the largest saving first."""
        curves = []
        for sender in self._senders:
            advised = _compaction_for(sender, recommendations)
            largest = max(one.largest for one in sender.conversations)
            limits = [limit for limit in LIMITS if limit < largest][:: 1 if self._sample.is_whole else 2]
            changes = {
                limit: self._change(sender, limit)
                for limit in sorted({*limits, *([advised.tokens] if advised else [])})
            }
            if any(changes.values()):
                bills = {limit: self._total.cost + change for limit, change in changes.items()}
                curves.append(ThresholdCurve(sender.client, sender.app, self._total.cost, bills, advised))
        return sorted(curves, key=lambda curve: min(curve.bills.values()))[:_CURVES]

    def _change(self, sender: Sender, limit: int) -> Money:
        changes = sender.changes(ContextPolicy(compact_at=limit))
        return sum([self._sample.convert(one.cost, one.call) for one in changes])

    def history(self, calls: list[Call], recommendations: Sequence[Recommendation]) -> ContextHistory:
        records = set(map(record_key, calls))
        sender = next(
            (one for one in self._senders if not records.isdisjoint(map(record_key, one.calls))), None
        )
        advised = _compaction_for(sender, recommendations) if sender else None
        found = sender.changes(ContextPolicy(compact_at=advised.tokens)) if sender and advised else ()
        changes = {record_key(one.call): one for one in found if record_key(one.call) in records}
        steps = []
        for step in steps_of(calls):
            change = changes.get(record_key(step.call))
            edits, size = (change.edits, step.prompt + change.tokens.prompt) if change else (0, step.prompt)
            steps.append(
                ContextStep(_parts(step), step.is_compacted, bool(edits), None if edits else size or None)
            )
        saving = -sum(self._sample.convert(one.cost, one.call) for one in changes.values())
        return ContextHistory(steps, advised, saving)


def _compaction_for(sender: Sender, recommendations: Sequence[Recommendation]) -> Recommendation | None:
    own = (one for one in recommendations if (one.client, one.app) == (sender.client, sender.app))
    return next((one for one in own if one.kind is Kind.COMPACT), None)


def _parts(step: Step) -> Counter[Part]:
    """Only the latest step's context can be read, since the next one changes it."""
    parts: Counter[Part] = Counter()
    for entry in step.context.entries:
        parts[Part.ASSISTANT if entry.part is Part.REASONING else entry.part] += entry.tokens
    return parts
