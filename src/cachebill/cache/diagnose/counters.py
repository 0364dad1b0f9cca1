"""Diagnose logs that hold counters only, by setting each call against the one before it in its thread."""

from dataclasses import dataclass

from cachebill.cache.diagnose.loss import miss_of, pause_between
from cachebill.cache.model.request import context_tokens, rules_of
from cachebill.cache.thresholds import (
    MOST_TRAILING_SHARE,
    NOTABLE_TOKENS,
    SHRUNK_SHARE,
    TAILS_TO_BLAME_PROVIDER,
    TRAILING_BLOCKS,
    TRAILING_SHARE,
)
from cachebill.catalog.cache_rules import CacheRules, Family
from cachebill.core.call import Call
from cachebill.core.miss import CHANGES, Cause, Miss, Trigger, Variant
from cachebill.core.prompt import Lifetime
from cachebill.core.usage import Tokens

_BY_TRIGGER: dict[Trigger | None, Cause] = {
    Trigger.SUMMARY: Cause.COMPACTED,
    Trigger.UPDATE: Cause.SYSTEM_CHANGED,
    Trigger.TOOL_SEARCH: Cause.TOOLS_CHANGED,
    Trigger.MCP: Cause.TOOLS_CHANGED,
    Trigger.RESUME: Cause.SYSTEM_CHANGED,
    Trigger.IMAGE: Cause.SETTING_CHANGED,
    Trigger.SKILL: Cause.HISTORY_EDITED,
    Trigger.NOTIFICATION: Cause.HISTORY_EDITED,
    Trigger.NEW_TURN: Cause.HISTORY_EDITED,
}


@dataclass(slots=True)
class ThreadState:
    last: Call
    kept: int  # the tokens that the last call left in the cache
    lifetime: Lifetime
    opening: int  # the size of its first prompt: at most that much survives a compaction


def follow(threads: dict[str, ThreadState], call: Call, rules: CacheRules) -> ThreadState | None:
    """Make `call` the last of its thread, and return the thread as it was."""
    tokens = context_tokens(call)
    before = threads.get(call.thread)
    lifetime = written_lifetime(tokens, before.lifetime if before else Lifetime.SHORT)
    opening = min(before.opening, tokens.prompt) if before else tokens.prompt
    threads[call.thread] = ThreadState(call, left_in_cache(tokens, rules), lifetime, opening)
    return before


def written_lifetime(tokens: Tokens, before: Lifetime) -> Lifetime:
    """The lifetime of the end of a call's prompt. A read renews the one that was paid for before."""
    if tokens.cache_write_short:
        return Lifetime.SHORT
    return Lifetime.LONG if tokens.cache_write_long else before


def left_in_cache(tokens: Tokens, rules: CacheRules) -> int:
    if rules.family is Family.MARKERS or tokens.written:
        return tokens.cache_read + tokens.written
    if rules.family is Family.NONE or tokens.prompt < rules.minimum:
        return 0
    return max(tokens.prompt - rules.uncached_tail, 0) // rules.step_tokens * rules.step_tokens


class CounterDiagnoser:
    def __init__(self) -> None:
        self._threads: dict[str, ThreadState] = {}

    def observe(self, call: Call) -> tuple[int | None, Miss | None]:
        """The expected read, and the miss."""
        rules = rules_of(call)
        before = follow(self._threads, call, rules)
        if before is None:
            return None, None
        tokens, last = context_tokens(call), before.last
        pause = pause_between(last, call) or 0
        seconds = rules.seconds(before.lifetime)
        reusable = min(before.kept, tokens.prompt)
        if reusable and not rules.tail(tokens.prompt - before.kept - rules.uncached_tail):
            reusable += rules.uncached_tail
        gone = pause > rules.kept_seconds(before.lifetime) or call.model != last.model
        expected = 0 if gone else reusable

        if reusable - tokens.cache_read <= NOTABLE_TOKENS + slack(rules, reusable):
            return expected, None
        shrunk = tokens.prompt < SHRUNK_SHARE * before.kept
        cause = _cause(call, last, expired=pause > seconds)
        if cause is Cause.COMPACTED or (shrunk and cause is Cause.UNKNOWN):
            # The summary, or what follows a rewind, is new. Only the thread's opening was sent before.
            reusable = min(before.opening, reusable)
        lost = max(reusable - tokens.cache_read, 0)
        if lost <= NOTABLE_TOKENS and cause is not Cause.COMPACTED:
            return expected, None
        if cause is Cause.UNKNOWN:
            cause = _cause_of_trigger(call.trigger, tokens, before, rules)
        miss = miss_of(call, cause, tokens, lost, last)
        if cause in CHANGES and _BY_TRIGGER.get(call.trigger):
            miss.variant = str(call.trigger)
        if cause is Cause.EXPIRED and Lifetime.LONG in (before.lifetime, self._threads[call.thread].lifetime):
            miss.variant = Variant.LONGEST
        return expected, miss


def slack(rules: CacheRules, reusable: int) -> int:
    """How far a read may fall short without being a miss. An automatic cache trails the prompt a little."""
    if rules.family is not Family.AUTOMATIC:
        return 0
    usual = max(TRAILING_BLOCKS * rules.block_tokens, TAILS_TO_BLAME_PROVIDER * rules.uncached_tail)
    capped = min(usual, int(MOST_TRAILING_SHARE * reusable))
    # Intervals are counted from a hidden start, so a read can be up to one short of ours.
    return max(capped, rules.interval_tokens, int(TRAILING_SHARE * reusable))


def _cause_of_trigger(
    trigger: Trigger | None, tokens: Tokens, before: ThreadState, rules: CacheRules
) -> Cause:
    """A trigger is blamed only where the counts are those that it would leave."""
    has_shrunk = tokens.prompt < context_tokens(before.last).prompt
    if trigger is Trigger.APPENDED:
        return Cause.UNKNOWN if has_shrunk else Cause.PROVIDER_MISS
    if trigger is Trigger.NEW_TURN:
        # Dropping a part of the history makes the prompt shorter, and spares its opening.
        fits = has_shrunk and tokens.cache_read >= before.opening - slack(rules, before.opening)
    else:
        # A change among the messages leaves the tools readable.
        fits = tokens.cache_read > 0 or trigger not in (Trigger.IMAGE, Trigger.SKILL, Trigger.NOTIFICATION)
    return _BY_TRIGGER.get(trigger, Cause.UNKNOWN) if fits else Cause.UNKNOWN


def _cause(call: Call, last: Call, expired: bool) -> Cause:
    if call.hint is Cause.COMPACTED:
        return Cause.COMPACTED
    if call.model != last.model:
        return Cause.MODEL_CHANGED
    if call.upstream != last.upstream and call.upstream and last.upstream:
        return Cause.UPSTREAM_CHANGED
    if expired:
        return Cause.EXPIRED
    if call.effort != last.effort and call.effort and last.effort:
        return Cause.EFFORT_CHANGED
    return call.hint or Cause.UNKNOWN
