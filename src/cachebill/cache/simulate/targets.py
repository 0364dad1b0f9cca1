"""Send the same calls to another model, host or tier, or at another effort."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from msgspec import structs

from cachebill.billing.price import price
from cachebill.cache.model.request import Observed, Request, context_tokens
from cachebill.cache.simulate.run import Recording, Scenario, simulate
from cachebill.catalog.cache_rules import CacheRules, Family, rules_for
from cachebill.catalog.efforts import efforts_for
from cachebill.catalog.tokenizers import token_ratio
from cachebill.core.call import Call
from cachebill.core.money import Money
from cachebill.core.prompt import Level, Marker, MarkerPlan
from cachebill.core.usage import Tokens, Usage, sum_of_tokens


class Target(NamedTuple):
    provider: str
    model: str
    upstream: str = ""
    tier: str | None = None  # None: the call's own


class Rebilled(NamedTuple):
    calls: list[Call]  # one for each that was given; the very same where nothing changed
    pings: int
    ping_costs: list[tuple[Call, Money]]


def rebill(calls: Sequence[Call], target_of: Callable[[Call], Target | None], scenario: Scenario) -> Rebilled:
    """Calls without a target stay where they are. `calls` are diagnosed and in time order."""
    moved = {id(call): _moved(call, target) for call in calls if call.rates and (target := target_of(call))}
    moved = {key: call for key, call in moved.items() if call.rates}
    recording, result = Recording(calls), Rebilled([], 0, [])
    requests = (_retargeted(one, moved.get(id(one.call), one.call)) for one in recording.requests())
    for call, one in zip(recording.calls, simulate(requests, scenario), strict=True):
        moved[id(call)] = with_input(one.request.call, one.tokens)
        if one.pings:
            result = result._replace(pings=result.pings + one.pings)
            result.ping_costs.append((call, one.ping_cost))
    return result._replace(calls=[moved.get(id(call), call) for call in calls])


def with_input(call: Call, sent: Tokens) -> Call:
    own = context_tokens(call)
    return with_tokens(call, structs.replace(sent, output=own.output, reasoning=own.reasoning))


def with_tokens(call: Call, tokens: Tokens) -> Call:
    """A copy whose own pass has these counts. A stated cost changes by as much as the computed one."""
    own, usage = context_tokens(call), call.usage
    if usage is None or call.rates is None or tokens == own:
        return call
    passes = tuple(structs.replace(one, tokens=tokens) if one.tokens is own else one for one in usage.passes)
    copy = structs.replace(
        call, usage=structs.replace(usage, tokens=usage.tokens - own + tokens, passes=passes)
    )
    price(copy)
    if copy.reported is not None and copy.computed is not None and call.computed is not None:
        copy.reported = (call.cost or 0) + copy.computed - call.computed
    return copy


def ratio_of(model: str, call: Call) -> Fraction:
    return (token_ratio(model, call.model) if model != call.model else None) or Fraction(1)


def _moved(call: Call, target: Target) -> Call:
    """With the counts that it had, in the target's tokens, as far as that caches at all."""
    usage, ratio = call.usage, ratio_of(target.model, call)
    assert usage
    rules, is_same_host = rules_for(target.provider, target.model), target.provider == call.provider

    def scaled(tokens: Tokens) -> Tokens:
        new = Tokens(*[round(count * ratio) for count in structs.astuple(tokens)])
        if rules.family is Family.NONE or (new.cache_read + new.written < rules.minimum and not is_in_place):
            return Tokens(new.prompt, output=new.output, reasoning=new.reasoning)
        if not rules.marked and not is_in_place:
            return structs.replace(
                new, input=new.input + new.written, cache_write_short=0, cache_write_long=0
            )
        return new

    is_in_place = is_same_host and target.model == call.model
    passes = tuple(
        structs.replace(one, tokens=scaled(one.tokens), model=one.model * is_in_place) for one in usage.passes
    )
    tier = target.tier if target.tier is not None else usage.tier
    tokens = sum_of_tokens(one.tokens for one in passes) if passes else scaled(usage.tokens)
    usage = Usage(tokens, tier, usage.region if is_same_host else "", usage.lower_bound, passes, usage.extras)
    copy = structs.replace(
        call, provider=target.provider, model=target.model, upstream=target.upstream, usage=usage
    )
    copy.account = call.account if is_same_host else ""
    price(copy)
    return copy


def _retargeted(request: Request, call: Call) -> Request:
    old = request.call
    if (call.provider, call.model, call.upstream) == (old.provider, old.model, old.upstream):
        return request if call is old else replace(request, call=call)
    ratio, seen = ratio_of(call.model, old), request.observed
    rules = rules_for(call.provider, call.model)
    rules = rules if call.prompt else structs.replace(rules, strips_thinking=False)
    # What the log's start shows was cached would be there too. A host's own misses stay with that host.
    warm = request.unchanged_blocks(seen.warm_keys) if seen and seen.warm_keys else request.warm
    observed = None
    if seen and seen.missed and (call.provider, call.upstream) == (old.provider, old.upstream):
        observed = Observed(round(seen.read * ratio), round(seen.expected * ratio), missed=True)
    offsets = [offset * ratio.numerator // ratio.denominator for offset in request.offsets]
    return replace(
        request,
        call=call,
        rules=rules,
        offsets=offsets,
        total=max(round(request.total * ratio), 1),
        plan=_plan(request, rules_for(old.provider, old.model, old.started), rules),
        upstream=call.upstream,
        counted=(),
        warm=warm if warm and offsets[warm - 1] >= rules.minimum else 0,
        observed=observed,
    )


def _plan(request: Request, before: CacheRules, rules: CacheRules) -> MarkerPlan:
    """Markers stay within a family. A move to markers puts them behind the instructions and at the end."""
    plan = request.plan
    if before.family is rules.family:
        return plan
    depths = {marker.depth for marker in plan.markers}
    if rules.family is Family.MARKERS and request.call.prompt:
        depths.update([node.depth for node in request.path if node.block.level is not Level.MESSAGES][-1:])
        depths.update([] if plan.explicit_only else [len(request.path) - 1])
    return MarkerPlan(tuple(Marker(depth) for depth in sorted(depths)[-rules.max_markers :]))


def effort_of(call: Call) -> str:
    return call.effort or efforts_for(call.provider, call.model).default


class EffortLevels:
    """What each model made per call at one effort. Some hosts count reasoning as output."""

    def __init__(self, calls: Iterable[Call], effort: str) -> None:
        self._effort = effort
        self._seen: dict[str, list[Tokens]] = defaultdict(list)
        self._counts_reasoning: set[str] = set()
        self.unknown: set[str] = set()  # the models that were never seen at this effort
        for call in calls:
            if call.tokens.reasoning:
                self._counts_reasoning.add(call.model)
            if call.usage and call.tokens.output and not call.usage.lower_bound and effort_of(call) == effort:
                self._seen[call.model].append(context_tokens(call))
        self._sums = {model: sum_of_tokens(seen) for model, seen in self._seen.items()}

    @property
    def seen(self) -> int:
        return sum(map(len, self._seen.values()))

    def applied(self, calls: Iterable[Call]) -> Iterator[Call]:
        for call in calls:
            if not call.tokens.output or effort_of(call) == self._effort:
                yield call
            elif sums := self._sums.get(call.model):
                kind = "reasoning" if call.model in self._counts_reasoning else "output"
                mean = round(getattr(sums, kind) / len(self._seen[call.model]))
                yield with_tokens(call, structs.replace(context_tokens(call), **{kind: mean}))
            else:
                self.unknown.add(call.model)
                yield call
