"""Replay logs that hold counters only: other lifetimes and keep-warm, thread by thread."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cachebill.cache.counters import Thread, follow
from cachebill.cache.keepwarm import Idle, KeepWarm, ping_cost
from cachebill.cache.loss import pause_between
from cachebill.cache.request import context_tokens
from cachebill.catalog.cache_rules import CacheRules, rules_for
from cachebill.core.call import Call
from cachebill.core.miss import Cause
from cachebill.core.money import Money
from cachebill.core.prompt import Lifetime
from cachebill.core.usage import NO_TOKENS, Tokens

# Without these faults the call would simply have read what the one before it left.
_MENDABLE = (Cause.EFFORT_CHANGED, Cause.UPSTREAM_CHANGED)


@dataclass
class InputBill:
    """Input only. Pings are part of `cost`, but not of `tokens`."""

    cost: Money = 0
    tokens: Tokens = NO_TOKENS
    pings: int = 0

    def add(self, call: Call, tokens: Tokens) -> None:
        self.tokens += Tokens(
            tokens.input, tokens.cache_read, tokens.cache_write_short, tokens.cache_write_long
        )
        self.cost += call.rates.input_cost(tokens) if call.rates else 0

    def add_ping(self, cost: Money) -> None:
        self.cost += cost
        self.pings += 1


def replay_threads(
    calls: Iterable[Call],
    lifetime: Lifetime | None = None,
    keep_warm: KeepWarm[None] | None = None,
    mended: Collection[int] = (),
) -> InputBill:
    """`lifetime` replaces the one asked for. `mended` holds the `id()` of calls that are to hit."""
    bill = InputBill()
    threads: dict[str, Thread] = {}
    opening_reads: dict[str, int] = {}
    for call in calls:
        rules, tokens = rules_for(call.provider, call.model, call.started), context_tokens(call)
        before = follow(threads, call, rules)
        chosen = lifetime or threads[call.thread].lifetime
        warm = _keep_warm(keep_warm, call, rules, chosen, bill) if keep_warm is not None else False
        read = tokens.cache_read
        # Other threads keep the tools and system prompt warm, so that much is read even after a pause.
        shared = opening_reads.setdefault(call.thread, read)
        if before and call.thread:
            pause = pause_between(before.last, call) or 0
            alive = warm or pause <= rules.seconds(lifetime or before.lifetime)
            if call.miss and (id(call) in mended or (call.miss.cause is Cause.EXPIRED and alive)):
                read += call.miss.tokens
            elif not alive and pause <= rules.seconds(before.lifetime):
                read = min(read, shared)
        bill.add(call, _with_read(tokens, read, lifetime if rules.long_seconds else None))
    return bill


def _keep_warm(
    keep_warm: KeepWarm[None], call: Call, rules: CacheRules, lifetime: Lifetime, bill: InputBill
) -> bool:
    """Send the pings due before this call, and say whether they kept its entry alive."""
    if call.started is None or not call.rates or not rules.prewarms or not call.thread:
        return False
    for _, idle in keep_warm.due(call.started):
        bill.add_ping(idle.cost)
    waited = keep_warm.used(call.thread, call.started)
    tokens, rates, seconds = context_tokens(call), call.rates, rules.seconds(lifetime)
    cached = tokens.cache_read + tokens.written
    rewrite = rates.cache_write(lifetime)
    gain = cached * (rewrite - rates.cache_read)
    keep_warm.watch(call.thread, Idle(None, seconds, call.started, seconds, ping_cost(rates, cached), gain))
    return bool(waited and call.started <= waited.alive_until)


def _with_read(tokens: Tokens, read: int, lifetime: Lifetime | None) -> Tokens:
    written = max(tokens.cache_read + tokens.written - read, 0)
    if lifetime:
        long = written if lifetime is Lifetime.LONG else 0
    else:
        long = written * tokens.cache_write_long // max(tokens.written, 1)
    return Tokens(tokens.prompt - read - written, read, written - long, long)


def thread_saving(calls: list[Call], missed: list[Call]) -> Money | None:
    """What mending these misses saves on their threads. None where counters cannot tell."""
    mended = {id(call) for call in missed if call.cause in _MENDABLE and call.rates}
    # A longer lifetime must be chosen in advance, so it is paid for on every thread of that model.
    models = {
        (call.provider, call.model)
        for call in missed
        if call.cause is Cause.EXPIRED and call.rates and rules_for(call.provider, call.model).long_seconds
    }
    if not mended and not models:
        return None
    threaded = [call for call in calls if call.thread and not call.prompt and call.tokens.prompt]
    lengthened = {call.thread for call in threaded if (call.provider, call.model) in models}
    only_mended = {call.thread for call in missed if id(call) in mended} - lengthened
    longer = [call for call in threaded if call.thread in lengthened]
    others = [call for call in threaded if call.thread in only_mended]
    fixed = (
        replay_threads(longer, Lifetime.LONG, mended=mended).cost + replay_threads(others, mended=mended).cost
    )
    return replay_threads(longer + others).cost - fixed
