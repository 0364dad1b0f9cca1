"""Like misses, and a fix for them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from cachebill.cache.diagnose.changes import Change, find_change
from cachebill.cache.model.differences import Difference
from cachebill.cache.model.request import Request, rules_of
from cachebill.cache.simulate.repairs import Repair, best_rules
from cachebill.cache.simulate.run import Scenario
from cachebill.catalog.cache_rules import CacheRules
from cachebill.catalog.clients import client_of
from cachebill.core.call import Call
from cachebill.core.miss import Cause, Miss
from cachebill.core.prompt import Node


@dataclass(frozen=True)
class Fix:
    text: str
    scenario: Scenario | None = None  # None: it cannot be replayed
    detail: str = ""  # what happened, where that is more particular than its cause
    # It changes all of the application's calls, and not only those that start like the ones that missed.
    is_wide: bool = False
    # The cache model does not know the rule that was broken, so the saving is the loss itself.
    recovers_loss: bool = False
    enough_percent: int = (
        100  # it is preferred to later fixes if it saves this much of what the best one does
    )
    settings: dict[str, Any] | None = None  # a coding agent's own settings, or else request fields


def repaired(text: str, make_repair: Callable[[], Repair]) -> Fix:
    return Fix(text, Scenario(repairs=(make_repair,)))


@dataclass
class Misses:
    """Like misses: one cause at one place, in one application and on one host."""

    cause: Cause
    calls: list[Call]
    earlier: dict[int, Call]  # by `id()` of the call that missed
    request: Callable[[Call], Request]
    continued: set[int]  # the last prefixes of the calls that a later call extends
    reached: Callable[[], list[Call]] = list  # all calls of their application on their host
    is_told_by_prompts: bool = False  # their application has no tag, and is one of several

    @cached_property
    def worst(self) -> Call:
        """The largest of the misses with the strongest evidence."""
        return max(
            self.calls,
            key=lambda call: (
                (call.diagnosis.evidence, call.miss.tokens) if call.diagnosis and call.miss else (0, 0)
            ),
        )

    @property
    def miss(self) -> Miss:
        assert self.worst.miss
        return self.worst.miss

    @property
    def rules(self) -> CacheRules:
        return rules_of(self.worst)

    @property
    def dialect(self) -> str:
        return self.worst.prompt.dialect if self.worst.prompt else ""

    @property
    def agent(self) -> str:
        """The coding agent that made the calls, whose user cannot change its requests."""
        return client_of(self.worst)

    @cached_property
    def prompted(self) -> list[tuple[Call, Call]]:
        """Each call that missed and its earlier call, where both have prompts."""
        both = ((call, self.earlier.get(id(call))) for call in self.calls)
        return [(call, earlier) for call, earlier in both if call.prompt and earlier and earlier.prompt]

    @cached_property
    def pairs(self) -> list[tuple[Node, Node]]:
        """Their last prefixes."""
        return [
            (call.prompt.tip, other.prompt.tip)
            for call, other in self.prompted
            if call.prompt and other.prompt
        ]

    @cached_property
    def changes(self) -> list[Change]:
        found = (
            find_change(mine.path(), theirs.path(), _measured_difference(call.miss))
            for (call, _), (mine, theirs) in zip(self.prompted, self.pairs, strict=True)
        )
        return [change for change in found if change]

    def requests(self) -> Iterator[tuple[Request, Request]]:
        return ((self.request(call), self.request(earlier)) for call, earlier in self.prompted)

    @property
    def lack_markers(self) -> bool:
        if not self.rules.marked or self.worst.prompt is None:
            return False
        return not best_rules(self.request(self.worst)).marks

    @property
    def involved(self) -> list[Call]:
        return [*self.earlier.values(), *self.calls]

    @property
    def pause(self) -> str:
        return duration(median([call.miss.pause or 0 for call in self.calls if call.miss]))


def duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{seconds / 60:.0f} min"


def _measured_difference(miss: Miss | None) -> Difference | None:
    if miss is None or miss.offset is None or miss.stable is None:
        return None
    return Difference(miss.offset, miss.stable, bool(miss.value_kind), lambda: miss.value_kind)
