"""Five-hour blocks, in which subscriptions meter their use."""

from collections.abc import Iterable

from msgspec import Struct

from cachebill.core.agents import AGENT, RateLimit
from cachebill.core.call import Call

HOUR = 3600
BLOCK_SECONDS = 5 * HOUR
_CLOCK_SLACK = 300  # between our time for a call, and the provider's


class Block(Struct):
    agent: str | None
    start: float
    calls: list[Call]
    is_stated: bool = False  # the log says when it ends

    @property
    def end(self) -> float:
        return self.start + BLOCK_SECONDS

    @property
    def busy_seconds(self) -> float:
        """From its first call to its last."""
        return (self.calls[-1].started or 0) - (self.calls[0].started or 0)

    @property
    def limits(self) -> list[RateLimit]:
        """The last that was logged of each window, shortest first."""
        latest = {(each.minutes, each.name): each for call in self.calls for each in call.limits or ()}
        return [latest[window] for window in sorted(latest)]


def blocks_of(calls: Iterable[Call]) -> list[Block]:
    """Each agent's blocks, from calls in time order.

    A block begins at the full hour before its first call, unless the log states when its window resets.
    """
    blocks: list[Block] = []
    current: dict[str | None, Block] = {}
    for call in calls:
        if call.started is None:
            continue
        block, start = current.get(agent := call.tags.get(AGENT)), _stated_start(call, call.started)
        # A guessed block may have begun too late, and then a stated window opens inside it.
        is_later = block and start and start > (block.calls[0].started or 0) + _CLOCK_SLACK
        if block is None or call.started >= block.end or (is_later and not block.is_stated):
            block = current[agent] = Block(agent, call.started // HOUR * HOUR, [])
            blocks.append(block)
        block.calls.append(call)
        if start and not block.is_stated:
            block.start, block.is_stated = start, True
    return blocks


def _stated_start(call: Call, started: float) -> float | None:
    for limit in call.limits or ():
        is_block = limit.minutes * 60 == BLOCK_SECONDS and not limit.name
        if is_block and limit.resets and 0 < limit.resets - started <= BLOCK_SECONDS + _CLOCK_SLACK:
            return limit.resets - BLOCK_SECONDS
    return None
