"""The experiments. Each is a few trials, and each trial a few calls on a prefix of its own."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from cachebill.catalog.cache_rules import Family
from cachebill.catalog.efforts import SCALE, efforts_for
from cachebill.catalog.pins import load_pin_rules
from cachebill.core.prompt import Lifetime
from cachebill.lab.claims.evidence import AT_ONCE_SECONDS
from cachebill.lab.efforts import levels_taken
from cachebill.lab.probe.target import Target

Tools = Literal["", "plain", "changed", "reordered", "rekeyed"]

_SHORT_WAIT, _LONG_WAIT = 330, 3660  # 5.5 and 61 minutes
_USUAL_TOKENS = 5000
_LEAST_BUDGET = 1024
_ROUTED_CALLS = 5


class Step(Struct, frozen=True, kw_only=True):
    wait: int = 0  # seconds after the start of the call before
    copies: int = 1  # sent at the same moment
    effort: str | int = ""  # a level, or a budget in tokens
    tools: Tools = ""
    more_turns: int = 0  # answers, each with a new question


class Trial(Struct, frozen=True):
    experiment: str
    name: str
    tokens: int  # of the system prompt
    steps: tuple[Step, ...] = (Step(), Step())
    markers: Literal["", "system", "last", "both", "top"] = "system"  # where the host needs any
    lifetime: Lifetime = Lifetime.SHORT
    has_key: bool = True  # where the host takes a cache key
    is_pinned: bool = True  # at a router
    task: Literal["short", "long", "puzzle", "reference"] = "short"
    shows_thoughts: bool = False

    @property
    def seconds(self) -> int:
        return sum(step.wait for step in self.steps)

    @property
    def calls(self) -> int:
        return sum(step.copies for step in self.steps)


# Every probe begins with this. It shows that the key works, how text counts, and who serves.
FIRST_CALL = Trial(
    "tokens", "reference", 1500, (Step(),), markers="", has_key=False, is_pinned=False, task="reference"
)
PIN_CHECK = Trial("tokens", "pin", 0, (Step(),), markers="")


def usual_size(target: Target) -> int:
    return max(_USUAL_TOKENS, round(1.3 * target.rules.minimum))


def can_pin(target: Target) -> bool:
    """Where the pin is part of the model's name, the user has made that choice."""
    return target.host.router and bool(load_pin_rules(target.host.id).list_field)


def _repeat(target: Target) -> Iterator[Trial]:
    size, rules = usual_size(target), target.rules
    yield Trial("repeat", "usual", size)
    if rules.family is Family.MARKERS:
        yield Trial("repeat", "no-marker", size, markers="")
        yield Trial("repeat", "top-level-marker", size, markers="top")
    if rules.key_field:
        yield Trial("repeat", "no-key", size, has_key=False)


def _lifetime(target: Target) -> Iterator[Trial]:
    def waiting(name: str, *waits: int, lifetime: Lifetime = Lifetime.SHORT) -> Trial:
        steps = tuple(Step(wait=wait) for wait in (0, *waits))
        return Trial("lifetime", name, usual_size(target), steps, lifetime=lifetime)

    least, most = target.rules.short_seconds, target.rules.kept_seconds(Lifetime.SHORT)
    yield waiting("control", 0)
    waits = {_SHORT_WAIT, _LONG_WAIT, round(1.1 * most), *(least * tenths // 10 for tenths in (1, 3, 6, 9))}
    for wait in sorted(waits):
        if AT_ONCE_SECONDS < wait <= _LONG_WAIT:
            yield waiting(f"{wait}s", wait)
    if 1.2 * most <= _LONG_WAIT:
        yield waiting("renewal", *[round(0.6 * most)] * 2)
    if Lifetime.LONG in target.rules.lifetimes(target.dialect):
        yield waiting("long-renewal", _SHORT_WAIT, _LONG_WAIT - _SHORT_WAIT, lifetime=Lifetime.LONG)
        yield waiting(f"long-{_LONG_WAIT}s", _LONG_WAIT, lifetime=Lifetime.LONG)


def _breakers(target: Target) -> Iterator[Trial]:
    size, rules = usual_size(target), target.rules
    if efforts := _high_and_low(target):
        high, low = (Step(effort=effort) for effort in efforts)
        yield Trial("breakers", "effort", size, (high, low, high), markers="both", task="long")
    plain = Step(tools="plain")
    changes: tuple[Tools, ...] = ("changed", "reordered", "rekeyed")
    for change in changes:
        yield Trial("breakers", f"tools-{change}", size, (plain, Step(tools=change), plain))
    if rules.marked:
        # Where markers count blocks, a turn is two positions.
        turns = rules.lookback // 2 if rules.family is Family.MARKERS else rules.lookback
        for name, more in (("near", turns - 1), ("far", turns + 1)):
            yield Trial("breakers", f"lookback-{name}", size, (Step(), Step(more_turns=more)), markers="last")
    yield Trial("breakers", "parallel", size, (Step(copies=2), Step()))


def _high_and_low(target: Target) -> tuple[str | int, str | int] | None:
    levels = levels_taken(target.host, target.model, target.dialect)
    if levels is None or {"high", "low"} <= set(levels):
        return "high", "low"
    if len(levels) > 1:
        return levels[-1], levels[0]
    return (2 * _LEAST_BUDGET, _LEAST_BUDGET) if efforts_for(target.host.id, target.model).budgets else None


def _effort(target: Target) -> Iterator[Trial]:
    budgets = (
        (_LEAST_BUDGET, 4 * _LEAST_BUDGET)
        if efforts_for(target.host.id, target.model).budgets
        else (_LEAST_BUDGET,)
    )
    steps = tuple(Step(effort=effort) for effort in ("", *SCALE, *budgets))
    yield Trial("effort", "levels", 0, steps, markers="", task="puzzle")


def _reasoning(target: Target) -> Iterator[Trial]:
    high = (_high_and_low(target) or ("",))[0]
    yield Trial("reasoning", "shown", 0, (Step(effort=high),), markers="", task="puzzle", shows_thoughts=True)


def _cost(target: Target) -> Iterator[Trial]:
    """A write and a read at each lifetime. Every other call is evidence too."""
    for lifetime in target.rules.lifetimes(target.dialect):
        yield Trial("cost", lifetime, usual_size(target), lifetime=lifetime)


def _routing(target: Target) -> Iterator[Trial]:
    size, steps = usual_size(target), (Step(),) * _ROUTED_CALLS
    if target.host.router:
        yield Trial("routing", "pinned", size, steps, has_key=False)
    if can_pin(target):
        yield Trial("routing", "unpinned", size, steps, has_key=False, is_pinned=False)
        yield Trial("routing", "sticky", size, steps, is_pinned=False)


# `tokens` is the first call, and `minimum` is a search whose trials depend on each other.
EXPERIMENTS: dict[str, Callable[[Target], Iterator[Trial]] | None] = {
    "tokens": None,
    "repeat": _repeat,
    "minimum": None,
    "breakers": _breakers,
    "effort": _effort,
    "reasoning": _reasoning,
    "cost": _cost,
    "routing": _routing,
    "lifetime": _lifetime,
}
