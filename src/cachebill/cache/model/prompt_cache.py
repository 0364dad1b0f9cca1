"""The one model of a provider's prompt cache, for all three families."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from msgspec import Struct, msgpack

from cachebill.cache.model.differences import Siblings, common_head
from cachebill.cache.model.request import Observed, Request, last_long_depth
from cachebill.cache.thresholds import NOTABLE_TOKENS
from cachebill.catalog.cache_rules import Family
from cachebill.core.prompt import Level, Lifetime, Marker, Node
from cachebill.core.usage import Tokens


class Waive(Enum):
    """A rule to set aside, which asks what it costs."""

    NOTHING = auto()
    LIFETIME = auto()
    READINESS = auto()
    LOOKBACK = auto()


class Hit(NamedTuple):
    depth: int = -1
    tokens: int = 0


class _CachedBlock(Struct, array_like=True, gc=False):
    """One cached block. It lives as long as the lifetime paid for it, counted from its last use."""

    seconds: int
    until: float
    readable_at: float
    entry_until: float = -inf  # a read can end only where a marker made an entry
    long_until: float = -inf  # where lifetimes are separate, the end of the long one


class PromptCache:
    def __init__(self) -> None:
        self._blocks: dict[int, _CachedBlock] = {}
        self._siblings = Siblings()

    def dump(self, now: float) -> bytes:
        return msgpack.encode({key: one for key, one in self._blocks.items() if one.until >= now})

    def load(self, saved: bytes) -> None:
        self._blocks = msgpack.decode(saved, type=dict[int, _CachedBlock])

    def serve(self, request: Request) -> Tokens:
        """The input counts that the provider would bill, and the effect on its cache."""
        return self.settle(request, self.lookup(request))

    def settle(self, request: Request, hit: Hit) -> Tokens:
        """Serve a request whose lookup found `hit`."""
        marks = _large_marks(request)
        read = _as_observed(request, hit, request.observed) if request.observed else hit
        self.store(request, max(hit, read), marks)
        return _billed(request, read, marks)

    def expect(self, request: Request) -> Tokens:
        """The same counts, without the effect."""
        return counts_after(request, self.lookup(request))

    def observe(self, request: Request, tokens: Tokens, expected: Hit) -> None:
        """Follow what the provider did, which may not be what was expected."""
        hit = expected
        if abs(tokens.cache_read - expected.tokens) > request.doubt(expected.tokens):
            hit = Hit(sum(offset <= tokens.cache_read for offset in request.offsets) - 1)
        marks = request.marks if tokens.cache_read or tokens.written else []
        # The provider took the last marker, whatever our estimate says of its size.
        large = [mark for mark in marks[:-1] if request.offsets[mark.depth] >= request.rules.minimum]
        self.store(request, hit, large + marks[-1:])

    def lookup(self, request: Request, waive: Waive = Waive.NOTHING) -> Hit:
        now = -inf if request.time is None or waive is Waive.LIFETIME else request.time
        seen = inf if waive is Waive.READINESS else request.sees_until
        warm = request.warm
        alive = warm + self.alive(request.keys[warm:] if warm else request.keys, now, seen)
        if request.rules.family is Family.AUTOMATIC:
            head = self._longest_head(request, alive, now, seen)
            return Hit(alive - 1, readable(request, request.tokens_at(alive - 1, head)))
        if request.rules.lifetimes_are_separate and request.rules.long_seconds:
            wanted = range(warm, min(alive, last_long_depth(request.marks) + 1))
            alive = next((at for at in wanted if self._blocks[request.keys[at]].long_until < now), alive)
        checked = checked_depths(request, waive is Waive.LOOKBACK) if alive else ()
        depths = sorted([depth for depth in checked if warm <= depth < alive], reverse=True)
        hit = self._first_entry(request, depths, now)
        return hit if hit.depth >= warm - 1 else Hit(warm - 1, request.offsets[warm - 1])

    def longest_entry(self, request: Request) -> Hit:
        """What the request would read with a marker in the right place."""
        now = -inf if request.time is None else request.time
        depths = reversed(range(self.alive(request.keys, now)))
        return self._first_entry(
            request, (depth for depth in depths if request.path[depth].block.markable), now
        )

    def _first_entry(self, request: Request, depths: Iterable[int], now: float) -> Hit:
        for depth in depths:
            until = self._blocks[request.keys[depth]].entry_until
            if until >= now and until > -inf:
                return Hit(depth, request.offsets[depth])
        return Hit()

    def alive(self, keys: list[int], now: float, seen: float = inf) -> int:
        """How many of the leading blocks are in the cache."""
        blocks = self._blocks
        for depth, key in enumerate(keys):
            block = blocks.get(key)
            if block is None or block.until < now or block.readable_at > seen:
                return depth
        return len(keys)

    def paid_seconds(self, key: int) -> int:
        """The lifetime that was paid for a block in the cache."""
        return self._blocks[key].seconds

    def sweep(self, now: float) -> None:
        """Free the memory of what has expired."""
        self._blocks = {key: one for key, one in self._blocks.items() if one.until >= now}
        self._siblings = Siblings()

    def _longest_head(self, request: Request, depth: int, now: float, seen: float) -> int:
        """An automatic cache also matches the start of the first block that differs."""
        if depth == len(request.path):
            return 0
        node, key = request.path[depth], request.keys[depth]
        siblings = self._siblings.near(_parent_key(request, depth), node)
        live = [other for other in siblings if self.alive([key ^ node.id ^ other.id], now, seen)]
        miss = request.call.miss
        if live and miss and miss.offset is not None and node.block.text is None and miss.at == node.place:
            return miss.offset  # measured while the text was at hand, so finer than a sketch
        return max((common_head(other.block, node.block) for other in live), default=0)

    def store(self, request: Request, hit: Hit, marks: list[Marker]) -> None:
        """Renew what was read, and write entries at `marks`."""
        rules, keys, blocks = request.rules, request.keys, self._blocks
        now = inf if request.time is None else request.time
        if rules.family is Family.AUTOMATIC:
            marks = [Marker(len(keys) - 1)]
        start = 0
        for mark in marks:
            seconds = rules.kept_seconds(mark.lifetime)
            for depth in range(start, mark.depth + 1):
                block = blocks.get(keys[depth])
                if block is None:
                    blocks[keys[depth]] = _CachedBlock(seconds, now + seconds, request.answers_at)
                    if rules.family is Family.AUTOMATIC:
                        self._siblings.add(_parent_key(request, depth), request.path[depth])
                elif block.until < now < inf:
                    block.seconds, block.until, block.readable_at = (
                        seconds,
                        now + seconds,
                        request.answers_at,
                    )
                else:
                    if depth > hit.depth:
                        block.seconds = seconds
                    until = now + (seconds if rules.lifetimes_are_separate else block.seconds)
                    if until > block.until:
                        block.until = until
            start = mark.depth + 1
        for depth in (hit.depth, *[mark.depth for mark in marks]):
            if depth >= 0 and (block := blocks.get(keys[depth])):
                block.entry_until = block.until
        for key in keys[: last_long_depth(marks) + 1] if rules.lifetimes_are_separate else ():
            blocks[key].long_until = now + rules.long_seconds


def _as_observed(request: Request, hit: Hit, observed: Observed) -> Hit:
    """The model's hit, corrected by what the host did when the call was really sent."""
    read, tokens = observed.read, hit.tokens
    if observed.warm_keys:
        hit = max(hit, _warm_hit(request, observed), key=lambda one: one.tokens)
        tokens = hit.tokens
    elif observed.by_own_fault and tokens > observed.expected + NOTABLE_TOKENS:
        pass
    elif observed.missed or tokens < observed.expected - NOTABLE_TOKENS:
        tokens = min(tokens, read)
    elif tokens:
        tokens = min(max(tokens + read - observed.expected, 0), request.total)
    if tokens > read and observed.hit_rate < 1:
        tokens = read + int((tokens - read) * observed.hit_rate)
    elif not observed.missed:
        return Hit(hit.depth, tokens)
    return Hit(bisect_right(request.offsets, tokens) - 1, tokens)


