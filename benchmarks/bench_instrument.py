"""What `cachebill.instrument` adds to a model call with its call site, and to any other request.

Hooks cannot be taken out again, so a bare process and an instrumented one take turns.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from types import FunctionType
from typing import NamedTuple

import httpx2

import cachebill
from benchmarks.harness import Bench, Row
from benchmarks.loopback import provider, request_body
from cachebill.core.query import Selection
from cachebill.ledger.open import open_ledger

_ROUNDS = 15
_FRAMES = 40  # of a framework, between the application's line and the request


class _Case(NamedTuple):
    work: Callable[[], object]
    repeats: int  # in a round
    pause: float = 0  # seconds after each, which are not timed
    is_model_call: bool = False


def run(bench: Bench) -> Iterator[Row]:
    spawn, model_calls = get_context("spawn"), 0
    with (
        provider() as upstream,
        ProcessPoolExecutor(1, spawn) as bare,
        ProcessPoolExecutor(1, spawn, cachebill.instrument) as instrumented,
    ):
        for name, case in _cases(upstream.url).items():
            repeats = max(3, round(bench.scale * case.repeats))
            job = partial(_medians, upstream.url, name, repeats)
            rounds = [(instrumented.submit(job).result(), bare.submit(job).result()) for _ in range(_ROUNDS)]
            model_calls += _ROUNDS * repeats * case.is_model_call
            for index, measure in enumerate(("wait", "CPU in the caller's thread")):
                added = statistics.median(ours[index] - without[index] for ours, without in rounds)
                yield Row(f"instrument, {name}: added {measure}", "µs", added * 1e6)
    with open_ledger() as ledger:
        sites = [call.site for call in ledger.calls(Selection())]
    assert len(sites) == model_calls and all("bench_instrument.py:" in site for site in sites)


@cache
def _cases(url: str) -> dict[str, _Case]:
    """Other requests are answered in memory, since a socket's noise would hide microseconds."""
    client = httpx2.Client(base_url=url, headers={"x-api-key": "dummy-key"})
    ask = partial(_through_framework(), partial(client.post, "/v1/messages", content=request_body(4)))
    other = httpx2.Client(base_url=url, transport=httpx2.MockTransport(lambda _: httpx2.Response(204)))
    post, loop = partial(other.post, content=b'{"text": "Hello"}'), asyncio.new_event_loop()
    return {
        "4 KB model call, 100 a second": _Case(ask, 50, pause=0.01, is_model_call=True),
        "4 KB model call, back to back": _Case(ask, 100, is_model_call=True),
        "GET": _Case(partial(other.get, "/api/v2/customers/1234/orders?page=2"), 300),
        "POST": _Case(partial(post, "/api/v2/customers/1234/orders"), 300),
        "POST to a path like a model's": _Case(partial(post, "/api/channels/7/messages"), 300),
        "asyncio task": _Case(lambda: loop.run_until_complete(asyncio.sleep(0)), 300),
    }


def _through_framework() -> Callable[..., object]:
    def descend(work: Callable[[], object], frames: int = _FRAMES) -> object:
        return framework(work, frames - 1) if frames else work()

    code = descend.__code__.replace(co_filename=f"{sys.prefix}/site-packages/langchain/base.py")
    framework = FunctionType(code, {}, None, descend.__defaults__, descend.__closure__)
    return framework


def _medians(url: str, name: str, repeats: int) -> tuple[float, float]:
    """Of the wait, and of this thread's CPU time."""
    case, waits, cpus = _cases(url)[name], [], []
    for _ in range(repeats):
        began, cpu = time.perf_counter(), time.thread_time()
        case.work()
        cpus.append(time.thread_time() - cpu)
        waits.append(time.perf_counter() - began)
        if case.pause:
            time.sleep(case.pause)
    assert cachebill.flush(60)
    return statistics.median(waits), statistics.median(cpus)
