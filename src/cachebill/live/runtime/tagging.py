"""Tags that say whom a call is for. A job gets the tags of whoever submitted it, or none."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

from cachebill.live.runtime.decorating import block_or_decorator
from cachebill.live.runtime.faults import faults
from cachebill.live.runtime.hooks import hook
from cachebill.live.runtime.worker_tasks import Tag, current_task, doubtful_tags, opened, watch_tasks

T = TypeVar("T")
HEADER = "x-cachebill-tags"
_MOST_TAGS = 64
_LONGEST = 256
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_COMMON_TAGS = "_cachebill_tags"  # a queue's attribute for the tags that all of its producers had


class _Request(ExitStack):
    """A web request's tags. All copies of its context share them, so any thread or task can add one."""

    def __init__(self, outer: Sequence[Tag]) -> None:
        super().__init__()
        self.tags, self._task = list(outer), current_task()

    def add(self, values: Mapping[str, object]) -> None:
        self.tags = self.tags + self.enter_context(opened(clean_tags(values), self._task, is_of_request=True))


class _Held(NamedTuple):
    request: _Request | None = None
    blocks: Sequence[Tag] = ()

    def tags(self) -> Sequence[Tag]:
        return _innermost(self.request.tags, self.blocks) if self.request else self.blocks


_NONE = _Held()
_job_wrappers: list[Callable[[Any], Any]] = []
_held: ContextVar[_Held] = ContextVar("cachebill_tags", default=_NONE)
# A task, and the inherited tags that it gave up because it may work for someone else.
_dropped: ContextVar[tuple[object, set[Tag]]] = ContextVar("cachebill_dropped_tags")


@block_or_decorator
def tags(**values: object) -> Iterator[None]:
    """Tag the calls made in this block, in the tasks that it starts and in the jobs that it gives to pools.

    Blocks nest, and the innermost value wins.
    """
    _follow_work()
    request, outer = _held.get()
    with (
        opened(clean_tags(values), current_task()) as own,
        holding(_held, _Held(request, _innermost(outer, own))),
    ):
        yield


@contextmanager
def serving_request() -> Iterator[None]:
    _follow_work()
    with _Request(_held.get().tags()) as request, holding(_held, _Held(request)):
        yield


def tag_request(**values: object) -> None:
    """Tag the remaining calls of the current web request, from any of its threads or tasks.

    It needs `TagMiddleware`. A `tags` block within the request still wins.
    """
    if request := _held.get().request:
        request.add(values)
    else:
        faults.report("tags", "tag_request was called outside a request of TagMiddleware, and has no effect")


def using_tags(values: dict[str, str]) -> AbstractContextManager[None]:
    """Use exactly these tags, ignoring those of the enclosing block."""
    return holding(_held, _Held(None, [Tag(name, value, current_task()) for name, value in values.items()]))


def current_tags() -> dict[str, str]:
    """The tags of a call that is made now."""
    found = _in_force()
    for tag in found:
        tag.has_calls = True
    return {tag.name: tag.value for tag in found}


def _values() -> dict[str, str]:
    return {tag.name: tag.value for tag in _in_force()}


def _in_force() -> list[Tag]:
    if _held.get() is _NONE:
        return []
    inherited, dropped = _inheritance()
    dropped.update(doubtful_tags([tag for tag in inherited if tag not in dropped]))
    return [tag for tag in _held.get().tags() if tag not in dropped]


def clean_tags(values: Mapping[str, object]) -> dict[str, str]:
    """Tags as bounded, storable text. A value of None is left out."""

    def text(value: object) -> str:
        return str(value)[:_LONGEST].encode(errors="replace").decode()

    given = [(text(key), text(value)) for key, value in values.items() if value is not None]
    return dict(given[:_MOST_TAGS])


def parse_tags(header: str) -> dict[str, str]:
    """Read `app=shop,customer=acme`, in which `%2C` is a comma. Parts of another shape are left out."""
    pairs = [part.partition("=") for part in header.split(",")]
    return clean_tags({_decoded(key): _decoded(value) for key, _, value in pairs if key.strip() and value})


def _decoded(text: str) -> str:
    return header_text(unquote_to_bytes(text.strip().encode(errors="surrogateescape")))


