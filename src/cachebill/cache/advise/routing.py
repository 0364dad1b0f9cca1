"""Fixes for calls that went to another cache, or changed a setting that it depends on."""

from cachebill.cache.advise.misses import Fix, Misses
from cachebill.cache.simulate.run import Scenario
from cachebill.cache.simulate.sticky import sticky_conversations
from cachebill.catalog.cache_rules import Family
from cachebill.catalog.hosts import load_hosts
from cachebill.core.miss import Cause

_KEYS = ("cache_key", "x-grok-conv-id", "x-session-id")


def setting_fixes(misses: Misses) -> list[Fix]:
    name = misses.miss.at or ("effort" if misses.cause is Cause.EFFORT_CHANGED else "each setting")
    text = f"Keep {name} the same on calls that share a prompt."
    if name == "cache_key":
        text = "Calls that share a prompt need the same prompt_cache_key, not one for each session or call."
    if not misses.miss.at and misses.worst.prompt:  # the provider's word, which the requests do not show
        return [Fix(text, recovers_loss=True)]
    return [Fix(text, Scenario(held=(name,)))]


def observed_fixes(misses: Misses) -> list[Fix]:
    """For a difference that no documented rule explains."""
    if misses.cause is Cause.KEY_ORDER:
        change = "the order of the keys in the tool definitions"
        text = "Serialise tool definitions with one key order (--stable-tools)."
    elif misses.cause is Cause.TOOLS_CHANGED:
        change = "the list of deferred tools"
        text = "Declare the same deferred tools on every call, from the first one on."
    else:
        change = "prompt_cache_key" if misses.miss.at == "cache_key" else misses.miss.at
        text = f"Keep {change} the same on calls that share a prompt."
    return [Fix(text, None, f"The provider missed where {change} had changed.", recovers_loss=True)]


def provider_fixes(misses: Misses) -> list[Fix]:
    rules, host = misses.rules, load_hosts().get(misses.worst.provider)
    sent = [{*call.prompt.settings, *call.prompt.traits} for call in misses.calls if call.prompt]
    steps = []
    # From GPT-5.6 on, a key only separates caches.
    takes_key = rules.key_field and rules.family is not Family.MESSAGE_ENDS
    if takes_key and any(names.isdisjoint({rules.key_field, *_KEYS}) for names in sent):
        steps.append(f"Send the same {rules.key_field} on calls that share a prompt.")
    if host and host.router and any("provider" not in names for names in sent):
        steps.append("Pin one upstream, with fallbacks off.")
    if not steps:
        return [
            Fix("Nothing in the requests needs to change. If it keeps happening, show the host these calls.")
        ]
    return [Fix(" ".join(steps))]


def upstream_fixes(misses: Misses) -> list[Fix]:
    variant, call = misses.miss.variant, misses.worst
    if not variant:
        return [Fix("Pin one upstream, with fallbacks off (--pin).", Scenario(held=("upstream",)))]
    earlier = misses.earlier.get(id(call), call)
    hosts = f", such as {earlier.provider} and {call.provider}" if earlier.provider != call.provider else ""
    place = {"account": "on one account", "region": "in one region", "host": "on one host"}[variant]
    if (variant, call.provider) == ("region", "azure"):
        variant, place = "resource", "on one Azure resource"
    return [
        Fix(
            f"Keep each conversation {place}: balance by conversation, not by call.",
            Scenario(repairs=(sticky_conversations,)),
            f"One conversation went to several {variant}s{hosts}, and each has a cache of its own.",
        )
    ]
