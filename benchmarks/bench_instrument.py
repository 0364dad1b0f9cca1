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

import httpx2

import cachebill
from benchmarks.harness import Bench, Row
from benchmarks.loopback import provider, request_body
from cachebill.core.query import Selection
from cachebill.ledger.open import open_ledger

_ROUNDS = 15
_FRAMES = 40  # of a framework, between the application's line and the request
_MODEL_CALL = "model call, 4 KB, with its call site"


def run(bench: Bench) -> Iterator[Row]:
    repeats, spawn = max(5, round(bench.scale * 200)), get_context("spawn")
    with (
        provider() as upstream,
        ProcessPoolExecutor(1, spawn) as bare,
        ProcessPoolExecutor(1, spawn, cachebill.instrument) as instrumented,
    ):
        for name in _cases(upstream.url):
            added = []
            for _ in range(_ROUNDS):
                without, wait = (
                    one.submit(_median_wait, upstream.url, name, repeats).result()
                    for one in (bare, instrumented)
                )
                added.append(wait - without)
            yield Row(f"instrument, {name}: added wait", "µs", statistics.median(added) * 1e6)
    with open_ledger() as ledger:
        sites = [call.site for call in ledger.calls(Selection())]
    assert len(sites) == _ROUNDS * repeats and all("bench_instrument.py:" in site for site in sites)


@cache
def _cases(url: str) -> dict[str, Callable[[], object]]:
    """Other requests are answered in memory, since a socket's noise would hide microseconds."""
    client = httpx2.Client(base_url=url, headers={"x-api-key": "dummy-key"})
    in_memory = httpx2.Client(base_url=url, transport=httpx2.MockTransport(lambda _: httpx2.Response(204)))
    loop = asyncio.new_event_loop()
    return {
        _MODEL_CALL: partial(
            _through_framework(), partial(client.post, "/v1/messages", content=request_body(4))
        ),
        "GET": partial(in_memory.get, "/api/v2/customers/1234/orders?page=2"),
        "POST": partial(in_memory.post, "/api/v2/customers/1234/orders", content=b'{"text": "Hello"}'),
        "POST to a path like a model's": partial(
            in_memory.post, "/api/channels/7/messages", content=b'{"text": "Hello"}'
        ),
        "asyncio task": lambda: loop.run_until_complete(asyncio.sleep(0)),
    }


def _through_framework() -> Callable[..., object]:
    def descend(work: Callable[[], object], frames: int = _FRAMES) -> object:
        return framework(work, frames - 1) if frames else work()

    code = descend.__code__.replace(co_filename=f"{sys.prefix}/site-packages/langchain/base.py")
    framework = FunctionType(code, {}, None, descend.__defaults__, descend.__closure__)
    return framework


def _median_wait(url: str, name: str, repeats: int) -> float:
    work, waits = _cases(url)[name], []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        waits.append(time.perf_counter() - began)
    assert cachebill.flush(60)
    return statistics.median(waits)
