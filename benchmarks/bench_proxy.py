"""`cachebill proxy` beside LiteLLM's, both metering the same loopback provider."""

import asyncio
import json
import statistics
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager

from aiohttp import ClientSession, TCPConnector

from benchmarks.harness import CACHEBILL, Bench, Row
from benchmarks.loopback import EVENTS, MODEL, Server, provider, request_body, server
from cachebill.core.query import Selection
from cachebill.ledger.open import open_ledger

_LITELLM = "litellm[proxy]==1.108.22"
_LOCAL_DATA = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_KEY = "sk-dummy-key-of-the-benchmark-0123456789"
_HEADERS = {"x-api-key": _KEY, "anthropic-version": "2023-06-01", "content-type": "application/json"}
_PACED = {"stream": True, "max_tokens": EVENTS, "top_k": 2}
_OPEN_STREAMS = 500


def run(bench: Bench) -> Iterator[Row]:
    def count(usual: int) -> int:
        return max(16, round(usual * bench.scale))

    with provider() as direct, _ours(direct) as ours, _litellm(bench, direct) as theirs:
        for proxy in (ours, theirs):
            _load(proxy, 16, 4, 8)
        early, late = asyncio.run(_hold_streams(ours, events=count(600)))
        yield Row(f"proxy, {_OPEN_STREAMS} open streams: memory after a quarter", "MB", early)
        yield Row(f"proxy, {_OPEN_STREAMS} open streams: memory at their end", "MB", late)
        for kilobytes in (4, 400):
            base, mine, peer = (_load(each, count(200), kilobytes, 1)[0] for each in (direct, ours, theirs))
            yield Row(f"proxy, {kilobytes} KB: added wait", "ms", mine - base, "LiteLLM", peer - base)
        mine, peer = _load(ours, count(4000), 4, 8)[1], _load(theirs, count(400), 4, 8)[1]
        yield Row("proxy, 4 KB JSON", "calls/CPU-s", mine, "LiteLLM", peer)
        mine, peer = (_load(proxy, count(96), 4, 8, **_PACED)[1] for proxy in (ours, theirs))
        yield Row("proxy, paced streams", "calls/CPU-s", mine, "LiteLLM", peer)
    with open_ledger() as ledger:
        [total] = ledger.totals(Selection(), []).values()
    sent = 16 + 2 * count(200) + count(4000) + count(96) + _OPEN_STREAMS
    assert (total.calls, total.unpriced_calls, total.lower_bound_calls) == (sent, 0, 0), total


def _ours(upstream: Server) -> AbstractContextManager[Server]:
    return server([*CACHEBILL, "proxy", f"--upstream=anthropic={upstream.url}", "--port"], "/anthropic")


def _litellm(bench: Bench, upstream: Server) -> AbstractContextManager[Server]:
    """One worker and no database. It uses its bundled data, and any other request ends at our provider."""
    route = {"model": f"anthropic/{MODEL}", "api_base": upstream.url, "api_key": _KEY}
    config = bench.scratch / "litellm.yaml"
    config.write_text(json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": route}]}))
    return server(
        [bench.python_peer(_LITELLM) / "litellm", "--config", config, "--host", "127.0.0.1", "--port"],
        **{f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_DATA},
        LITELLM_MASTER_KEY=_KEY,
        HTTP_PROXY=upstream.url,
        HTTPS_PROXY=upstream.url,
        NO_PROXY="127.0.0.1",
    )


def _session() -> ClientSession:
    return ClientSession(connector=TCPConnector(limit=0), headers=_HEADERS, raise_for_status=True)


def _load(target: Server, calls: int, kilobytes: int, at_once: int, **fields: object) -> tuple[float, float]:
    """The median wait in milliseconds, and calls per second of the server's CPU time."""
    bodies = [request_body(kilobytes, **fields) for _ in range(calls)]
    waits = []

    async def caller(session: ClientSession) -> None:
        while bodies:
            began = time.perf_counter()
            async with session.post(f"{target.url}/v1/messages", data=bodies.pop()) as response:
                assert b"end_turn" in await response.read()
            waits.append(time.perf_counter() - began)

    async def callers() -> None:
        async with _session() as session:
            await asyncio.gather(*(caller(session) for _ in range(at_once)))

    before = target.cpu_seconds()
    asyncio.run(callers())
    time.sleep(0.5)  # both finish their accounting in the background
    return statistics.median(waits) * 1000, calls / max(0.01, target.cpu_seconds() - before)


async def _hold_streams(proxy: Server, events: int) -> tuple[float, float]:
    """The proxy's memory while all streams are open: after a quarter of their events, and near the end."""
    samples = []

    async def read(session: ClientSession, sampling: bool) -> None:
        body = request_body(4, stream=True, max_tokens=events, top_k=20)
        async with session.post(f"{proxy.url}/v1/messages", data=body) as response:
            async for _ in response.content.iter_any():
                if sampling:
                    samples.append(proxy.resident_mb())

    async with _session() as session:
        await asyncio.gather(*(read(session, number == 0) for number in range(_OPEN_STREAMS)))
    return samples[len(samples) // 4], samples[-2]
