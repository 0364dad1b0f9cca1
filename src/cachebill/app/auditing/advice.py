"""The largest parts of the bill and the recommendations, from one walk through the conversations."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain

from cachebill.app.auditing.hosts import cheaper_hosts
from cachebill.app.history import whole_threads
from cachebill.cache.advise.findings import Review
from cachebill.cache.profile.charges import Charges
from cachebill.cache.profile.context import Step
from cachebill.cache.profile.steps import steps_of
from cachebill.cache.recommend.caching import from_findings, shorter_lifetime
from cachebill.cache.recommend.context import shorter_contexts
from cachebill.cache.recommend.judging import Scale, ranked
from cachebill.cache.simulate.conversations import senders_of
from cachebill.core.call import Call
from cachebill.core.content import Share
from cachebill.core.identity import in_time_order, record_key
from cachebill.core.miss import Weight
from cachebill.core.money import Money
from cachebill.core.query import Selection, Traffic
from cachebill.core.recommendation import Kind, Recommendation

_PARTS = 3
_NONE = Weight(0, 0)


def advise(
    traffic: Traffic,
    selection: Selection,
    calls: list[Call],
    weights: dict[str, Weight] | None,
    review: Review,
    bill: Money,
) -> tuple[list[Share], list[Recommendation]]:
    """`calls` are the selected ones, or with `weights` a sample of them. They are in time order."""
    is_sample = bool(weights)
    calls, weights = with_whole_threads(traffic, selection, calls, weights)
    times = weights or {}
    weight = (lambda call: times.get(record_key(call), _NONE).money) if times else None
    return _advise(calls, review, Scale(bill, weight, is_sample))


def with_whole_threads(
    traffic: Traffic, selection: Selection, calls: list[Call], weights: dict[str, Weight] | None
) -> tuple[list[Call], dict[str, Weight] | None]:
    """Add the other calls of their threads, without a weight."""
    threads = sorted({call.thread for call in calls if call.thread and not call.prompt})
    if threads and (weights or selection.where or selection.since is not None):
        weights = weights or {record_key(call): Weight() for call in calls}
        history = chain.from_iterable(whole_threads(traffic, selection, threads))
        calls = in_time_order(list({record_key(call): call for call in chain(history, calls)}.values()))
    return calls, weights


def _advise(calls: list[Call], review: Review, scale: Scale) -> tuple[list[Share], list[Recommendation]]:
    """Calls without weight only shape the contexts of the others."""
    weight = scale.weight
    charges = Charges[Fraction | int](lambda call: weight(call) or None if weight else 1)

    def charged() -> Iterator[Step]:
        for step in steps_of(calls, charges.close):
            charges.add(step)
            yield step

    found = list(from_findings(review.findings))
    wants_longer = {(one.client, one.app) for one in found if one.kind is not Kind.CACHE_FIX}
    for sender in senders_of(charged()):
        found += shorter_contexts(sender, scale, review.fixed_input)
        if (sender.client, sender.app) not in wants_longer:
            found += shorter_lifetime(sender, scale)
    found += cheaper_hosts(calls, scale)
    costs = charges.parts(lambda times: times)
    return [Share(*key, cost) for key, cost in costs.most_common(_PARTS) if cost > 0], ranked(found, scale)
