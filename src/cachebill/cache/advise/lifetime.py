"""Fixes for entries that expired."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from cachebill.cache.advise.misses import Fix, Misses, duration
from cachebill.cache.model.request import Request
from cachebill.cache.optimize.keep_warm import DAILY_CAP
from cachebill.cache.simulate.policies import is_steerable
from cachebill.cache.simulate.repairs import best_rules, marked, set_lifetime
from cachebill.cache.simulate.run import Scenario
from cachebill.catalog.cache_rules import Family, rules_for
from cachebill.core.miss import Variant
from cachebill.core.prompt import Level, Lifetime

_LONG = Scenario(lifetime=Lifetime.LONG)
_IDLE = 20 * 3600  # by now, even hourly pings have cost more than writing the entry again
_KEEP_WARM = "Keep the entry warm with pings during pauses, such as slow tool calls (--keep-warm)."
_RETAIN = 'Set "prompt_cache_retention": "24h", if your rules on data retention allow it.'


def describe_expiry(misses: Misses) -> str:
    miss = misses.miss
    text = f"The entry ran out during a pause, typically of {misses.pause}."
    if miss.earlier_id and miss.pause:
        text += (
            f" Call {misses.worst.id} came {duration(miss.pause)} after its last use, by {miss.earlier_id}."
        )
    if miss.variant == Variant.LONGEST:
        text += " These calls already have the longest lifetime of their API."
    return text


def expiry_fixes(misses: Misses) -> list[Fix]:
    rules = misses.rules
    can_last_longer = bool(rules.long_seconds) and misses.miss.variant != Variant.LONGEST
    if all(call.miss and (call.miss.pause or 0) > max(rules.long_seconds, _IDLE) for call in misses.calls):
        return [Fix("Nothing to change: these pauses are too long for any lifetime.")]
    longer = _longer_lifetimes(misses) if can_last_longer else ()
    options: list[tuple[str, Scenario, dict[str, Any]]] = [(*one, {"ttl": rules.long_name}) for one in longer]
    if rules.prewarms and misses.dialect == "anthropic":
        options.append((_KEEP_WARM, Scenario(keep_warm=DAILY_CAP), {"keep_warm": True}))
    call = misses.worst
    usual = rules_for(call.provider, call.model, call.started)
    if call.usage and call.usage.retention == "in_memory" and usual.lingers_seconds > rules.lingers_seconds:
        options.append((_RETAIN, Scenario(repairs=(lambda: best_rules,)), {"prompt_cache_retention": "24h"}))
    if options:
        return [Fix(text, scenario, is_wide=True, settings=settings) for text, scenario, settings in options]
    if rules.long_seconds and misses.dialect and Lifetime.LONG not in rules.lifetimes(misses.dialect):
        return [
            Fix(f"Only the Responses API offers the lifetime of {rules.long_name}. Move these calls to it.")
        ]
    return [
        Fix("We know of no longer lifetime on this host. Send calls that share a prompt closer together.")
    ]


def _longer_lifetimes(misses: Misses) -> Iterator[tuple[str, Scenario]]:
    """On the markers that the calls have, and in the other places that `replay` tries."""
    rules = misses.rules
    ttl = f'"ttl": "{rules.long_name}"'
    if rules.family is Family.MESSAGE_ENDS:
        marker = "prompt_cache_breakpoint"
        yield f"Set {ttl} in prompt_cache_options.", _LONG
    else:
        marker = "cachePoint" if misses.dialect == "converse" else "cache_control"
        yield f"Set {ttl} in every {marker}.", _LONG
    if not misses.worst.prompt or not (end := _end_of_instructions(request := misses.request(misses.worst))):
        return

    def scenario(rest: Lifetime | None) -> Scenario:
        return Scenario(repairs=(lambda: partial(_long_instructions, rest=rest),))

    at_end = f"End the instructions with a {marker} that has {ttl}"
    own = {mark.depth: mark.lifetime for mark in request.marks}
    if own.get(end[0]) is not Lifetime.LONG:
        yield f"{at_end}, as must any before it. Leave later ones as they are.", scenario(Lifetime.SHORT)
    if max(own, default=-1) > end[0]:
        mode = " (explicit mode)" if rules.family is Family.MESSAGE_ENDS else ""
        yield f"{at_end}, and cache nothing after it{mode}.", scenario(None)
    if end[0] not in own or max(own) == end[0]:
        yield f"{at_end}, and give the last block the same lifetime.", scenario(Lifetime.LONG)


def _end_of_instructions(request: Request) -> list[int]:
    """Its depth, if it can take a marker."""
    instructions = [node for node in request.path if node.block.level is not Level.MESSAGES]
    return [node.depth for node in instructions[-1:] if node.block.markable and is_steerable(request)]


def _long_instructions(request: Request, rest: Lifetime | None) -> Request:
    if Lifetime.LONG not in request.lifetimes or not (depths := _end_of_instructions(request)):
        return request
    if rest is Lifetime.LONG:
        return marked(set_lifetime(request, rest), [*depths, request.path[-1].depth], rest)
    request = set_lifetime(request, Lifetime.LONG, Level.SYSTEM)
    return marked(request, depths, Lifetime.LONG, drop_later=rest is None)
