"""How far hard limits are passed, and what limits and OpenTelemetry add to the wait for a call."""

import os
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import cachebill
from benchmarks.bench_wrap import time_calls
from benchmarks.harness import Bench, Row
from benchmarks.loopback import provider, request_body, server
from tests.support import clickhouse, spenders
from tests.support.provider import Provider, Reply

_CALL_USD, _LIMIT_USD = 0.00165, 0.25
_ROW = '[[budgets]]\ntag = "app"\ndaily_usd = {}\nenforce = true'


def run(bench: Bench) -> Iterator[Row]:
    settings = Path("cachebill.toml")
    settings.write_text(_ROW.format(_LIMIT_USD))
    with Provider() as upstream:
        upstream.reply_to = lambda request: Reply(delay=random.uniform(0.01, 0.3))

        def overshoot(name: str) -> Row:
            usd = len(upstream.received) * _CALL_USD - _LIMIT_USD
            upstream.received.clear()
            return Row(f"overshoot, {name}", "calls", usd / _CALL_USD)

        _run_fleet(upstream.url, "fleet.sqlite")
        yield overshoot("16 processes of 4 threads, SQLite")
        if clickhouse.BINARY:
            [database] = clickhouse.start_cluster(bench.scratch / "clickhouse", shards=1)
            try:
                _run_fleet(upstream.url, f"clickhouse://{database.address}")
            finally:
                database.kill()
            yield overshoot("16 processes of 4 threads, ClickHouse")
        command = [
            sys.executable,
            "-m",
            "cachebill",
            "proxy",
            f"--upstream=anthropic={upstream.url}",
            "--port",
        ]
        with server(command, "/anthropic") as proxy, ThreadPoolExecutor(64) as pool:
            client = httpx2.Client(base_url=proxy.url, headers={"x-cachebill-tags": "app=shop"}, timeout=60)
            list(pool.map(spenders.spend, [client] * 64))
        yield overshoot("64 clients of the proxy")
        settings.write_text(_ROW.format(10**6))
        with cachebill.budget(usd=_LIMIT_USD), ThreadPoolExecutor(64) as pool:
            list(pool.map(spenders.spend, [spenders.client_for(upstream.url)] * 64))
        yield overshoot("a block with 64 threads")
    yield from _waits(bench)


def _run_fleet(url: str, ledger: str) -> None:
    command, environment = (
        [sys.executable, spenders.__file__, url, "4"],
        os.environ | {"CACHEBILL_LEDGER": ledger},
    )
    fleet = [subprocess.Popen(command, env=environment) for _ in range(16)]
    assert {worker.wait() for worker in fleet} == {0}


def _waits(bench: Bench) -> Iterator[Row]:
    trace.set_tracer_provider(TracerProvider())
    cases = {
        "in a block": lambda: cachebill.budget(usd=10**6),
        "under a row": lambda: cachebill.tags(app="bench"),
        "on a recorded span": lambda: trace.get_tracer("bench").start_as_current_span("request"),
    }
    with provider() as upstream:
        bare = httpx2.Client(base_url=upstream.url)
        wrapped = cachebill.wrap(httpx2.Client(base_url=upstream.url), provider="anthropic")
        for name, within in cases.items():
            waits = []
            for _ in range(5):
                bodies = [request_body(4) for _ in range(max(5, round(bench.scale * 200)))]
                with within():
                    wait, _ = time_calls(wrapped, bodies)
                waits.append(wait - time_calls(bare, bodies)[0])
            yield Row(f"4 KB {name}: added wait", "ms", statistics.median(waits) * 1000)
