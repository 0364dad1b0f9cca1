"""Fixes for markers that are missing or in the wrong place."""

from collections.abc import Callable
from functools import partial

from cachebill.cache.advise.misses import Fix, Misses, repaired
from cachebill.cache.advise.shared_text import shared_text_fixes, with_lifetimes
from cachebill.cache.diagnose.changes import first_difference
from cachebill.cache.model.request import Request
from cachebill.cache.simulate import repairs
from cachebill.cache.simulate.repairs import Repair
from cachebill.cache.thresholds import THROWAWAY_BLOCKS
from cachebill.core.miss import Cause
from cachebill.core.prompt import Lifetime, Node

_EXPLICIT_MODE = (
    "Switch the cache to explicit mode and mark only what repeats, so that the rest has no write fee."
)


def marker_fixes(misses: Misses) -> list[Fix]:
    miss, rules = misses.miss, misses.rules
    if not rules.marked:
        return [Fix(f'Send a "{rules.key_field}" that is the same on calls that share a prompt.')]
    if not misses.pairs:
        return [Fix(f"Put the marker after at least {rules.minimum:,} tokens that repeat, or remove it.")]
    turns = sum(_extends(mine, theirs) for mine, theirs in misses.pairs)
    throwaway = sum(_ends_in_throwaway(mine, theirs) for mine, theirs in misses.pairs)
    if turns:
        text = "Put a cache marker on the last block of every turn"
        if turns < len(misses.pairs):
            text += ", and one where the part that conversations share ends"
    elif 2 * throwaway > len(misses.pairs):
        text = "Put the cache marker on the last block before the throw-away message that ends each request"
    elif miss.offset is not None:
        return shared_text_fixes(misses)
    elif misses.cause is Cause.BELOW_MINIMUM:
        text = "Move the cache marker to the last block that repeats"
    elif len({call.miss.at for call in misses.calls if call.miss}) == 1:
        text = f"Put the cache marker on {miss.at}, the last block that calls share"
    else:
        text = "Put the cache marker on the last block that calls share, before the first one that changes"
    return with_lifetimes(misses, text, mark_repeats(misses))


def _ends_in_throwaway(mine: Node, theirs: Node) -> bool:
    """Whether the conversation goes on without the earlier prompt's last block, such as a status line."""
    path, earlier = mine.path(), theirs.path()
    first = first_difference(path, earlier)
    is_near_end = first is not None and theirs.depth - first < THROWAWAY_BLOCKS
    return is_near_end and path[first or 0].block.role == "assistant"


def _extends(mine: Node, theirs: Node) -> bool:
    return mine.depth > theirs.depth and mine.path()[theirs.depth].block.digest == theirs.block.digest


def mark_repeats(misses: Misses) -> Callable[..., Repair]:
    """Mark each conversation's last block, and each block at which prompts part."""
    changes = misses.changes if misses.miss.offset is not None else []
    steady = repairs.steady_text(changes) if changes else repairs.unchanged
    turns: set[int] = set()
    partings = set()
    for calls, tips in zip(misses.prompted, misses.pairs, strict=True):
        if _extends(*tips):
            turns.update(tip.id for tip in tips)
            continue
        paths = [steady(misses.request(call)).path for call in calls] if changes else map(Node.path, tips)
        shared = [mine.block.digest for mine, theirs in zip(*paths, strict=False) if mine.id == theirs.id]
        partings.update(shared[-1:])

    def repair(lifetime: Lifetime, request: Request) -> Request:
        assert request.call.prompt
        tip = request.call.prompt.tip.id
        request = steady(request)
        depths = [node.depth for node in request.path if node.block.digest in partings]
        if tip in turns:
            return repairs.marked(request, [*depths, request.path[-1].depth], lifetime)
        ends_here = tip not in misses.continued and not any(n.block.role == "assistant" for n in request.path)
        return repairs.marked(request, depths, lifetime, drop_later=bool(depths) and ends_here)

    return lambda lifetime=Lifetime.SHORT: partial(repair, lifetime)


def lookback_fixes(misses: Misses) -> list[Fix]:
    def bridge(request: Request) -> Request:
        if (earlier := misses.earlier.get(id(request.call))) is None:
            return request
        marks = [mark for mark in misses.request(earlier).marks if mark.depth < len(request.path)][-1:]
        return repairs.marked(request, [mark.depth for mark in marks], Lifetime.SHORT)

    return [
        repaired(
            "Keep a second marker on the block where the previous call had its last one.", lambda: bridge
        )
    ]


def unread_fixes(misses: Misses) -> list[Fix]:
    unread = {id(call): call.miss.tokens for call in misses.calls if call.miss}

    def unmark(request: Request) -> Request:
        if id(request.call) not in unread or not request.marks:
            return request
        reused = request.offsets[request.marks[-1].depth] - unread[id(request.call)] // 2
        kept = [mark.depth for mark in request.marks if request.offsets[mark.depth] <= reused]
        return repairs.marked(request, kept[-1:], Lifetime.SHORT, drop_later=True)

    asked = not misses.worst.prompt or misses.request(misses.worst).asks_for_caching
    text = (
        "Remove the last cache marker, which covers text that no later call repeats."
        if asked
        else _EXPLICIT_MODE
    )
    return [repaired(text, lambda: unmark)]
