"""What a miss cost."""

from cachebill.core.call import Call
from cachebill.core.miss import Cause, Miss
from cachebill.core.money import Money
from cachebill.core.usage import Tokens

# Fewer tokens than this are rounding, framing or a short question, and no loss.
NOTABLE_TOKENS = 256


def paid_above_read(call: Call, tokens: Tokens, lost: int) -> Money | None:
    """The lost tokens follow the read ones, so they were written long, then short, then fresh."""
    rates = call.rates
    if rates is None:
        return None
    long = min(lost, tokens.cache_write_long)
    short = min(lost - long, tokens.cache_write_short)
    paid = rates.input_cost(Tokens(lost - long - short, 0, short, long))
    return max(paid - lost * rates.cache_read, 0)


def miss_of(call: Call, cause: Cause, tokens: Tokens, lost: int, earlier: Call | None = None) -> Miss:
    miss = Miss(cause, lost, paid_above_read(call, tokens, lost))
    if earlier:
        miss.earlier_id, miss.pause = earlier.id, pause_between(earlier, call)
    return miss


def pause_between(earlier: Call, call: Call) -> float | None:
    return None if earlier.started is None or call.started is None else call.started - earlier.started
