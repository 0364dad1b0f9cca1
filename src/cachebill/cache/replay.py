"""Bill recorded traffic again under other cache policies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cachebill.cache.floor import floor_cost
from cachebill.cache.keepwarm import DAILY_CAP, KeepWarm
from cachebill.cache.pings import Watched, ping_request, watch_marks
from cachebill.cache.policies import POLICIES, Policy
from cachebill.cache.repairs import Repair, chained, same_setting, same_upstream, stable_tools
from cachebill.cache.request import Request, context_tokens, is_modelled, measured
from cachebill.cache.threads import InputBill, replay_threads
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.money import Money
from cachebill.core.prompt import Lifetime
from cachebill.core.usage import Tokens

FLOOR = "floor"
# Counters show no blocks, so only the lifetime of the markers as they were placed can vary.
_LIFETIMES = {"short-lifetime": Lifetime.SHORT, "long-lifetime": Lifetime.LONG}
POLICY_NAMES = (*POLICIES, *_LIFETIMES, FLOOR)


@dataclass(frozen=True)
class Switches:
    """What may be done to requests. Each is off unless asked for."""

    optimize: bool = False
    stable_tools: bool = False
    keep_warm: bool = False
    pin: str | None = None
    effort: str | None = None
    daily_cap: Money = DAILY_CAP  # on keep-warm pings


@dataclass(frozen=True)
class Outcome:
    policy: str
    cost: Money  # the whole bill: output and fees are as they were
    input_cost: Money
    tokens: Tokens | None  # input only; the floor is no way of sending, so it has none
    pings: int = 0

    @property
    def hit_rate(self) -> float | None:
        return self.tokens.hit_rate if self.tokens else None


@dataclass(frozen=True)
class Replay:
    calls: int
    with_prompts: int
    with_counters: int  # the rest is unpriced or shows too little, and is billed as it was
    unpriced: int
    billed: Money
    billed_input: Money
    outcomes: list[Outcome] = field(default_factory=list)  # `as-sent` first

    def saving(self, outcome: Outcome) -> Money:
        """Against the modelled bill as sent, so that the model's errors cancel out."""
        return self.outcomes[0].cost - outcome.cost

    def times_floor(self, outcome: Outcome) -> float | None:
        floor = next((other.input_cost for other in self.outcomes if other.policy == FLOOR), None)
        return outcome.input_cost / floor if floor else None

    @property
    def model_error(self) -> float | None:
        """How far the modelled input bill as sent lies from the real one, as a share of it."""
        return self.outcomes[0].input_cost / self.billed_input - 1 if self.billed_input else None


class Replayer:
    def __init__(self, calls: Sequence[Call], switches: Switches) -> None:
        """`calls` are diagnosed and in time order. Switches apply to every policy but `as-sent`."""
        self._calls, self._switches = calls, switches
        self._prompted = [call for call in calls if is_modelled(call)]
        self._threaded = [call for call in calls if call.thread and not call.prompt and call.tokens.prompt]
        self._request = measured(self._prompted)

    def compare(self, only: Sequence[str] = ()) -> Replay:
        if unknown := set(only) - set(POLICY_NAMES):
            raise InputError(f"unknown policy {unknown.pop()!r}; use one of {', '.join(POLICY_NAMES)}")
        names = ["as-sent", "no-cache", *_LIFETIMES, "keep-warm"]
        if self._prompted:
            names = [*POLICIES, *(_LIFETIMES if self._threaded else ()), FLOOR]
        recorded = InputBill()
        for call in (*self._prompted, *self._threaded):
            recorded.add(call, context_tokens(call))
        unpriced = sum(call.cost is None for call in self._calls)
        billed = sum(call.cost or 0 for call in self._calls)
        replay = Replay(
            len(self._calls), len(self._prompted), len(self._threaded), unpriced, billed, recorded.cost
        )
        for name in dict.fromkeys(["as-sent", *(only or names)]):
            bill = self._bill(name)
            tokens = None if name == FLOOR else bill.tokens
            replay.outcomes.append(
                Outcome(name, billed - recorded.cost + bill.cost, bill.cost, tokens, bill.pings)
            )
        return replay

    def sent(self, name: str, bill: InputBill | None = None) -> Iterator[Request]:
        """Each request as the policy would have sent it."""
        bill = bill or InputBill()
        policy = POLICIES.get(name, Policy)()
        keep_warm: KeepWarm[Watched[None]] | None = self._keep_warm(name)
        for request in self._requests(name):
            for time, idle in keep_warm.due(request.time) if keep_warm is not None and request.time else ():
                policy.cache.serve(ping_request(*idle.payload[:2], time))
                bill.add_ping(idle.cost)
            bill.add(request.call, policy.serve(request))
            if keep_warm is not None:
                watch_marks(keep_warm, request, None)
            yield request

    def _bill(self, name: str) -> InputBill:
        if name == "no-cache":
            bill = InputBill()
            for call in self._threaded:
                bill.add(call, Tokens(context_tokens(call).prompt))
        else:
            bill = replay_threads(self._threaded, _LIFETIMES.get(name), self._keep_warm(name))
        if name != FLOOR:
            for _ in self.sent(name, bill):
                pass
            return bill
        policy = Policy()
        for request in self._requests(name):
            if not request.rules.marked:
                bill.add(request.call, policy.serve(request))
        bill.cost += floor_cost(request for request in self._requests(name) if request.rules.marked)
        return bill

    def _keep_warm(self, name: str) -> KeepWarm[Any] | None:
        wanted = name == "keep-warm" or (
            self._switches.keep_warm and name not in ("as-sent", "no-cache", FLOOR)
        )
        return KeepWarm(self._switches.daily_cap) if wanted else None

    def _requests(self, name: str) -> Iterator[Request]:
        switches = self._switches
        wanted: list[tuple[object, Callable[[], Repair]]] = [
            (switches.stable_tools, stable_tools),
            (switches.pin, lambda: same_upstream),
            (switches.effort, lambda: same_setting("effort")),
        ]
        repair = chained(make() for is_on, make in wanted if is_on and name != "as-sent")
        return (repair(self._request(call)) for call in self._prompted)
