"""Recommendations that show the model less. Each has the gentlest limit that gets most of the saving."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

from cachebill.cache.recommend.judging import MOST_OF_THE_SAVING, Scale
from cachebill.cache.simulate.context import KEPT_RESULTS, ContextPolicy
from cachebill.cache.simulate.conversations import CASES, Sender
from cachebill.cache.simulate.ranges import saving_range
from cachebill.catalog import clients
from cachebill.catalog.context import ContextEdit, context_edit
from cachebill.core.miss import Cause
from cachebill.core.money import Money
from cachebill.core.recommendation import Kind, Recommendation
from cachebill.core.usage import Tokens

LIMITS = tuple(1000 * size for size in (700, 500, 400, 300, 250, 200, 150, 120, 100, 80, 60, 50, 40, 30, 20))
_NAMED_TOOLS = 5
_FIXES_MATTER = 0.05  # from this share of a sender's cost on
_Found = Iterator[Recommendation]


def shorter_contexts(sender: Sender, scale: Scale, fixed_input: Mapping[int, Tokens]) -> _Found:
    """`fixed_input` has the calls' counts once the cache misses are fixed."""
    advisor = _Advisor(sender, scale, _after_fixes(sender, scale, fixed_input))
    yield from advisor.compact()
    yield from advisor.restart() if sender.client else advisor.clear()
    yield from advisor.unused_tools()


class _Savings:
    def __init__(self, sender: Sender, scale: Scale) -> None:
        self._sender, self._scale, self.least = sender, scale, scale.least
        self._known: dict[tuple[ContextPolicy, str], Money] = {}

    def of(self, policy: ContextPolicy, case: str = "usual") -> Money:
        if (policy, case) not in self._known:
            changes = self._sender.changes(policy, case)
            self._known[policy, case] = -self._scale.total(map(attrgetter("call", "cost"), changes))
        return self._known[policy, case]


def _after_fixes(sender: Sender, scale: Scale, fixed_input: Mapping[int, Tokens]) -> _Savings | None:
    """None where the fixes change the sender's bill too little to matter."""
    if not any(id(call) in fixed_input for call in sender.calls):
        return None
    fixed = sender.billed_as(fixed_input)
    before, after = (scale.total((call, call.cost or 0) for call in one.calls) for one in (sender, fixed))
    if before - after < _FIXES_MATTER * before:
        return None
    return _Savings(fixed, replace(scale, bill=scale.bill - before + after))


