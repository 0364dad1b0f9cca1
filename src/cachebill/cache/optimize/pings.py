"""Which of a request's entries keep-warm watches, and the ping that renews one."""

from dataclasses import replace
from typing import TypeAlias, TypeVar

from cachebill.cache.model.request import Request
from cachebill.cache.optimize.keep_warm import Idle, KeepWarm
from cachebill.core.prompt import Level, Marker, MarkerPlan
from cachebill.core.usage import Tokens

_PLACEHOLDER_TOKENS = 8
_ESTIMATE_SLACK = 1.1

T = TypeVar("T")
# The request that left an entry, its marker there, and whatever the caller needs to send a ping.
Watched: TypeAlias = tuple[Request, Marker, T]


def watch_marks(keep_warm: KeepWarm[Watched[T]], request: Request, context: T, size: int = 0) -> None:
    """Note which entries a request used, and watch the end of its instructions and of its conversation."""
    rates, rules, now = request.call.rates, request.rules, request.time
    if rates is None or now is None or not rules.prewarms:
        return
    for key in request.keys:
        keep_warm.used(key, now)
    marks = [
        mark
        for mark in request.marks
        if request.offsets[mark.depth] >= rules.minimum and _can_end(request, mark)
    ]
    ends = {request.path[mark.depth].block.level is Level.MESSAGES: mark for mark in marks}
    below = 0
    for in_conversation, mark in ends.items():
        cached, seconds = request.offsets[mark.depth], rules.seconds(mark.lifetime)
        rewrite = rates.cache_write(mark.lifetime)
        gain = (cached - below) * (rewrite - rates.cache_read)
        kind = (request.call.model, in_conversation, seconds)
        fresh = request.offsets[_last_sent(request, mark)] - cached + _PLACEHOLDER_TOKENS
        cost = rates.input_cost(Tokens(fresh, cached))
        dearest = max(rates.cache_write(one.lifetime) for one in marks)
        worst = int(_ESTIMATE_SLACK * (cached * dearest + fresh * rates.input))
        idle = Idle((request, mark, context), kind, now, seconds, cost, worst, gain, size=size)
        keep_warm.watch(request.keys[mark.depth], idle)
        below = cached


def _can_end(request: Request, mark: Marker) -> bool:
    """A ping marks that block itself. And it cannot stop at a tool call, which needs its result."""
    last = request.path[_last_sent(request, mark)].block
    return request.path[mark.depth].block.markable and last.kind != "tool_call"


def _last_sent(request: Request, mark: Marker) -> int:
    """A ping keeps all instructions, and the whole of the marked message."""
    marked = request.path[mark.depth]
    last = marked.index if marked.block.level is Level.MESSAGES else -1
    return max(n.depth for n in request.path if n.block.level is not Level.MESSAGES or n.index <= last)


def ping_request(request: Request, mark: Marker, time: float) -> Request:
    plan = MarkerPlan(tuple(one for one in request.marks if one.depth <= mark.depth))
    return replace(request, plan=plan, time=time, answers_at=time, sees_until=time, observed=None)
