"""Tags that say whom a call is for, and follow the work into tasks and threads."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any
from urllib.parse import unquote

HEADER = "x-cachebill-tags"
_MOST_TAGS = 64
_LONGEST = 256
_tags: ContextVar[dict[str, str]] = ContextVar("cachebill_tags")


@contextmanager
def tags(**values: object) -> Iterator[None]:
    """Tag the calls made in this block, and in the tasks, threads and executor jobs it starts.

    Blocks nest, and the innermost value wins.
    """
    _follow_into_threads()
    with using_tags(current_tags() | clean_tags(values)):
        yield


def current_tags() -> dict[str, str]:
    return _tags.get({})


def clean_tags(values: Mapping[str, object]) -> dict[str, str]:
    """Tags as bounded, storable text. A value of None is left out."""

    def text(value: object) -> str:
        return str(value)[:_LONGEST].encode(errors="replace").decode()

    given = [(text(key), text(value)) for key, value in values.items() if value is not None]
    return dict(given[:_MOST_TAGS])


def parse_tags(header: str) -> dict[str, str]:
    """Read `app=shop,customer=acme`, in which `%2C` is a comma. Parts of another shape are left out."""
    pairs = [part.partition("=") for part in header.split(",")]
    return clean_tags(
        {unquote(key.strip()): unquote(value.strip()) for key, _, value in pairs if key.strip() and value}
    )


@contextmanager
def using_tags(values: dict[str, str]) -> Iterator[None]:
    """Exactly these tags, whatever the enclosing block says."""
    before = current_tags()
    _tags.set(values)
    try:
        yield
    finally:
        _tags.set(before)  # `reset` fails where a generator ends in another context


def _run_tagged(values: dict[str, str], job: Callable[[], Any]) -> Any:
    with using_tags(values):
        return job()


@cache
def _follow_into_threads() -> None:
    """Tasks inherit context variables, but threads and executors do not, so hand the tags over."""
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_tagged(thread: threading.Thread) -> None:
        if values := current_tags():
            # Only its own context gets them: anyio's workers run each job in the submitter's.
            thread.run = partial(_run_tagged, values, thread.run)  # type: ignore[method-assign]
        start(thread)

    @wraps(submit)
    def submit_tagged(
        pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        if not (values := current_tags()):
            return submit(pool, job, *args, **kwargs)
        with using_tags({}):  # a worker started now will serve other callers later
            return submit(pool, _run_tagged, values, partial(job, *args, **kwargs))

    threading.Thread.start = start_tagged  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_tagged  # type: ignore[method-assign,assignment]
