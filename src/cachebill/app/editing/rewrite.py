"""Edits that change what a request says, not just how it is cached: tool order, effort and pins."""

from typing import Any

from msgspec import json
from msgspec.structs import replace

from cachebill.app.editing.effort_switch import switch_effort
from cachebill.app.editing.switches import Switches
from cachebill.catalog.cache_rules import rules_for
from cachebill.catalog.pins import check_upstream
from cachebill.core.call import Call, Exchange
from cachebill.core.prompt import MarkerPlan, Prompt, PromptTree
from cachebill.wire.edit.caching import apply_plan, has_unknown_markers, sort_tools
from cachebill.wire.edit.draft import read_draft
from cachebill.wire.edit.pins import set_pin
from cachebill.wire.json.raw import open_object, says_the_same

_MOST_CONVERSATIONS = 50_000


class Rewriter:
    def __init__(self, tree: PromptTree, switches: Switches) -> None:
        if switches.pin is not None:
            check_upstream(switches.pin)
        self._tree, self._switches = tree, switches
        # The ids of the first turns of conversations whose tools we have sorted from the start.
        self.sorted_from_start: dict[int, None] = {}

    def rewrite(self, exchange: Exchange, call: Call, notes: list[str]) -> tuple[Exchange, Call]:
        """The request with the switches applied, and the call that it makes."""
        if self._switches.stable_tools:
            exchange, call = self._with_stable_tools(exchange, call, notes)
        if self._switches.effort or self._switches.pin:
            exchange, call = self._with_effort_and_pin(exchange, call, notes)
        return exchange, call

    def _with_effort_and_pin(self, exchange: Exchange, call: Call, notes: list[str]) -> tuple[Exchange, Call]:
        if call.prompt is None:
            return exchange, call
        body = open_object(exchange.request)
        if level := self._switches.effort:
            switch_effort(body, call, level, notes)
        if (pin := self._switches.pin) and not set_pin(body, call.provider, pin):
            notes.append(f"{call.model} at {call.provider} was not pinned: no way to ask for that is known")
        if says_the_same(body, open_object(exchange.request)):
            return exchange, call
        return self._reread(exchange, body)

    def _with_stable_tools(self, exchange: Exchange, call: Call, notes: list[str]) -> tuple[Exchange, Call]:
        prompt, rules = call.prompt, rules_for(call.provider, call.model)
        if prompt is None or prompt.tip.path()[0].block.kind != "tool":
            return exchange, call
        body = open_object(exchange.request)
        if prompt.plan.markers and has_unknown_markers(body, prompt):
            notes.append("tools were left in their order, because a cache marker would have lost a field")
            return exchange, call
        if prompt.plan.markers:
            apply_plan(body, prompt, MarkerPlan((), prompt.plan.automatic, prompt.plan.explicit_only), rules)
        sort_tools(body, prompt.dialect)
        edited, stable = self._reread(exchange, body)
        assert stable.prompt
        if rules.binds_thinking and not self._may_reorder(stable.prompt):
            notes.append("tools were left in their order, because signed thinking is bound to it")
            return exchange, call
        if prompt.plan.markers:
            apply_plan(body, stable.prompt, prompt.plan, rules)
            edited, stable = self._reread(exchange, body)
        return edited, stable

    def _may_reorder(self, stable: Prompt) -> bool:
        """Thinking is signed together with the tools, so a conversation keeps its first order."""
        path = stable.tip.path()
        opening = next((n.parent for n in path if n.block.role == "assistant" and n.parent), stable.tip).id
        openings = self.sorted_from_start
        if opening not in openings and any(node.block.kind == "thinking" for node in path):
            return False
        openings[opening] = openings.pop(opening, None)
        if len(openings) > _MOST_CONVERSATIONS:
            del openings[next(iter(openings))]
        return True

    def _reread(self, exchange: Exchange, body: dict[str, Any]) -> tuple[Exchange, Call]:
        edited = read_draft(replace(exchange, request=json.encode(body)), self._tree)
        assert edited
        return edited.exchange, edited.call
