"""Calls as conversations, grouped by the client or application that must change its context."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import median_low

from msgspec.structs import astuple, replace

from cachebill.cache.profile.context import Context, Step, shares
from cachebill.cache.profile.tools import ToolUse
from cachebill.cache.simulate.compactions import calibrate, real_compactions
from cachebill.cache.simulate.context import ContextPolicy, Conversation
from cachebill.cache.simulate.targets import with_input
from cachebill.cache.simulate.turns import Change
from cachebill.catalog.clients import client_of
from cachebill.catalog.context import Compactions
from cachebill.core.call import Call
from cachebill.core.usage import Tokens

CASES = ("dear", "usual", "cheap")  # of compactions, so the savings rise
# Without requests, a first prompt that is this many times the usual one holds a history too.
_LONG_OPENING, _MOST_OPENING = 2, 100_000


@dataclass
class Sender:
    """A coding agent, or an application as far as its `app` tag tells it from others."""

    client: str
    app: str
    steps: dict[Context, list[Step]] = field(default_factory=lambda: defaultdict(list))
    calls: list[Call] = field(default_factory=list)  # as recorded, they are in time order
    tools: ToolUse = field(default_factory=ToolUse)

    @cached_property
    def conversations(self) -> list[Conversation]:
        usual = median_low([steps[0].opening for steps in self.steps.values()])
        most = min(_LONG_OPENING * usual, _MOST_OPENING)
        return [Conversation(steps, _limit(steps, most)) for steps in self.steps.values()]

    @cached_property
    def compactions(self) -> Compactions:
        real = (one for steps in self.steps.values() for one in real_compactions(steps))
        return calibrate(real, bool(self.client), uses_tools=self.tools.has_calls)

    @cached_property
    def unused_tools(self) -> frozenset[str]:
        lists = {id(step.tools): step.tools for steps in self.steps.values() for step in steps}
        return frozenset(filter(self.tools.is_unused, set().union(*lists.values())))

    def billed_as(self, inputs: Mapping[int, Tokens]) -> "Sender":
        """The same contexts, cached in the proportions of these counts. They are by `id()` of the call."""

        def billed(step: Step) -> Step:
            if not (tokens := inputs.get(id(step.call))) or not tokens.prompt:
                return step
            return replace(step, call=with_input(step.call, Tokens(*shares(step.prompt, astuple(tokens)))))

        steps = {context: list(map(billed, own)) for context, own in self.steps.items()}
        calls = [step.call for own in steps.values() for step in own]
        return Sender(self.client, self.app, steps, calls, self.tools)

    def changes(self, policy: ContextPolicy, case: str = "usual") -> Iterator[Change]:
        compaction = getattr(self.compactions, case)
        rereads = case == CASES[0]
        return chain.from_iterable(one.changes(policy, compaction, rereads) for one in self.conversations)


def _limit(steps: list[Step], most: int) -> int:
    return max(step.opening for step in steps) if steps[0].call.prompt else most


def senders_of(steps: Iterable[Step]) -> list[Sender]:
    senders: dict[tuple[str, str], Sender] = {}
    known: dict[Context, Sender] = {}
    for step in steps:
        call = step.call
        if not step.prompt or not call.is_comparable:
            continue
        if (sender := known.get(step.context)) is None:
            client = client_of(call)
            key = client, "" if client else call.tags.get("app", "")
            sender = known[step.context] = senders.setdefault(key, Sender(*key))
        sender.steps[step.context].append(step)
        sender.calls.append(call)
        sender.tools.add(step)
    return list(senders.values())