def _warm_hit(request: Request, observed: Observed) -> Hit:
    """As much of the prefix that was cached from outside as the request still sends and asks for."""
    blocks = request.unchanged_blocks(observed.warm_keys)
    if request.rules.marked:
        marks = request.marks
        if blocks < len(observed.warm_keys):
            marks = [mark for mark in _large_marks(request) if mark.depth < blocks]
        blocks = min(blocks, marks[-1].depth + 1) if marks else 0
    if blocks == len(observed.warm_keys):
        return Hit(blocks - 1, min(observed.read, request.total))
    return Hit(blocks - 1, min(readable(request, request.tokens_at(blocks - 1)), observed.read))


def _large_marks(request: Request) -> list[Marker]:
    return [mark for mark in request.marks if request.offsets[mark.depth] >= request.rules.minimum]


def _parent_key(request: Request, depth: int) -> int:
    return request.keys[depth - 1] if depth else request.root_key


def readable(request: Request, shared: int) -> int:
    """How much of `shared` equal tokens a cache of this kind can serve at best."""
    rules = request.rules
    if rules.family is Family.NONE or shared < rules.minimum:
        return min(rules.hidden_prefix, request.total)
    steps = (shared - rules.tail(request.total - shared)) // rules.step_tokens
    return max(steps * rules.step_tokens, min(rules.hidden_prefix, request.total))