class _Advisor:
    """Limits are chosen for a cache that works: one that pays only while it misses loses money once fixed."""

    def __init__(self, sender: Sender, scale: Scale, after_fixes: _Savings | None) -> None:
        self._sender, self._as_sent = sender, _Savings(sender, scale)
        self._is_sample = scale.is_sample
        self._fixed = after_fixes or self._as_sent
        longest = max(sender.conversations, key=lambda one: one.largest * len(one.steps))
        self._call = longest.steps[-1].call  # its host and API stand for the sender's
        largest = max(one.largest for one in sender.conversations)
        self._limits = [limit for limit in LIMITS if limit < largest]

    def compact(self) -> _Found:
        client, edit = self._sender.client, self._edit(Kind.COMPACT)
        limits = [
            change.tokens if (change := clients.compact_at(client, one)) else one for one in self._limits
        ]
        if not (policy := self._gentlest(limits, lambda limit: ContextPolicy(compact_at=limit))):
            return
        limit, settings = policy.compact_at, None
        if change := clients.compact_at(client, limit):
            text, settings = change.sentence, change.settings
        elif client:
            text = f"In {self._name}, {self._command('compact')} once the context passes {limit:,} tokens."
        else:
            summary = round(self._sender.compactions.usual.summary, -2)
            text = (
                f"Whenever a prompt would pass {limit:,} tokens, replace the history with a summary "
                f"of about {summary:,}."
            )
            if edit and limit >= edit.least:
                text, settings = f"{text} {_by_the_provider(edit)}", edit.settings(limit=limit)
        yield self._recommendation(Kind.COMPACT, policy, text, settings, limit)

    def clear(self) -> _Found:
        if policy := self._gentlest(self._limits, lambda limit: ContextPolicy(clear_at=limit)):
            limit, least, settings = policy.clear_at, policy.clear_at_least, None
            text = (
                f"Whenever a prompt would pass {limit:,} tokens, clear all tool results but the last "
                f"{KEPT_RESULTS}, if that frees at least {least:,}."
            )
            if edit := self._edit(Kind.CLEAR_TOOL_RESULTS):
                text += f" {_by_the_provider(edit)}"
                settings = edit.settings(limit=limit, keep=KEPT_RESULTS, least=least)
            yield self._recommendation(Kind.CLEAR_TOOL_RESULTS, policy, text, settings, limit)

    def restart(self) -> _Found:
        sizes = [call.tokens.prompt for call in self._sender.calls if call.cause is Cause.EXPIRED]
        limits = [limit for limit in self._limits[::2] if limit < max(sizes, default=0)]
        if policy := self._gentlest(limits, lambda limit: ContextPolicy(restart_at=limit)):
            text = (
                f"When you return to {self._name} after the cache has expired, and the context is over "
                f"{policy.restart_at:,} tokens, {self._command('new')} instead of going on."
            )
            yield self._recommendation(Kind.RESTART, policy, text, None, policy.restart_at)

    def unused_tools(self) -> _Found:
        client, names = self._sender.client, sorted(self._sender.unused_tools)
        if not (names := clients.droppable_tools(client, names) if client else names):
            return
        shown = ", ".join(names[:_NAMED_TOOLS])
        shown += f" and {len(names) - _NAMED_TOOLS:,} more" if names[_NAMED_TOOLS:] else ""
        text = f"Leave out the tools that no call used: {shown}."
        text += " `cachebill profile --all` lists them." if names[_NAMED_TOOLS:] else ""
        settings: dict[str, Any] | None = {"remove_tools": names}
        if self._is_sample:  # a call outside the sample may need one of them
            text = f"Leave out the tools that `cachebill profile` lists as never called, probably {shown}."
            settings = None
        elif change := clients.drop_tools(client, names):
            key = clients.client_named(client).settings["drop_tools"].pattern
            text = f"Add the tools that no call used to {key} in {self._name}'s settings: {shown}."
            settings = change.settings
        policy = ContextPolicy(without_tools=frozenset(names))
        if self._fixed.of(policy) >= self._fixed.least:
            yield self._recommendation(Kind.UNUSED_TOOLS, policy, text, settings)

    @property
    def _name(self) -> str:
        return clients.client_named(self._sender.client).name

    def _command(self, action: str) -> str:
        command = clients.client_named(self._sender.client).commands.get(action)
        words = {"compact": "have the conversation summarised", "new": "start a new conversation"}[action]
        return f"{words} ({command})" if command else words

    def _edit(self, kind: Kind) -> ContextEdit | None:
        call = self._call
        return context_edit(kind, call.provider, call.model, call.prompt.dialect) if call.prompt else None

    def _gentlest(
        self, limits: Iterable[int], policy_at: Callable[[int], ContextPolicy]
    ) -> ContextPolicy | None:
        """Tighter limits save more, until the rewrites cost more than they spare. The search ends there."""
        savings: dict[int, Money] = {}
        for limit in dict.fromkeys(limits):
            savings[limit] = self._fixed.of(policy_at(limit))
            best = max(savings.values())
            if len(savings) > 2 and best > 0 and max(list(savings.values())[-2:]) < best:
                break
        if (best := max(savings.values(), default=0)) < self._fixed.least:
            return None
        enough = max(int(best * MOST_OF_THE_SAVING), self._fixed.least)
        return policy_at(max(limit for limit, saving in savings.items() if saving >= enough))

    def _recommendation(
        self, kind: Kind, policy: ContextPolicy, text: str, settings: dict[str, Any] | None, tokens: int = 0
    ) -> Recommendation:
        cases = CASES[1:2] if policy.without_tools else (CASES[1], *CASES[::2])
        amounts = saving_range(*[self._as_sent.of(policy, case) for case in cases])
        after_fixes = None if self._fixed is self._as_sent else self._fixed.of(policy)
        whose = self._sender.client, self._sender.app
        return Recommendation(kind, text, *amounts, settings, *whose, tokens=tokens, after_fixes=after_fixes)


def _by_the_provider(edit: ContextEdit) -> str:
    return "The provider can do it" + (f", with the beta header {edit.beta}." if edit.beta else ".")
