"""Fixes as functions from a request to the request that it should have been."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf
from typing import NamedTuple, TypeAlias

from cachebill.cache.changes import Change
from cachebill.cache.request import Request
from cachebill.catalog.cache_rules import Family
from cachebill.core.call import Call
from cachebill.core.prompt import Block, Level, Lifetime, Marker, MarkerPlan, Node, extend

Repair: TypeAlias = Callable[[Request], Request]


class _Piece(NamedTuple):
    block: Block
    place: Node  # whose position it takes
    tokens: int


def _pieces(request: Request) -> list[_Piece]:
    starts = [0, *request.offsets]
    return [_Piece(node.block, node, starts[node.depth + 1] - starts[node.depth]) for node in request.path]


def _rebuilt(
    request: Request, pieces: list[_Piece], moved: Callable[[int], int] = int, growth: int = 0
) -> Request:
    """`moved` maps old depths to new ones. Tokens that no piece holds any more are sent fresh at the end."""
    path: list[Node] = []
    offsets, tip, tokens = [], None, 0
    for block, place, size in pieces:
        tip = extend(tip, block, place.section, place.index, place.part)
        tokens += size
        path.append(tip)
        offsets.append(tokens)
    markers = {moved(marker.depth): marker.lifetime for marker in request.plan.markers}
    plan = _with_markers(request.plan, {at: kind for at, kind in markers.items() if 0 <= at < len(path)})
    return replace(request, path=path, offsets=offsets, plan=plan, total=max(request.total + growth, tokens))


def _with_markers(plan: MarkerPlan, lifetimes: dict[int, Lifetime]) -> MarkerPlan:
    return MarkerPlan(
        tuple(Marker(*one) for one in sorted(lifetimes.items())), plan.automatic, plan.explicit_only
    )


def _tool_count(request: Request) -> int:
    return next(
        (node.depth for node in request.path if node.block.level is not Level.TOOLS), len(request.path)
    )


def stable_tools() -> Repair:
    """One order for the tools, and one spelling for each."""
    first_seen: dict[int, Block] = {}

    def repair(request: Request) -> Request:
        pieces, count = _pieces(request), _tool_count(request)
        ordered = sorted(pieces[:count], key=lambda piece: piece.block.sketch.sorted_keys)
        pieces[:count] = [
            _Piece(first_seen.setdefault(tool.block.sketch.sorted_keys, tool.block), place, tool.tokens)
            for tool, place in zip(ordered, request.path, strict=False)
        ]
        return _rebuilt(request, pieces) if count else request

    return repair


def one_spelling() -> Repair:
    """JSON that differs in key order only is sent as it first was."""
    first_seen: dict[tuple[int, str], Block] = {}

    def respelt(piece: _Piece) -> _Piece:
        block = piece.block
        if block.kind == "text":
            return piece
        return piece._replace(block=first_seen.setdefault((block.sketch.sorted_keys, block.role), block))

    return lambda request: _rebuilt(request, [respelt(piece) for piece in _pieces(request)])


def all_tools(requests: Iterable[Request]) -> Repair:
    """Every call that sent one of these tool lists sends all their tools."""
    union: dict[int, _Piece] = {}
    lists = set()
    for request in requests:
        tools = _pieces(request)[: _tool_count(request)]
        lists.add(tuple(tool.block.digest for tool in tools))
        union = {tool.block.digest: tool for tool in tools} | union
    shared = list(union.values())

    def repair(request: Request) -> Request:
        pieces, count = _pieces(request), _tool_count(request)
        if tuple(tool.block.digest for tool in pieces[:count]) not in lists:
            return request
        growth = sum(tool.tokens for tool in shared) - request.tokens_at(count - 1)
        return _rebuilt(request, shared + pieces[count:], lambda depth: depth + len(shared) - count, growth)

    return repair


def steady_text(changes: Iterable[Change]) -> Repair:
    """Blocks that replaced each other become one, and what differs moves to the end of the prompt."""
    originals: dict[int, Block] = {}
    stable: dict[int, int] = {}  # bytes, by original

    def original(block: Block) -> Block:
        while (earlier := originals.setdefault(block.digest, block)).digest != block.digest:
            block = earlier
        return earlier

    for change in changes:
        for before, after, difference in change.replaced:
            kept, merged = original(before.block), original(after.block)
            originals[merged.digest] = originals[after.block.digest] = kept
            sizes = (stable.get(kept.digest, inf), stable.get(merged.digest, inf), difference.stable)
            stable[kept.digest] = int(min(sizes))

    def steady(piece: _Piece) -> _Piece:
        if piece.block.digest not in originals:
            return piece
        block = original(piece.block)
        share = min(stable[block.digest] / max(piece.block.size, 1), 1)
        return _Piece(block, piece.place, int(piece.tokens * share))

    return lambda request: _rebuilt(request, [steady(piece) for piece in _pieces(request)])


def original_history(edits: dict[int, Call]) -> Repair:
    """Each edited conversation goes on from the history that the call before it sent.

    `edits` holds that earlier call, by `id()` of the call with the edit.
    """
    histories: dict[int, list[_Piece]] = {}  # by the last prefix as it was sent

    def repair(request: Request) -> Request:
        assert request.call.prompt
        pieces, sent = _pieces(request), request.call.prompt.tip.path()
        start = next((node.depth for node in request.path if node.block.level is Level.MESSAGES), len(pieces))
        shift = len(pieces) - len(sent)
        if (earlier := edits.get(id(request.call))) and earlier.prompt:
            tip = earlier.prompt.tip
            ends = (node.depth for node in reversed(sent[:-1]) if node.block.digest == tip.block.digest)
            end = next(ends, tip.depth) + shift
        else:
            tip = next((node for node in reversed(sent) if node.id in histories), sent[0])
            end = tip.depth + shift
        if history := histories.get(tip.id):
            whole = pieces[:start] + history + pieces[end + 1 :]
            growth = sum(piece.tokens for piece in whole) - request.offsets[-1]
            longer = len(whole) - len(pieces)
            request, pieces = _rebuilt(request, whole, lambda at: at + longer * (at >= start), growth), whole
        histories[sent[-1].id] = pieces[start:]
        return request

    return repair


def same_setting(name: str) -> Repair:
    return lambda request: replace(request, settings={k: v for k, v in request.settings.items() if k != name})


def same_upstream(request: Request) -> Request:
    return replace(request, upstream="")


def wait_for_first(request: Request) -> Request:
    return replace(request, sees_until=inf)


def long_lifetime(deepest: Level) -> Repair:
    """Markers up to this level ask for the long lifetime."""

    def repair(request: Request) -> Request:
        lifetime, plan = request.lifetimes[-1], request.plan
        markers = {
            marker.depth: lifetime if request.path[marker.depth].block.level <= deepest else marker.lifetime
            for marker in plan.markers
        }
        if deepest is Level.MESSAGES and len(request.marks) > len(plan.markers):
            plan = MarkerPlan(automatic=lifetime)
        return replace(request, plan=_with_markers(plan, markers))

    return repair


def marked(request: Request, depths: Iterable[int], lifetime: Lifetime, drop_later: bool = False) -> Request:
    """Add markers, and with `drop_later` remove those behind them."""
    added = dict.fromkeys(depths, lifetime)
    if not added and not drop_later:
        return request
    last = max(added, default=-1) if drop_later else inf
    lifetimes = added | {mark.depth: mark.lifetime for mark in request.marks if mark.depth <= last}
    kept = sorted(lifetimes, key=lambda depth: (depth in added, depth))[-request.rules.max_markers :]
    last_long = max((depth for depth in kept if lifetimes[depth] is Lifetime.LONG), default=-1)
    explicit = request.rules.family is Family.MESSAGE_ENDS
    plan = MarkerPlan(explicit_only=explicit and (drop_later or request.plan.explicit_only))
    lifetimes = {depth: Lifetime.LONG if depth <= last_long else Lifetime.SHORT for depth in kept}
    return replace(request, plan=_with_markers(plan, lifetimes))


def unchanged(request: Request) -> Request:
    return request


def chained(repairs: Iterable[Repair]) -> Repair:
    steps = list(repairs)

    def repair(request: Request) -> Request:
        for step in steps:
            request = step(request)
        return request

    return repair
