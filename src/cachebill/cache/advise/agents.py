"""Findings for the user of a coding agent, who has settings, commands and habits but writes no requests."""

from collections import Counter
from dataclasses import replace

from cachebill.cache.advise.misses import Fix, Misses, duration
from cachebill.cache.simulate import repairs
from cachebill.cache.simulate.deferral import deferred_tools
from cachebill.cache.simulate.run import Scenario
from cachebill.cache.simulate.sticky import sticky_conversations
from cachebill.catalog.cache_rules import Family
from cachebill.catalog.clients import Client, cache_lifetime, client_named, defer_tools
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.miss import CHANGES, Cause, Trigger, Variant
from cachebill.core.prompt import DEFERRED_TOOLS, Lifetime

# In these texts, `{name}` is the agent's. Each of `_COMMANDS` stands for its command, where it has one.
_COMMANDS = {
    "compact": ("run {}", "compact the conversation"),
    "new": ("start anew with {}", "start a new conversation"),
    "model": ("the model with {}", "the model"),
    "effort": ("the effort with {}", "the effort"),
}
_ITS_DOING = "This is {name}'s own doing, and no setting changes it."
_MCP = "Connect MCP servers before a conversation's first message, and leave them as they are until it ends."
_OWN_WAY = "{name} sent text again that it had not had cached."
_REORDERED = "{name} sent the same content in another order."

# What happened, and what to do about it.
_BY_CAUSE = {
    Cause.COMPACTED: (
        "The conversation was summarised, so its cache was built anew.",
        "Nothing to fix: this is the price of compacting, and each later step costs less for it.",
    ),
    Cause.MODEL_CHANGED: (
        "Conversations changed model, and each model has a cache of its own.",
        "Choose {model} before the first message. To switch later, {compact} first.",
    ),
    Cause.UPSTREAM_CHANGED: (
        "Conversations moved to another account or provider, and each has a cache of its own.",
        "Keep each conversation with one account and provider. A router has a setting for that.",
    ),
    Cause.EFFORT_CHANGED: (
        "The effort changed within conversations, and this model's cache depends on it.",
        "Choose {effort} before the first message, and keep it until the conversation ends.",
    ),
    Cause.SETTING_CHANGED: ("{name} changed an option that the cache depends on.", _ITS_DOING),
    Cause.TOOL_ORDER: (_REORDERED, _ITS_DOING),
    Cause.KEY_ORDER: (_REORDERED, _ITS_DOING),
    Cause.VOLATILE_VALUE: (
        "A value keeps changing in text that was sent before.",
        "If a hook, a plugin or an instructions file of yours adds it, take it out. Otherwise it is "
        "{name}'s own doing.",
    ),
    Cause.TOOLS_CHANGED: ("{name}'s tools changed while the conversation ran.", _MCP),
    Cause.SYSTEM_CHANGED: (
        "{name}'s instructions changed while the conversation ran.",
        "Change instructions and modes between conversations. If you changed none, it is {name}'s own doing.",
    ),
    Cause.HISTORY_EDITED: ("{name} changed or dropped an earlier part of the conversation.", _ITS_DOING),
    Cause.BELOW_MINIMUM: ("These calls were too short to be cached.", "Nothing to fix: that is no loss."),
    Cause.NO_MARKER: (
        "These calls did not ask for caching.",
        "Check that caching is not switched off in {name}, or removed by a gateway in between. Otherwise it "
        "is {name}'s own doing.",
    ),
    Cause.PARALLEL_START: (
        "{name} started calls together, before the first had filled the cache.",
        _ITS_DOING,
    ),
    Cause.UNREAD_WRITE: ("{name} paid to cache text that it never sent again.", _ITS_DOING),
    Cause.PROVIDER_MISS: (
        "The conversation had only grown, yet the provider read nothing or too little of it.",
        "Nothing to set: this is the provider's doing. The shorter the context, the less each miss costs.",
    ),
    Cause.UNKNOWN: (
        "The log does not show why these calls missed.",
        "To see why, run {name} through `cachebill proxy`, which sees what it sends.",
    ),
}
_BY_TRIGGER = {
    Trigger.UPDATE: (
        "It came right after an update of {name}.",
        "Finish long conversations before you restart into a new version, or {compact} first.",
    ),
    Trigger.TOOL_SEARCH: (
        "It came right after a tool search had loaded a tool.",
        f"{_ITS_DOING} It costs least early on, so name the tools that a task needs in its first message.",
    ),
    Trigger.MCP: ("It came right after an MCP server was connected or removed.", _MCP),
    Trigger.RESUME: (
        "It came right after a resume.",
        "Leave a long conversation open instead of resuming it, or {compact} before you quit. Resume with "
        "the options that it began with.",
    ),
    Trigger.IMAGE: (
        "It came with the conversation's first image, which the cache depends on.",
        "Paste the first image early in a conversation, or {compact} before it.",
    ),
    Trigger.SKILL: (
        "It came right after a skill or command was loaded. The log does not show which part changed.",
        f"{_ITS_DOING} It costs least early on, so load skills at the start of a conversation.",
    ),
    Trigger.NOTIFICATION: (
        "It came right after a background task reported back. The log does not show which part changed.",
        _ITS_DOING,
    ),
    Trigger.NEW_TURN: (
        "The context shrank at a new message, as when the last turn's reasoning is dropped.",
        _ITS_DOING,
    ),
}
_MODES = {"thinking": "thinking", "speed": "fast mode", "service_tier": "fast mode"}


