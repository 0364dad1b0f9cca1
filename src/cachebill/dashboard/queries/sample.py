"""The calls that a page replays: all that are selected, or a weighted sample of a large ledger."""

from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

from msgspec import structs

from cachebill.app.auditing.advice import with_whole_threads
from cachebill.app.auditing.memo import Reviewed
from cachebill.app.auditing.review import sampling_note
from cachebill.app.auditing.sampling import sample, whole_selection
from cachebill.billing.currency import Converter
from cachebill.cache.advise.findings import review
from cachebill.cache.advise.split import Cell
from cachebill.core.call import Call
from cachebill.core.identity import record_key
from cachebill.core.miss import Weight
from cachebill.core.money import Money
from cachebill.core.query import PERIODS, Selection, Traffic
from cachebill.core.tally import rate_day
from cachebill.ingest.repricing import PricedLedger

MOST_REPLAYED = 20_000  # of a ledger's calls


@dataclass(frozen=True)
class Sample:
    calls: list[Call]  # in time order. Those without a factor only shape the cache and the contexts
    factors: dict[str, float]  # by record: the calls that it stands for, times its day's exchange rate
    weights: dict[str, Weight] | None  # None where the calls are all that were selected
    keys: dict[Cell, Cell] | None  # that split the selection into findings

    @property
    def is_whole(self) -> bool:
        return self.weights is None

    def factor(self, call: Call) -> float:
        return self.factors.get(record_key(call), 0)

    def convert(self, money: Money, call: Call) -> Money:
        """A call's amount in US dollars as its part of the whole bill, in the currency to show."""
        return round(money * self.factor(call))

    @property
    def selected(self) -> list[Call]:
        return [call for call in self.calls if record_key(call) in self.factors]

    def review(self) -> Reviewed:
        """The findings of a sample, as the audit makes them, but without its recommendations."""
        found = review(self.calls, self.weights, self.keys)
        return Reviewed(found.findings, found.saving, [sampling_note(len(self.factors))])


def take_sample(traffic: Traffic, selection: Selection, count: int, converter: Converter) -> Sample:
    """`count` is the number of selected calls."""
    weights = keys = None
    if not isinstance(traffic, PricedLedger):
        calls = list(traffic.calls(selection))
    elif count <= MOST_REPLAYED and (whole := whole_selection(traffic, selection, count)) is not None:
        calls = whole
    else:
        calls, weights, keys = sample(traffic, selection)
    factors: dict[str, float] = {}
    for call in calls:
        if weight := (weights.get(record_key(call)) if weights else Weight()):
            rate = 1 if converter.currency == "USD" else converter.rate(rate_day(call))
            factors[record_key(call)] = 1 if weight.money == rate == 1 else float(weight.money * rate)
    if weights is None:  # a sample has the earlier calls of its threads already
        calls, _ = with_whole_threads(traffic, selection, calls, None)
    return Sample(calls, factors, weights, keys)


def newest(traffic: Traffic, selection: Selection, most: int) -> tuple[Selection, int]:
    """The newest whole hours that hold at most so many calls, at least one, and the calls left out."""
    hours = traffic.totals(selection, ["hour"])
    count = sum(total.calls for total in hours.values())
    timed = sorted(((hour, total.calls) for (hour,), total in hours.items() if hour), reverse=True)
    if count <= most or not timed:
        return selection, 0
    counts = list(accumulate(calls for _, calls in timed))
    last = max(sum(calls <= most for calls in counts) - 1, 0)
    start = datetime.strptime(timed[last][0], PERIODS["hour"]).replace(tzinfo=selection.zone).timestamp()
    return structs.replace(selection, since=max(start, selection.since or start)), count - counts[last]