def checked_depths(request: Request, unlimited: bool = False) -> set[int]:
    """Where the provider looks for an entry."""
    rules, path, marks = request.rules, request.path, request.marks
    limit = len(path) if unlimited else rules.lookback
    if rules.family is Family.MARKERS:
        return {
            depth
            for mark in marks
            for depth in look_back(path, mark.depth, limit, rules.tool_runs_count_once)
        }
    depths = {marker.depth for marker in request.plan.markers}
    if marks and not request.plan.explicit_only:
        ends = list(_message_ends(path, marks[-1].depth))
        depths.update(ends[: limit + 1], [at for at in ends if path[at].block.level is Level.SYSTEM][:1])
    return depths


def look_back(path: list[Node], depth: int, positions: int, runs_count_once: bool) -> range:
    """The depths that a marker at `depth` reaches."""
    first = depth
    while first > 0:
        kind = path[first].block.kind
        same_run = (
            runs_count_once and kind in ("tool_call", "tool_result") and path[first - 1].block.kind == kind
        )
        positions -= not same_run
        if not positions:
            break
        first -= 1
    return range(first, depth + 1)


def _message_ends(path: list[Node], last: int) -> Iterator[int]:
    """From the back: the ends of user turns, of runs of tool results and of the system prompt."""
    yield last
    for depth in reversed(range(last)):
        node, following = path[depth], path[depth + 1]
        role = node.block.role
        ends_turn = role == "user" and (node.section, node.index) != (following.section, following.index)
        if role not in ("", "assistant") and (ends_turn or role != following.block.role):
            yield depth


def counts_after(request: Request, hit: Hit) -> Tokens:
    """What the request is billed if it reads `hit`."""
    return _billed(request, hit, _large_marks(request))


def _billed(request: Request, hit: Hit, marks: list[Marker]) -> Tokens:
    written = {Lifetime.SHORT: 0, Lifetime.LONG: 0}
    done = hit.tokens
    for mark in marks:
        if mark.depth > hit.depth and request.offsets[mark.depth] > done:
            lifetime = mark.lifetime if request.rules.long_seconds else Lifetime.SHORT
            written[lifetime] += request.offsets[mark.depth] - done
            done = request.offsets[mark.depth]
    return Tokens(request.total - done, hit.tokens, written[Lifetime.SHORT], written[Lifetime.LONG])
