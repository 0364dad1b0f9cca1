"""Tell an asyncio task that works for the block that started it from a worker that may serve anyone.

A list or a socket cannot be watched. But a worker is started by one customer's block and not by the
others', and its creator does not wait for it.

Web requests do different things, so there the first sign says little. Their tags are doubted only once they
have ended, in a task whose function no second request has started.
"""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from math import inf
from types import CodeType
from typing import Any

from cachebill.live.runtime.source_files import Owner, classify

_REMEMBERED_TAGS = 2000
_WAITING_MODULES = ("asyncio", "anyio")  # their callbacks wake the task that waits


@dataclass(eq=False, slots=True)
class Tag:
    name: str
    value: str
    task: object  # the one that set it; other tasks only inherit it
    is_of_request: bool = False
    ended: float = inf
    has_calls: bool = False
    started: set[object] = field(default_factory=set)  # the coroutine functions of its tasks


@dataclass(slots=True)
class _Origin:
    creator: object
    function: CodeType | None
    born: int
    task: Any = None


_clock = count()
_recent: deque[Tag] = deque(maxlen=_REMEMBERED_TAGS)
# By coroutine function: the first request that started a task of it, and whether others did too.
_first_starter: dict[CodeType | None, object] = {}
_started_by_several: set[CodeType | None] = set()
# In the context, so that a thread which runs part of the task finds it too.
_origin: ContextVar[_Origin | None] = ContextVar("cachebill_task_origin", default=None)
_watched: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


def current_task() -> Any:
    """A weak reference to it, or None."""
    with suppress(RuntimeError):
        if task := asyncio.current_task():
            return weakref.ref(task)
    return None


@contextmanager
def opened(values: dict[str, str], task: object, is_of_request: bool = False) -> Iterator[list[Tag]]:
    tags = [Tag(name, value, task, is_of_request) for name, value in values.items()]
    _recent.extend(tags)
    try:
        yield tags
    finally:
        for tag in tags:
            tag.ended = next(_clock)


class _TaskFactory:
    def __init__(self, inner: Any, tags_in_force: Callable[[], list[Tag]]) -> None:
        self._inner, self._tags_in_force = inner, tags_in_force

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        tags = self._tags_in_force()  # first, so that the new task inherits what its creator gave up
        origin = _Origin(current_task(), getattr(coro, "cr_code", None), next(_clock))
        for tag in tags:
            tag.started.add(origin.function)
            if tag.is_of_request and _first_starter.setdefault(origin.function, tag.task) != tag.task:
                _started_by_several.add(origin.function)
        before = _origin.set(origin)
        try:
            task = self._inner(loop, coro, **options)
        finally:
            _origin.reset(before)
        origin.task = weakref.ref(task)
        return task


def _plain_task(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
    return asyncio.Task(coro, loop=loop, **options)


def watch_tasks(tags_in_force: Callable[[], list[Tag]]) -> None:
    """Note where the running loop's tasks come from. The loop's own task factory still makes them."""
    if (task := current_task()) and (loop := task().get_loop()) not in _watched:
        _watched.add(loop)
        loop.set_task_factory(_TaskFactory(loop.get_task_factory() or _plain_task, tags_in_force))


def doubtful_tags(inherited: list[Tag]) -> Iterator[Tag]:
    """Those that another block's job could be given by this task."""
    if not (inherited and (origin := _origin.get()) and origin.task):
        return
    is_awaited = any(map(_is_waiter, getattr(origin.task(), "_callbacks", None) or ()))
    for tag in inherited:
        if is_awaited and (tag.ended == inf or origin.creator != tag.task):
            continue
        if tag.is_of_request and origin.function in _started_by_several:
            continue
        if tag.ended == inf and (tag.is_of_request or _is_of_a_library(origin.function)):
            continue
        if tag.task not in (None, origin.task) and any(
            _may_submit(other, tag, origin) for other in tuple(_recent) if other.name == tag.name
        ):
            yield tag


@cache
def _is_of_a_library(function: CodeType | None) -> bool:
    """Frameworks stream an answer from a task that nobody awaits, and feed their workers by queues."""
    return function is not None and classify(function.co_filename)[0] is Owner.LIBRARY


def _may_submit(other: Tag, tag: Tag, origin: _Origin) -> bool:
    if other.value == tag.value or other.ended < origin.born or origin.function in other.started:
        return False
    # A block's first call is its own, unless the other block seems to have handed its work on.
    return tag.has_calls or not other.has_calls


def _is_waiter(entry: tuple[Any, object]) -> bool:
    callback = getattr(entry[0], "func", entry[0])
    if asyncio.isfuture(getattr(callback, "__self__", None)):
        return True
    return (getattr(callback, "__module__", None) or "").startswith(_WAITING_MODULES)
