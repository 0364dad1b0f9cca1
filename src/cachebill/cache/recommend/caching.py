"""Recommendations on the cache itself: the fixes of findings, and a lifetime that is longer than needed."""

from collections.abc import Iterator, Sequence

from cachebill.cache.recommend.judging import Scale
from cachebill.cache.simulate.conversations import Sender
from cachebill.cache.simulate.ranges import saving_range
from cachebill.cache.simulate.run import Recording, Scenario, simulate
from cachebill.cache.simulate.threads import condensed
from cachebill.catalog.cache_rules import rules_for
from cachebill.catalog.clients import cache_lifetime
from cachebill.core.call import Call
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.miss import Finding
from cachebill.core.money import Money
from cachebill.core.prompt import Lifetime
from cachebill.core.recommendation import Kind, Recommendation

_MOST_UNDATED = 0.05  # with more calls without a time, the pauses are not known


def from_findings(findings: Sequence[Finding]) -> Iterator[Recommendation]:
    for number, one in enumerate(findings):
        if one.saving and one.saving > 0:
            app = one.tags.get("app", "")
            yield Recommendation(
                one.kind, one.fix, *saving_range(one.saving), one.settings, one.client, app, number
            )


def shorter_lifetime(sender: Sender, scale: Scale) -> Iterator[Recommendation]:
    long = [call for call in sender.calls if call.tokens.cache_write_long and call.rates]
    if scale.total((call, _premium(call)) for call in long) < scale.least:
        return
    if sum(call.started is None for call in long) > len(long) * _MOST_UNDATED:
        return
    if sender.client:
        in_subagent = {SIDE_THREAD in call.thread for call in long}
        if not (
            change := cache_lifetime(sender.client, Lifetime.SHORT, False in in_subagent, True in in_subagent)
        ):
            return
        text, settings = change.sentence, change.settings
    else:
        rules = rules_for(long[0].provider, long[0].model)
        settings = {"ttl": rules.name(Lifetime.SHORT)}
        text = f'Set "ttl": "{settings["ttl"]}" wherever requests have "{rules.long_name}".'
    saving = scale.total(_savings(sender.calls))
    text += " The long lifetime costs more than the pauses that it bridges."
    yield Recommendation(Kind.LIFETIME, text, *saving_range(saving), settings, sender.client, sender.app)


def _premium(call: Call) -> Money:
    assert call.rates
    return call.tokens.cache_write_long * (call.rates.cache_write_long - call.rates.cache_write_short)


def _savings(calls: list[Call]) -> Iterator[tuple[Call, Money]]:
    recording = Recording(calls)
    as_sent = {id(one.request.call): one.cost for one in simulate(recording.requests(recording.with_prompts))}
    fewer = condensed(recording.calls)
    for call, one in zip(
        fewer, simulate(recording.requests(fewer), Scenario(lifetime=Lifetime.SHORT)), strict=True
    ):
        yield call, as_sent.get(id(call), call.cost or 0) - one.cost
