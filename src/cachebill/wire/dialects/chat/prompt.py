"""The prompt of a Chat Completions request: OpenAI's breakpoints, or Claude's markers at a router."""

from typing import Any, ClassVar

from cachebill.catalog.cache_rules import CacheRules, Family
from cachebill.core.prompt import Level, Lifetime, MarkerPlan
from cachebill.wire.answer import Match
from cachebill.wire.json.raw import Path, find, opened, put
from cachebill.wire.layout import CACHE_CONTROL, Layout, Section, lifetime_named

_BREAKPOINT = "prompt_cache_breakpoint"
_MODE = ("prompt_cache_options", "mode")
_TTL = ("prompt_cache_options", "ttl")
_ROUTER_PLACES_MARKERS = ("requesty", "auto_cache")


class ChatLayout(Layout):
    name = "chat"
    sections: ClassVar[tuple[Section, ...]] = (
        Section("tools", ("tools",), Level.TOOLS),
        Section("messages", ("messages",), Level.MESSAGES, ("content",)),
    )
    setting_paths: ClassVar[dict[str, tuple[Path, ...]]] = {
        "effort": (("reasoning_effort",), ("reasoning", "effort")),
        "thinking": (("thinking",), ("reasoning", "max_tokens")),
        "tool_choice": (("tool_choice",),),
        "parallel_tool_calls": (("parallel_tool_calls",),),
        "output_format": (("response_format",), ("text", "format")),
        "verbosity": (("verbosity",), ("text", "verbosity")),
        "cache_key": (("prompt_cache_key",),),
    }
    budget_paths: ClassVar[tuple[Path, ...]] = (("reasoning", "max_tokens"), ("thinking", "budget_tokens"))
    turns_levels_into_budgets = True
    marker_keys = (CACHE_CONTROL, _BREAKPOINT)
    takes_cache_key = True

    def match(self, path: str, body: dict[str, Any]) -> Match:
        return Match.CERTAIN if "/chat" in path else Match.FALLBACK

    def block_type(self, section: Section, message: dict[str, Any], part: dict[str, Any]) -> str:
        takes_parts = message.get("role") in ("system", "developer", "user", "assistant", "tool")
        return super().block_type(section, message, part) if takes_parts else ""

    def automatic_plan(self, body: dict[str, Any]) -> tuple[MarkerPlan, Any]:
        ttl = find(body, _TTL)
        if find(body, _MODE) == "explicit":
            return MarkerPlan(explicit_only=True), ttl
        if ttl or find(body, _ROUTER_PLACES_MARKERS):
            return MarkerPlan(automatic=lifetime_named(ttl)), ttl
        return super().automatic_plan(body)

    def write_automatic(self, body: dict[str, Any], plan: MarkerPlan, rules: CacheRules) -> None:
        super().write_automatic(body, plan, rules)
        if find(body, _ROUTER_PLACES_MARKERS):
            put(body, _ROUTER_PLACES_MARKERS, False)
        if rules.family is Family.MESSAGE_ENDS:
            put(body, _MODE, "explicit" if plan.explicit_only else "implicit")
            put(body, _TTL, rules.long_name if plan.automatic is Lifetime.LONG else rules.short_name)

    def write_marker(self, parts: list[Any], position: int, lifetime: Lifetime, rules: CacheRules) -> None:
        if rules.family is Family.MARKERS:
            super().write_marker(parts, position, lifetime, rules)
        else:
            ttl = {"ttl": rules.long_name} if lifetime is Lifetime.LONG else {}
            opened(parts, position)[_BREAKPOINT] = {"mode": "explicit", **ttl}


LAYOUT = ChatLayout()
