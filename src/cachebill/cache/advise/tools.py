"""Fixes for tool definitions that change."""

from dataclasses import replace

from cachebill.cache.advise.misses import Fix, Misses, repaired
from cachebill.cache.simulate import repairs
from cachebill.cache.simulate.deferral import deferred_tools
from cachebill.core.miss import Variant
from cachebill.core.prompt import Level

# More tools than this cannot all go into one request.
_MOST_TOOLS = 500
_LATE = "More tools arrived while the conversation ran."


def tool_fixes(misses: Misses) -> list[Fix]:
    is_late = misses.miss.variant == Variant.ADDED
    can_defer = is_late and misses.dialect in misses.rules.deferral_dialects
    if can_defer:
        text = (
            'Declare all tools from the first call on: the late ones with "defer_loading": true, '
            "beside a tool search tool."
        )
        return [replace(repaired(text, lambda: deferred_tools(misses.requests())), detail=_LATE)]
    text = (
        "Declare all tools from the first call on"
        if is_late
        else "Send the same tool definitions on every call"
    )
    # Claude's tool choice cannot name several tools, and changing it loses the conversation's cache.
    narrows = misses.worst.provider in ("openai", "azure") and misses.dialect in ("chat", "responses")
    text += (
        ", and narrow them with allowed_tools."
        if narrows
        else ", and refuse calls to those that do not apply."
    )
    names = {
        node.block.sketch.name
        for pair in misses.pairs
        for tip in pair
        for node in tip.path()
        if node.block.level is Level.TOOLS
    }
    return [
        replace(repaired(text, lambda: repairs.all_tools(misses.requests())), detail=_LATE if is_late else "")
        if len(names) <= _MOST_TOOLS
        else Fix(text)
    ]
