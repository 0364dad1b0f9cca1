"""Where a call comes from: the application's line, and the trace that it belongs to.

A framework may make the call in a task or thread of its own, whose stack has no such line. So each task,
thread and pool job keeps the site that started it.
"""

import asyncio
import re
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from inspect import iscoroutine
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cachebill.live.runtime.faults import Guard
from cachebill.live.runtime.hooks import hook, when_imported
from cachebill.live.runtime.source_files import Owner, classify

_STARTED_AT = "_cachebill_site"  # an attribute of tasks and threads
_TRACEPARENT = re.compile(r"[\da-f]{2}-(?!0{32})([\da-f]{32})-")
_LIBRARY, _APPLICATION = Owner.LIBRARY, Owner.APPLICATION
_EVENT_LOOP = asyncio.Handle._run.__code__


class Site(NamedTuple):
    file: str
    line: int
    function: str
    is_certain: bool  # False for a line of an installed package


_files: dict[str, tuple[Owner, str]] = {}
# Coroutines on their way to an event loop in another thread.
_handed_over: WeakKeyDictionary[Any, Site | None] = WeakKeyDictionary()


def current_site() -> Site | None:
    loop = asyncio._get_running_loop()
    task = asyncio.current_task(loop) if loop else None
    # Beyond a task's own frames lie those that started the event loop, which did not ask for this call.
    last = getattr(task.get_coro(), "cr_frame", None) if task else None
    frame: FrameType | None = sys._getframe(1)
    likely = None
    while frame:
        code = frame.f_code
        if (known := _files.get(code.co_filename)) is None:
            known = _files[code.co_filename] = _classified(code.co_filename)
        if known[0] is not _LIBRARY:
            if known[0] is _APPLICATION:
                return Site(known[1], frame.f_lineno, code.co_qualname, True)
            likely = likely or Site(known[1], frame.f_lineno, code.co_qualname, False)
        frame = None if frame is last or code is _EVENT_LOOP else frame.f_back
    inherited: Site | None = getattr(task if loop else threading.current_thread(), _STARTED_AT, None)
    return inherited if inherited and inherited.is_certain else likely or inherited


def _classified(filename: str) -> tuple[Owner, str]:
    with Guard("call sites"):
        return classify(filename)
    return _LIBRARY, ""


def current_trace_id(headers: Mapping[str, str]) -> str:
    """That of OpenTelemetry's current span, else that of the request's W3C `traceparent` header."""
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span and (number := current_span().get_span_context().trace_id):
        return f"{number:032x}"
    return found[1] if (found := _TRACEPARENT.match(headers.get("traceparent", ""))) else ""


@cache
def carry_sites() -> None:
    hook(asyncio.BaseEventLoop, "create_task", _create_task)
    hook(asyncio, "run_coroutine_threadsafe", _hand_over)
    hook(threading.Thread, "start", _start_thread)
    hook(ThreadPoolExecutor, "submit", _submit)
    when_imported("uvloop", partial(_hook_optional, "Loop", "create_task", _create_task))
    when_imported("anyio.to_thread", partial(_hook_optional, "", "run_sync", _run_sync))


def _hook_optional(owner: str, name: str, wrapper: Callable[..., Any], module: Any) -> None:
    with Guard(f"following call sites through {module.__name__}"):
        hook(getattr(module, owner) if owner else module, name, wrapper)


def _create_task(create: Callable[..., Any], loop: object, coro: Any, **options: Any) -> Any:
    site = (_handed_over and iscoroutine(coro) and _handed_over.pop(coro, None)) or current_site()
    task = create(loop, coro, **options)
    if site:
        with suppress(AttributeError):  # a task factory's own class, with slots
            setattr(task, _STARTED_AT, site)
    return task


def _hand_over(run: Callable[..., Any], coro: Any, loop: object) -> Any:
    if iscoroutine(coro):
        _handed_over[coro] = current_site()
    return run(coro, loop)


def _start_thread(start: Callable[..., Any], thread: threading.Thread, *args: Any, **kwargs: Any) -> Any:
    setattr(thread, _STARTED_AT, current_site())
    return start(thread, *args, **kwargs)


def _submit(submit: Callable[..., Any], pool: object, /, *args: Any, **kwargs: Any) -> Any:
    # A subclass may send the job to another interpreter, for which it must stay as it is.
    if args and type(pool).__name__ != "InterpreterPoolExecutor":
        args = (partial(_run_from, current_site(), args[0]), *args[1:])
    return submit(pool, *args, **kwargs)


def _run_sync(run_sync: Callable[..., Any], func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return run_sync(partial(_run_from, current_site(), func), *args, **options)


def _run_from(site: Site | None, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The site is kept on the thread, since frameworks run a job in a context that they copied earlier."""
    setattr(threading.current_thread(), _STARTED_AT, site)
    return job(*args, **kwargs)
