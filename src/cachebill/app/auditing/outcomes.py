"""What the changes that `apply` made have really saved, beside their forecasts."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from math import ceil, inf

from msgspec import Struct
from msgspec.structs import replace

from cachebill.app.applied_changes import Applied
from cachebill.app.auditing import memo
from cachebill.app.compare import Comparison, compare
from cachebill.app.selection import make_selection
from cachebill.core.agents import AGENT
from cachebill.core.query import Selection, Traffic
from cachebill.core.recommendation import Recommendation
from cachebill.ingest.repricing import PricedLedger

# Of use, on each side. This keeps the audit quick, and the two sides' work alike.
_DAYS = 14
_MOST_GROWTH = 1.1


class Outcome(Struct):
    changes: list[Applied]  # of one client with no call between them, so they can only be measured together
    comparison: Comparison | None  # None until there are calls on both sides
    has_earlier_calls: bool  # among the selected ones

    @property
    def saved_share(self) -> float | None:
        """Of what the later calls would have cost."""
        if not self.comparison or (saving := self.comparison.saving) is None:
            return None
        return saving / (self.comparison.after.sums.usd.cost + saving or 1)


def outcomes(
    traffic: Traffic, selection: Selection, history: list[Applied], currency: str
) -> Iterator[Outcome]:
    """For the clients that have selected calls. The periods are each change's own, whatever is selected."""
    present = traffic.totals(selection, [AGENT]) if history else {}
    for client in dict.fromkeys(one.forecast.client for one in history if (one.forecast.client,) in present):
        own = selection.narrowed(AGENT, [client])
        groups: list[list[Applied]] = []
        for one in (one for one in history if one.forecast.client == client):
            if not groups or _days(traffic, replace(own, since=groups[-1][-1].time, until=one.time)):
                groups.append([])
            groups[-1].append(one)
        times = [None, *(group[0].time for group in groups), None]
        for group, start, moment, end in zip(groups, times, times[1:], times[2:], strict=False):
            before, after = replace(own, since=start, until=moment), replace(own, since=moment, until=end)
            earlier, later = _days(traffic, before), _days(traffic, after)
            if len(earlier) > _DAYS:
                before = replace(before, since=make_selection(earlier[-_DAYS], None, own.zone).since)
            if len(later) > _DAYS:
                after = replace(after, until=make_selection(later[_DAYS], None, own.zone).since)
            comparison = _compared(traffic, before, after, currency) if earlier and later else None
            selected = replace(own, until=min(own.until or inf, group[0].time))
            yield Outcome(group, comparison, bool(_days(traffic, selected)))


def _compared(traffic: Traffic, before: Selection, after: Selection, currency: str) -> Comparison:
    """On a large ledger, the last comparison stands until the later side has grown by a tenth."""
    if not isinstance(traffic, PricedLedger):
        return compare(traffic, before, after, currency)
    name = traffic.ledger.name, before.where, before.until, currency, memo.terms_of(traffic)
    old, new = (traffic.totals(side, ())[()] for side in (before, after))
    if old.calls + new.calls >= memo.QUICK_CALLS and (known := memo.load(name, Comparison)):
        was, seen = known.before.sums.usd, known.after.sums.usd.calls
        if (was.calls, was.cost) == (old.calls, old.cost) and seen <= new.calls <= seen * _MOST_GROWTH:
            return known
    memo.save(name, result := compare(traffic, before, after, currency))
    return result


def outdated_by(advice: Recommendation, outcomes: Sequence[Outcome]) -> Applied | None:
    """The latest change of its kind, if its saving counts calls from before that."""
    changes = (one for outcome in outcomes if outcome.has_earlier_calls for one in outcome.changes)
    return max((one for one in changes if one.is_like(advice)), key=lambda one: one.time, default=None)


def with_caveat(advice: Recommendation, outcomes: Sequence[Outcome]) -> Recommendation:
    """Advice that was followed must not pass for a saving that is still to be had."""
    if (change := outdated_by(advice, outcomes)) is None:
        return advice
    moment = datetime.fromtimestamp(ceil(change.time)).astimezone()
    caveat = (
        f"Already applied on {moment.date()}: this saving counts calls from before. "
        f"What is left shows with --since {moment.isoformat()}"
    )
    return replace(advice, change=f"{advice.change} {caveat}")


def _days(traffic: Traffic, selection: Selection) -> list[str]:
    return sorted(day for (day,) in traffic.totals(selection, ["day"]) if day)