def trigger_of(misses: Misses) -> Trigger | None:
    """What the log shows right before most of the misses, if that can explain them."""
    ((trigger, count),) = Counter(call.trigger for call in misses.calls).most_common(1)
    is_change = misses.cause in CHANGES and trigger in _BY_TRIGGER
    is_shown = trigger is not Trigger.NEW_TURN or misses.miss.variant == trigger
    return trigger if is_change and is_shown and 2 * count > len(misses.calls) else None


def agent_fixes(misses: Misses) -> list[Fix]:
    """A fix is replayed only where the user can make it."""
    client = client_named(misses.agent)
    fixes = _expiry_fixes(misses) if misses.cause is Cause.EXPIRED else [_fix(misses)]
    return [replace(fix, text=_worded(fix.text, client), detail=_worded(fix.detail, client)) for fix in fixes]


def _worded(text: str, client: Client) -> str:
    for key, (with_command, without) in _COMMANDS.items():
        command = client.commands.get(key)
        text = text.replace(f"{{{key}}}", with_command.format(command) if command else without)
    return text.replace("{name}", client.name)


def _fix(misses: Misses) -> Fix:
    cause, miss = misses.cause, misses.miss
    detail, text = _BY_CAUSE.get(cause, (_OWN_WAY, _ITS_DOING))
    if miss.variant in (Variant.SIDE_REQUEST, Variant.PASTED):
        return Fix(_ITS_DOING, detail="{name} sent the conversation in another form, as for a summary.")
    if cause is Cause.SETTING_CHANGED and (mode := _MODES.get(miss.at)):
        text = f"Switch {mode} on or off before the first message, not within a conversation."
        return Fix(
            text, Scenario(held=(miss.at,)), f"{mode.capitalize()} was switched, which loses the cache."
        )
    if cause is Cause.SETTING_CHANGED and miss.at == "cache_key":
        detail = "{name} keeps the caches of its sessions and subagents apart."
    if trigger := Trigger.IMAGE if miss.at == "images" else trigger_of(misses):
        event, text = _BY_TRIGGER[trigger]
        detail = f"{detail} {event}"
    if cause is Cause.TOOLS_CHANGED and text == _MCP:
        return replace(_tools_fix(misses), detail=detail)
    return Fix(text, _scenario(misses), detail)


def _scenario(misses: Misses) -> Scenario | None:
    if misses.cause is Cause.EFFORT_CHANGED:
        return Scenario(held=("effort",))
    if misses.cause is not Cause.UPSTREAM_CHANGED:
        return None
    return Scenario(repairs=(sticky_conversations,)) if misses.miss.variant else Scenario(held=("upstream",))


def _tools_fix(misses: Misses) -> Fix:
    prompt, variant, change = misses.worst.prompt, misses.miss.variant, defer_tools(misses.agent)
    if prompt is None:
        return Fix(_MCP)
    if variant == Variant.DEFERRED:
        return Fix(_MCP, recovers_loss=True)
    can_defer = variant == Variant.ADDED and misses.dialect in misses.rules.deferral_dialects
    if change and can_defer and DEFERRED_TOOLS not in prompt.traits:
        scenario = Scenario(repairs=(lambda: deferred_tools(misses.requests()),))
        return Fix(change.sentence, scenario, settings=change.settings)
    return Fix(_MCP, Scenario(repairs=(lambda: repairs.all_tools(misses.requests()),)))


def _expiry_fixes(misses: Misses) -> list[Fix]:
    """The habit comes first, so that it is named where the setting would not pay."""
    rules, is_longest = misses.rules, misses.miss.variant == Variant.LONGEST
    detail = f"The cache ran out during a break, typically of {misses.pause}."
    lasts = duration(rules.seconds(Lifetime.LONG if is_longest else Lifetime.SHORT))
    habit = f"Before a break of more than {lasts}, {{compact}}. After one, {{new}} if the task is done."
    in_subagent = {SIDE_THREAD in call.thread for call in misses.reached() if call.tokens.cache_write_short}
    change = cache_lifetime(misses.agent, Lifetime.LONG, False in in_subagent, True in in_subagent)
    text = change.sentence if change else client_named(misses.agent).long_lifetime
    # Agents ask for a longer lifetime only with markers.
    if is_longest or not text or not rules.long_seconds or rules.family is not Family.MARKERS:
        return [
            Fix(f"We know of no setting of {{name}} that makes the cache last longer. {habit}", detail=detail)
        ]
    longer = f"A cache lifetime of {rules.long_name} would not pay on this traffic."
    return [
        Fix(f"{longer} {habit}", detail=detail),
        Fix(
            text, Scenario(lifetime=Lifetime.LONG), detail, True, settings=change.settings if change else None
        ),
    ]
