"""Recommendations that show the model less. Each has the gentlest limit that gets most of the saving."""

from collections.abc import Callable, Iterable, Iterator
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

LIMITS = tuple(1000 * size for size in (700, 500, 400, 300, 250, 200, 150, 120, 100, 80, 60, 50, 40, 30, 20))
_NAMED_TOOLS = 5
_Found = Iterator[Recommendation]


def shorter_contexts(sender: Sender, scale: Scale) -> _Found:
    advisor = _Advisor(sender, scale)
    yield from advisor.compact()
    yield from advisor.restart() if sender.client else advisor.clear()
    yield from advisor.unused_tools()


class _Advisor:
    def __init__(self, sender: Sender, scale: Scale) -> None:
        self._sender, self._scale = sender, scale
        self._savings: dict[tuple[ContextPolicy, str], Money] = {}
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
        settings: dict[str, Any] = {"remove_tools": names}
        if change := clients.drop_tools(client, names):
            key = clients.client_named(client).settings["drop_tools"].pattern
            text = f"Add the tools that no call used to {key} in {self._name}'s settings: {shown}."
            settings = change.settings
        policy = ContextPolicy(without_tools=frozenset(names))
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

    def _saving(self, policy: ContextPolicy, case: str = "usual") -> Money:
        if (policy, case) not in self._savings:
            changes = self._sender.changes(policy, case)
            self._savings[policy, case] = -self._scale.total(map(attrgetter("call", "cost"), changes))
        return self._savings[policy, case]

    def _gentlest(
        self, limits: Iterable[int], policy_at: Callable[[int], ContextPolicy]
    ) -> ContextPolicy | None:
        """Tighter limits save more, until the rewrites cost more than they spare. The search ends there."""
        savings: dict[int, Money] = {}
        for limit in dict.fromkeys(limits):
            savings[limit] = self._saving(policy_at(limit))
            best = max(savings.values())
            if len(savings) > 2 and best > 0 and max(list(savings.values())[-2:]) < best:
                break
        if (best := max(savings.values(), default=0)) < self._scale.least:
            return None
        enough = max(int(best * MOST_OF_THE_SAVING), self._scale.least)
        return policy_at(max(limit for limit, saving in savings.items() if saving >= enough))

    def _recommendation(
        self, kind: Kind, policy: ContextPolicy, text: str, settings: dict[str, Any] | None, tokens: int = 0
    ) -> Recommendation:
        cases = CASES[1:2] if policy.without_tools else (CASES[1], *CASES[::2])
        amounts = saving_range(*[self._saving(policy, case) for case in cases])
        return Recommendation(
            kind, text, *amounts, settings, self._sender.client, self._sender.app, tokens=tokens
        )


def _by_the_provider(edit: ContextEdit) -> str:
    return "The provider can do it" + (f", with the beta header {edit.beta}." if edit.beta else ".")
