"""Price fixes by replaying the traffic with them. Both bills come from the model, so its errors cancel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from cachebill.cache.advise.misses import Fix, Misses
from cachebill.cache.model.request import Request, is_modelled, rules_of
from cachebill.cache.simulate.repairs import Repair, hold_settings, set_lifetime
from cachebill.cache.simulate.run import Recording, Scenario, simulate
from cachebill.cache.simulate.threads import AVOIDABLE, condensed
from cachebill.core.call import Call
from cachebill.core.miss import Cause, Weight
from cachebill.core.money import Money
from cachebill.core.usage import Tokens

# A joint replay mends the content, then places markers on it, gives them a lifetime and picks the cache.
_STAGES = {
    Cause.TOOLS_CHANGED: -1,  # its repair knows tool lists as they were sent
    Cause.SYSTEM_CHANGED: -1,
    **dict.fromkeys((Cause.BELOW_MINIMUM, Cause.NO_MARKER, Cause.MARKER_MISPLACED, Cause.LOOKBACK), 1),
    Cause.EXPIRED: 2,
    Cause.UPSTREAM_CHANGED: 3,
}


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fix, and the calls that it bears on, by `id()`."""

    misses: Misses
    fix: Fix
    changed: frozenset[int] = frozenset()
    replayed: frozenset[int] = frozenset()  # also those of other applications that share their cache

    def repair(self) -> Repair:
        """The fix as one repair, which leaves the requests of other applications alone."""
        scenario = self.fix.scenario or Scenario()
        repairs = [make() for make in scenario.repairs]

        def repair(request: Request) -> Request:
            if id(request.call) not in self.changed:
                return request
            for one in repairs:
                request = one(request)
            if scenario.held:
                request = hold_settings(request, scenario.held)
            return set_lifetime(request, scenario.lifetime) if scenario.lifetime else request

        return repair


def keep_warm_cap(candidates: list[Candidate]) -> Money | None:
    """That of the first fix that sends pings."""
    caps = (one.fix.scenario.keep_warm for one in candidates if one.fix.scenario)
    return next(filter(None, caps), None)


def _independent_sets(candidates: list[Candidate]) -> list[tuple[frozenset[Candidate], frozenset[int]]]:
    """Sets of fixes that share no call, each with its calls."""
    apart: list[tuple[frozenset[Candidate], frozenset[int]]] = []
    for candidate in (candidate for candidate in candidates if candidate.replayed):
        near = [one for one in apart if not one[1].isdisjoint(candidate.replayed)]
        joined = frozenset([candidate]).union(*[members for members, _ in near])
        apart = [one for one in apart if not one[0] <= joined]
        apart.append((joined, candidate.replayed.union(*[calls for _, calls in near])))
    return apart


class Savings:
    def __init__(self, recording: Recording, weight: Callable[[Call], Weight]) -> None:
        self._recording, self._weight = recording, weight
        self._known: dict[frozenset[Candidate], Money] = {}
        self._fixed: dict[frozenset[Candidate], dict[int, Tokens]] = {}
        self._as_sent: dict[int, Money] = {}  # by `id()` of the call

    def candidate(self, misses: Misses, fix: Fix) -> Candidate:
        if (scenario := fix.scenario) is None:
            return Candidate(misses, fix)
        priced = [call for call in misses.calls if call.rates]
        changed = [*misses.involved, *misses.reached()]
        replayed: set[int] = set()
        if any(map(is_modelled, priced)):
            starts = self._starts
            shared = {starts.get(id(call)) for call in (changed if fix.is_wide else misses.involved)}
            replayed.update(call for call, start in starts.items() if start in shared)
        if misses.cause in AVOIDABLE and not scenario.repairs and not all(call.prompt for call in priced):
            # A coding agent's setting holds for all its calls, also for those that gain nothing from it.
            replayed.update(id(call) for call in changed if call.thread and not call.prompt)
        return Candidate(misses, fix, frozenset(map(id, changed)), frozenset(replayed))

    def of(self, candidates: list[Candidate]) -> Money | None:
        """What these fixes save together. None if none of them can be replayed."""
        apart = _independent_sets(candidates)
        for members, calls in apart:
            if members not in self._known:
                self._known[members] = self._replay([one for one in candidates if one in members], calls)
        recovered = (self.loss(one.misses) for one in candidates if one.fix.recovers_loss)
        savings = [
            *[lost for lost in recovered if lost is not None],
            *[self._known[members] for members, _ in apart],
        ]
        return sum(savings) if savings else None

    def fixed_input(self, candidates: list[Candidate]) -> dict[int, Tokens]:
        """The input counts of calls with prompts once these fixes are made, by `id()` of the call."""
        self.of(candidates)
        sets = (self._fixed[members] for members, _ in _independent_sets(candidates))
        return {call: tokens for fixed in sets for call, tokens in fixed.items()}

    def loss(self, misses: Misses) -> Money | None:
        """None if none of these calls has a price."""
        losses = [
            call.miss.lost * self._weight(call).money
            for call in misses.calls
            if call.miss and call.miss.lost is not None
        ]
        return round(sum(losses)) if losses else None

    def best_together(self, candidates: list[Candidate]) -> list[Candidate]:
        """From the best fix down, each that adds to the saving. One fix can spoil another, or make it pay."""
        chosen: list[Candidate] = []
        for candidate in sorted(candidates, key=lambda candidate: -(self.of([candidate]) or 0)):
            if (self.of([*chosen, candidate]) or 0) > (self.of(chosen) or 0):
                chosen.append(candidate)
        return chosen

    @cached_property
    def _starts(self) -> dict[int, tuple[str, int]]:
        """Prompts with different first blocks have next to nothing to do with each other."""
        calls = self._recording.with_prompts
        return {id(call): (call.model, call.prompt.tip.path()[0].id) for call in calls if call.prompt}

    def _bill_as_sent(self, replayed: frozenset[int]) -> None:
        due = [call for call in self._recording.with_prompts if id(call) not in self._as_sent]
        chosen = [call for call in due if id(call) in replayed]
        # Only an automatic cache reads a part of another prompt's first block.
        calls = chosen if all(rules_of(call).marked for call in chosen) else due
        for result in simulate(self._recording.requests(calls)):
            self._as_sent[id(result.request.call)] = result.cost

    def _replay(self, candidates: list[Candidate], replayed: frozenset[int]) -> Money:
        candidates = sorted(candidates, key=lambda candidate: _STAGES.get(candidate.misses.cause, 0))
        scenarios = [candidate.fix.scenario or Scenario() for candidate in candidates]
        pings = Scenario(keep_warm=keep_warm_cap(candidates))
        for_prompts = replace(pings, repairs=tuple(candidate.repair for candidate in candidates))
        for_counters = replace(
            pings,
            held=tuple(name for one in scenarios for name in one.held),
            lifetime=next((one.lifetime for one in scenarios if one.lifetime), None),
        )
        recording, saving = self._recording, 0
        fixed = self._fixed[frozenset(candidates)] = {}
        self._bill_as_sent(replayed)
        for calls, scenario in (
            ([call for call in recording.with_prompts if id(call) in replayed], for_prompts),
            (condensed([call for call in recording.with_counters if id(call) in replayed]), for_counters),
        ):
            for call, result in zip(calls, simulate(recording.requests(calls), scenario), strict=True):
                # As sent, a call with counters only costs what was recorded.
                as_sent = self._as_sent[id(call)] if call.prompt else call.cost or 0
                if call.prompt:
                    fixed[id(call)] = result.tokens
                saving += round((as_sent - result.cost - result.ping_cost) * self._weight(call).money)
        return saving
