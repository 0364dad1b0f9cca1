"""Bill recorded traffic again under other cache policies."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import tee
from typing import TypeAlias

from cachebill.billing.price import reprice
from cachebill.cache.model.request import Request, context_tokens
from cachebill.cache.simulate.floor import floor_cost
from cachebill.cache.simulate.policies import POLICIES
from cachebill.cache.simulate.run import Recording, Result, Scenario, simulate
from cachebill.cache.simulate.threads import condensed
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.money import Money
from cachebill.core.prompt import Lifetime
from cachebill.core.usage import NO_TOKENS, Tokens, sum_of_tokens

FLOOR, SCENARIO = "floor", "scenario"
LIFETIMES = {"short-lifetime": Lifetime.SHORT, "long-lifetime": Lifetime.LONG}
POLICY_NAMES = (*POLICIES, *LIFETIMES, FLOOR)
Convert: TypeAlias = Callable[[Money, Call], Money]  # from USD, at the rate of the call's day


@dataclass(frozen=True)
class Outcome:
    policy: str
    cost: Money  # the whole bill
    input_cost: Money
    tokens: Tokens | None  # the floor is no way of sending, so it has none
    pings: int = 0
    cost_range: tuple[Money, Money] | None = None  # where the cost rests on assumptions
    is_known: bool = True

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
    notes: list[str] = field(default_factory=list)  # on the scenario

    def saving(self, outcome: Outcome) -> Money:
        """Against the modelled bill as sent, so that the model's errors cancel out."""
        return self.outcomes[0].cost - outcome.cost

    def times_floor(self, outcome: Outcome) -> float | None:
        floor = next((other.input_cost for other in self.outcomes if other.policy == FLOOR), None)
        return outcome.input_cost / floor if floor and outcome.policy != SCENARIO else None

    @property
    def model_error(self) -> float | None:
        """How far the modelled input bill as sent lies from the real one, as a share of it."""
        return self.outcomes[0].input_cost / self.billed_input - 1 if self.billed_input else None


def compare_policies(
    calls: Sequence[Call], only: Sequence[str], scenario_for: Callable[[str], Scenario], convert: Convert
) -> Replay:
    """`calls` are diagnosed and in time order."""
    if unknown := set(only) - set(POLICY_NAMES):
        raise InputError(f"unknown policy {unknown.pop()!r}; use one of {', '.join(POLICY_NAMES)}")
    recording = Recording(calls)
    names = ["as-sent", "no-cache", *LIFETIMES, "keep-warm"]
    if recording.with_prompts:
        names = [*POLICIES, *(LIFETIMES if recording.with_counters else ()), FLOOR]
    billed = sum(convert(call.cost or 0, call) for call in calls)
    billed_input = sum(convert(_input_cost(call), call) for call in recording.calls)
    counts = (len(recording.with_prompts), len(recording.with_counters), sum(c.cost is None for c in calls))
    replay = Replay(len(calls), *counts, billed, billed_input)
    real = Outcome("", billed, billed_input, sum_of_tokens(map(context_tokens, recording.calls)))
    bills = {name: _Bill(real, convert) for name in ["as-sent", *(only or names)]}
    # As sent, a call with counters only costs what was recorded.
    for result in simulate(recording.requests(recording.with_prompts), scenario_for("as-sent")):
        bills["as-sent"].add(result)
    for call in recording.calls if "no-cache" in bills else ():
        recorded = context_tokens(call)
        fresh = Tokens(recorded.prompt)
        bills["no-cache"].change(call, fresh, *reprice(call, recorded, fresh))
    fewer = condensed(recording.calls)
    simulated = [name for name in bills if name not in ("as-sent", "no-cache", FLOOR)]
    _simulate_together(recording.requests(fewer), [(scenario_for(name), bills[name]) for name in simulated])
    for name, bill in bills.items():
        if name == FLOOR:
            floor = floor_cost(simulate(recording.requests(fewer), scenario_for(name)), convert)
            change = floor - sum(convert(_input_cost(call), call) for call in fewer)
            replay.outcomes.append(Outcome(name, billed + change, billed_input + change, None))
        else:
            replay.outcomes.append(bill.outcome(name))
    return replay


def _input_cost(call: Call) -> Money:
    return call.rates.input_cost(context_tokens(call)) if call.rates else 0


class _Bill:
    """The real bill, changed by what a policy changes. Pings are input, but not part of the hit rate."""

    def __init__(self, real: Outcome, convert: Convert) -> None:
        self._real, self._convert = real, convert
        self._cost = self._input_cost = self._pings = 0
        self._sent: list[Tokens] = []
        self._recorded: list[Tokens] = []

    def add(self, result: Result) -> None:
        self.change(
            result.request.call,
            result.tokens,
            result.input_cost + result.ping_cost,
            result.cost + result.ping_cost,
        )
        self._pings += result.pings

    def change(self, call: Call, tokens: Tokens, input_cost: Money, cost: Money) -> None:
        self._cost += self._convert(cost - (call.cost or 0), call)
        self._input_cost += self._convert(input_cost - _input_cost(call), call)
        self._sent.append(tokens)
        self._recorded.append(context_tokens(call))

    def outcome(self, policy: str) -> Outcome:
        real = self._real
        tokens = (real.tokens or NO_TOKENS) + sum_of_tokens(self._sent) - sum_of_tokens(self._recorded)
        return Outcome(
            policy, real.cost + self._cost, real.input_cost + self._input_cost, tokens, self._pings
        )


def _simulate_together(requests: Iterator[Request], runs: list[tuple[Scenario, _Bill]]) -> None:
    """In step, so that each request is made once and none has to be kept."""
    streams = zip(tee(requests, len(runs)), runs, strict=True)
    for results in zip(*[simulate(map(copy, own), scenario) for own, (scenario, _) in streams], strict=True):
        for result, (_, bill) in zip(results, runs, strict=True):
            bill.add(result)
