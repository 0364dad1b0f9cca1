"""The table of `cachebill replay`, and who could follow each of its rows."""

from dataclasses import dataclass, replace

from cachebill.app.editing.switches import Switches
from cachebill.app.replay import scenario_for
from cachebill.cache.recommend.judging import Scale
from cachebill.cache.simulate.policies import POLICIES, RECIPES
from cachebill.cache.simulate.replay import LIFETIMES, Outcome, Replay, compare_policies
from cachebill.catalog.clients import cache_lifetime, client_of
from cachebill.core.query import Total
from cachebill.dashboard.queries.sample import Sample


@dataclass(frozen=True)
class Policies:
    replay: Replay
    unknown: list[str]  # the policies that these calls show too little for
    clients: list[str]  # the coding agents that made the calls; "" stands for applications

    def can_follow(self, policy: str) -> bool:
        """A coding agent places its own markers, and sends no pings."""
        if policy in LIFETIMES:
            return all(not client or cache_lifetime(client, LIFETIMES[policy]) for client in self.clients)
        if policy in ("no-cache", "keep-warm", *RECIPES):
            return self.clients == [""]
        return policy == "autopilot"

    @property
    def advised(self) -> Outcome | None:
        """The cheapest that can be followed, if it saves enough to be worth a change."""
        replay = self.replay
        best = min(
            (one for one in replay.outcomes if self.can_follow(one.policy)),
            key=lambda one: one.cost,
            default=None,
        )
        return best if best and replay.saving(best) >= Scale(replay.billed).least else None


def replay_policies(sample: Sample, total: Total) -> Policies:
    calls = sample.selected if sample.is_whole else sample.calls
    replay = compare_policies(calls, (), lambda name: scenario_for(Switches(), name), sample.convert)
    if not sample.is_whole:
        # The sample gives each policy's difference. The sums give the bill to which it is added.
        shift = total.cost - replay.billed
        outcomes = [replace(one, cost=one.cost + shift, tokens=None) for one in replay.outcomes]
        replay = replace(replay, billed=total.cost, outcomes=outcomes)
    replayed = {one.policy for one in replay.outcomes}
    clients = sorted({client_of(call) for call in calls if call.prompt or call.thread})
    return Policies(replay, [name for name in POLICIES if name not in replayed], clients)
