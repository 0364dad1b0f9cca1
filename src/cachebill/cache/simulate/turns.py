"""A step with its counts and prices, and what it costs once its prompt has another size."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from msgspec import Struct

from cachebill.billing.price import load_tariff, reprice
from cachebill.cache.diagnose.counters import written_lifetime
from cachebill.cache.model.request import context_tokens, rules_of
from cachebill.cache.profile.context import Step
from cachebill.cache.simulate.compactions import is_summary_call
from cachebill.catalog.cache_rules import CacheRules, Family
from cachebill.core.call import Call
from cachebill.core.money import Money
from cachebill.core.prompt import Lifetime
from cachebill.core.usage import Tokens

NO_LIMIT = 2**62


class Change(Struct, gc=False):
    """What a policy adds to a call, with any summary call before it. Savings are negative."""

    call: Call
    cost: Money
    input_cost: Money
    tokens: Tokens
    edits: int = 0


class Turn(Struct, gc=False):
    """A step, with what every policy needs of it."""

    step: Step
    tokens: Tokens
    lifetime: Lifetime
    read_rate: Money
    above: int  # its prices hold for prompts above this size
    up_to: int
    is_summary_call: bool
    rules: CacheRules
    inputs: Tokens  # `tokens` without the output
    input_cost: Money


def turns_of(steps: Sequence[Step]) -> Iterator[Turn]:
    """Of one conversation."""
    lifetime = Lifetime.SHORT
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        call, tokens = step.call, context_tokens(step.call)
        assert call.usage
        lifetime = written_lifetime(tokens, lifetime)
        cliffs = load_tariff(
            call.provider, call.model, call.usage.tier, call.usage.region, call.upstream
        ).cliffs
        at = bisect_left(cliffs, step.prompt)
        sizes = cliffs[at - 1] if at else 0, cliffs[at] if at < len(cliffs) else NO_LIMIT
        is_summary = following is not None and following.is_compacted and is_summary_call(step, following)
        rate = call.rates.cache_read if call.rates else 0
        billed = _input(tokens), call.rates.input_cost(tokens) if call.rates else 0
        yield (Turn(step, tokens, lifetime, rate, *sizes, is_summary, rules_of(call), *billed))


def resized(
    turn: Turn, tokens: Tokens, start: int, read_shift: int, shift: int, read: int | None = None
) -> Tokens:
    """The counts once positions behind `start` have moved. What is new in this call is not yet read."""
    if not shift and not read_shift and read is None:
        return _input(tokens)

    def moved(position: int, by: int) -> int:
        return position if position <= start else max(position + by, start)

    rules, prompt, written = turn.rules, max(tokens.prompt + shift, 1), tokens.written
    read = min(moved(tokens.cache_read, read_shift) if read is None else read, prompt)
    writes = written or rules.family is Family.MARKERS
    cached = min(max(moved(tokens.cache_read + written, shift), read), prompt) if writes else read
    if cached < min(rules.minimum - rules.uncached_tail, tokens.cache_read + written):
        return Tokens(prompt)
    long_end = cached if turn.lifetime is Lifetime.LONG else read
    if tokens.cache_write_long and tokens.cache_write_short:
        long_end = min(max(moved(tokens.cache_read + tokens.cache_write_long, shift), read), cached)
    return Tokens(prompt - cached, read, cached - long_end, long_end - read)


def is_in_time(turn: Turn, before: Turn) -> bool:
    """Whether what the call before has cached is still there."""
    pause = (turn.step.call.started or 0) - (before.step.call.started or 0)
    return pause <= turn.rules.kept_seconds(before.lifetime)


def sent_as(turn: Turn, sent: Tokens) -> Change:
    call = turn.step.call
    if call.rates and turn.above < sent.prompt <= turn.up_to:
        added = call.rates.input_cost(sent) - turn.input_cost
        return Change(call, added, added, sent - turn.inputs)
    input_cost, cost = reprice(call, turn.tokens, sent)
    return Change(call, cost - (call.cost or 0), input_cost - turn.input_cost, sent - turn.inputs)


def _input(tokens: Tokens) -> Tokens:
    return Tokens(tokens.input, tokens.cache_read, tokens.cache_write_short, tokens.cache_write_long)
