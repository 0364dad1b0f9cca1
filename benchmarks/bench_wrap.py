"""What `cachebill.wrap` adds to a call over loopback: the wait, and all CPU time up to the ledger."""

import statistics
import time
from collections.abc import Iterator

import httpx2

import cachebill
from benchmarks.harness import Bench, Row
from benchmarks.loopback import provider, request_body

_ROUNDS = 5
# Name, kilobytes, whether all text is new, and the options of `wrap`.
_CASES = (
    ("4 KB", 4, False, {}),
    ("4 KB, on_call", 4, False, {"on_call": id}),
    ("400 KB", 400, False, {}),
    ("400 KB, on_call", 400, False, {"on_call": id}),
    ("400 KB never seen before", 400, True, {}),
)


def run(bench: Bench) -> Iterator[Row]:
    with provider() as upstream:
        for name, kilobytes, all_new, options in _CASES:
            bare = httpx2.Client(base_url=upstream.url, headers={"x-api-key": "dummy-key"})
            wrapped = httpx2.Client(base_url=upstream.url, headers={"x-api-key": "dummy-key"})
            cachebill.wrap(wrapped, provider="anthropic", tags={"app": "bench"}, **options)
            calls = max(5, round(bench.scale * (400 if kilobytes < 100 else 40)))
            waits, cpus = [], []
            for _ in range(_ROUNDS):
                bodies = [request_body(kilobytes, all_new) for _ in range(calls)]
                (bare_wait, bare_cpu), (wait, cpu) = time_calls(bare, bodies), time_calls(wrapped, bodies)
                waits.append(wait - bare_wait)
                cpus.append(cpu - bare_cpu)
            yield Row(f"wrap, {name}: added wait", "ms", statistics.median(waits) * 1000)
            yield Row(f"wrap, {name}: added CPU", "ms", statistics.median(cpus) * 1000)


def time_calls(client: httpx2.Client, bodies: list[bytes]) -> tuple[float, float]:
    """The median wait for a call, and the mean CPU time of all threads."""
    waits, cpu = [], time.process_time()
    for body in bodies:
        began = time.perf_counter()
        client.post("/v1/messages", content=body).raise_for_status()
        waits.append(time.perf_counter() - began)
    assert cachebill.flush(60)
    return statistics.median(waits), (time.process_time() - cpu) / len(bodies)
