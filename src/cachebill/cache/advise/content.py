"""Fixes for text that changes."""

from functools import partial

from cachebill.cache.advise.markers import mark_repeats
from cachebill.cache.advise.misses import Fix, Misses, repaired
from cachebill.cache.simulate import repairs
from cachebill.cache.simulate.run import Scenario
from cachebill.core.miss import Cause, Variant


def value_fixes(misses: Misses) -> list[Fix]:
    at = misses.miss.at or "the prompt"
    text = {
        Cause.VOLATILE_VALUE: f"Move the changing value out of {at}, into a block after the cached part.",
        Cause.SYSTEM_CHANGED: "Keep the system prompt fixed, and send what varies after the cached part.",
    }[misses.cause]
    if not misses.changes:
        return [Fix(text)]
    if misses.lack_markers:
        return [repaired(f"{text} Then put a cache marker on that part.", mark_repeats(misses))]
    return [repaired(text, lambda: repairs.steady_text(misses.changes))]


def system_fixes(misses: Misses) -> list[Fix]:
    keeps_changing = any(call.cause is Cause.SYSTEM_CHANGED for call in misses.earlier.values())
    if keeps_changing or not misses.pairs or misses.lack_markers:
        return value_fixes(misses)
    text = "Keep the system prompt as it was while its cache is in use, and put news in a later message."
    return [repaired(text, lambda: repairs.original_system(misses.requests()))]


def order_fixes(misses: Misses) -> list[Fix]:
    if misses.miss.variant != Variant.LIST:
        return [
            repaired("Serialise JSON with one key order (for tools: --stable-tools).", repairs.one_spelling)
        ]
    lists = {
        node.block.sketch.letters
        for change in misses.changes
        for pair in change.replaced
        for node in pair[:2]
    }
    scenario = Scenario(repairs=(partial(repairs.one_spelling, lists),)) if lists else None
    detail = f"The same list comes in a changing order at {misses.miss.at}."
    return [Fix(f"Sort the list in {misses.miss.at} before it goes into the text.", scenario, detail)]