def header_text(sent: bytes) -> str:
    """A header names no encoding. Node and Python's http.client send Latin-1, most others UTF-8."""
    try:
        return sent.decode()
    except UnicodeError:
        return sent.decode("latin-1")


def _innermost(outer: Sequence[Tag], inner: Sequence[Tag]) -> list[Tag]:
    return list({tag.name: tag for tag in (*outer, *inner)}.values())


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(before)  # `reset` fails where a generator ends in another context


def _follow_work() -> None:
    _install_hooks()
    if "anyio" in sys.modules:
        _install_anyio_hooks()
    watch_tasks(_in_force)


@cache
def _install_hooks() -> None:
    """A thread or process may serve anyone, so it starts without tags, and each job brings its own."""
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from multiprocessing.pool import Pool

    hook(ThreadPoolExecutor, "submit", _submit)
    hook(ProcessPoolExecutor, "submit", _submit)
    for name in _POOL_METHODS:
        hook(Pool, name, _submit)
    hook(asyncio.Queue, "put_nowait", _put)  # `put` ends in it
    hook(asyncio.Queue, "get_nowait", _get_nowait)
    hook(asyncio.Queue, "get", _get)
    if getattr(sys.flags, "thread_inherit_context", False):
        hook(threading.Thread, "start", partial(_run_tagged, {}))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(_held.set, _NONE))


@cache
def _install_anyio_hooks() -> None:
    streams = import_module("anyio.streams.memory")
    hook(streams.MemoryObjectSendStream, "send_nowait", _put)  # `send` begins with it
    hook(streams.MemoryObjectReceiveStream, "receive_nowait", _get_nowait)
    hook(streams.MemoryObjectReceiveStream, "receive", _get)


def _submit(submit: Callable[..., Any], pool: object, /, *args: Any, **kwargs: Any) -> Any:
    if args:
        args = (_carried(args[0]), *args[1:])
    elif "func" in kwargs:
        kwargs["func"] = _carried(kwargs["func"])
    return submit(pool, *args, **kwargs)


def carry_into_jobs(wrap: Callable[[Any], Any]) -> None:
    """`wrap` gets each job where it is given to a pool, and returns the job to run instead."""
    _install_hooks()
    _job_wrappers.append(wrap)


def _carried(job: Callable[..., Any]) -> Callable[..., Any]:
    for wrap in _job_wrappers:
        job = wrap(job)
    return partial(_run_tagged, _values(), job)


def _run_tagged(values: dict[str, str], job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _install_hooks()  # a spawned worker has none yet
    with using_tags(values):
        return job(*args, **kwargs)


def _put(put: Callable[..., None], queue: Any, item: object) -> None:
    shared, mine = _shared_part(queue), _values().items()
    # Items that are older than the hook count as untagged.
    is_empty = queue.empty() if shared is queue else not (shared.buffer or shared.waiting_senders)
    setattr(shared, _COMMON_TAGS, mine & getattr(shared, _COMMON_TAGS, mine if is_empty else ()))
    put(queue, item)


def _get_nowait(get: Callable[..., Any], queue: object) -> Any:
    item = get(queue)
    _dropper(queue)()
    return item


def _get(get: Callable[..., Any], queue: object) -> Any:
    drop = _dropper(queue)  # at once, because `wait_for(queue.get())` may await it in another task

    async def wait() -> Any:
        item = await get(queue)
        drop()
        return item

    return wait()


def _shared_part(queue: object) -> Any:
    """The two ends of an anyio stream are separate objects."""
    return queue if isinstance(queue, asyncio.Queue) else getattr(queue, "_state", queue)


def _dropper(queue: object) -> Callable[[], None]:
    """A function that drops those of this task's inherited tags that some producer did not have."""
    inherited, dropped = _inheritance()

    def drop() -> None:
        common = getattr(_shared_part(queue), _COMMON_TAGS, ())
        dropped.update(tag for tag in inherited if (tag.name, tag.value) not in common)

    return drop


def _inheritance() -> tuple[list[Tag], set[Tag]]:
    """The tags that this task inherited, and its own set of those that it has given up."""
    task = current_task()
    inherited = [tag for tag in _held.get().tags() if tag.task != task]
    owner, dropped = _dropped.get((None, set()))
    if inherited and owner != task:
        _dropped.set((task, dropped := dropped.intersection(inherited)))
    return inherited, dropped
