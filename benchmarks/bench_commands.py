"""Start-up, and the commands and library entries that have no benchmark of their own."""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import anthropic
import httpx2

import cachebill
from benchmarks.harness import CACHEBILL, Bench, Row, Timing, alternate, cpu_microseconds, time_command
from benchmarks.loopback import MODEL, provider, request_body, server
from benchmarks.transcripts import write_transcripts
from benchmarks.workloads import tool_loops, write_workload

_LOG = "log.jsonl"
_ON_THE_LOG = (
    "audit",
    "audit --html audit.html",
    "report --by day,model",
    "calls --json",
    "calls --id call-5",
    "check",
    "profile",
    "compare --before model=claude-sonnet-5 --after model=claude-sonnet-5",
    "replay",
    "replay --policy as-sent --clear-at 20k --model claude-haiku-4-5",
    "replay --policy autopilot --emit emitted.jsonl",
    "export -o calls.csv",
    "export -o calls.parquet",
    "export --format focus -o focus.csv",
    "export --statement model",
    "reconcile --against cost.csv",
    "prices check",
    "probe --from",
)
_ON_TRANSCRIPTS = (
    "audit",
    "profile",
    "compare --at 2026-03-15",
    "blocks",
    "replay",
    "replay --policy as-sent --compact-at 100k",
    "apply compact --yes --from",
)
_EMULATOR = (*CACHEBILL, "emulate", "--latency-ms", "0", "--port")


def run(bench: Bench) -> Iterator[Row]:
    if bench.scale < 1:
        yield from _start_up(bench)
    calls = round(1000 * bench.scale)
    write_workload(Path(_LOG), "shuffled_tools", calls)
    Path("cost.csv").write_text(
        "usage_date_utc,model,token_type,cost_usd\n2026-11-02,claude-sonnet-5,input_no_cache,1\n"
    )
    yield from _commands(bench, calls)
    yield from _emulated(calls)
    yield from _library(bench, calls)


def _command(line: str, **variables: str) -> Timing:
    finds_fault = line.startswith(("check", "reconcile"))
    return time_command([*CACHEBILL, *line.split()], (0, 1) if finds_fault else (0,), **variables)


def _row(name: str, timed: Callable[[], Timing], rounds: int = 3) -> Row:
    return Row(name, "ms", 1000 * alternate(timed, rounds=rounds)[0].wall)


def _start_up(bench: Bench) -> Iterator[Row]:
    ten = write_workload(Path("ten.jsonl"), "tool_loops", 10)
    cases = {
        "Python alone": lambda: time_command([sys.executable, "-c", ""]),
        "`import cachebill`": lambda: time_command([sys.executable, "-c", "import cachebill"]),
        "`--help`": lambda: _command("--help"),
        "`audit` of ten calls": lambda: _command(f"audit {ten}"),
        "`audit` of ten calls, cold cache folder": lambda: _command(
            f"audit {ten}", XDG_CACHE_HOME=tempfile.mkdtemp(dir=bench.scratch)
        ),
        "`run` of an empty Python program": lambda: _command(f"run -- {sys.executable} -c pass"),
        "`prices MODEL`": lambda: _command(f"prices {MODEL}"),
    }
    for name, timed in cases.items():
        yield _row(name, timed, rounds=9)


def _commands(bench: Bench, calls: int) -> Iterator[Row]:
    rounds = 1 if bench.scale > 1 else 3
    for line in _ON_THE_LOG:
        yield _row(f"`{line}`, {calls:,} calls", partial(_command, f"{line} {_LOG}"), rounds)
    # Each of these leaves the next its input, so they run once.
    for line in (f"import {_LOG}", "audit", "export -o calls.csv", "prune --before 2100-01"):
        yield _row(f"`{line}`, ledger of {calls:,} calls", partial(_command, line), rounds=1)

    plan = f"plan --model {MODEL} --prefix 20000 --growth 50 --turns {calls}"
    yield _row(f"`plan`, {calls:,} turns", partial(_command, plan), rounds)
    rates = {"litellm_provider": "openai", "mode": "chat", "input_cost_per_token": 1e-6}
    Path("list.json").write_text(json.dumps({f"model-{number}": rates for number in range(calls)}))
    update = partial(_command, "prices update list.json", XDG_DATA_HOME=str(bench.scratch / "updated"))
    yield _row(f"`prices update`, {calls:,} models", update, rounds=1)

    write_transcripts(Path("transcripts"), bench.scale / 10)
    megabytes = sum(path.stat().st_size for path in Path("transcripts").rglob("*.jsonl")) / 1e6
    for line in _ON_TRANSCRIPTS:
        name = f"`{line}`, {megabytes:,.0f} MB of transcripts"
        yield _row(name, partial(_command, f"{line} transcripts"), rounds)


def _emulated(calls: int) -> Iterator[Row]:
    with server(_EMULATOR) as emulator, httpx2.Client(headers={"x-api-key": "dummy-key"}) as client:
        began = time.perf_counter()
        for _ in range(calls):
            client.post(f"{emulator.url}/v1/messages", content=request_body(40)).raise_for_status()
        yield Row(f"`emulate`, each of {calls:,} calls", "ms", 1000 * (time.perf_counter() - began) / calls)
        probe = f"probe anthropic --model {MODEL} --base-url {emulator.url} --only repeat --out probe --yes"
        yield _row("`probe --only repeat`", partial(_command, probe, ANTHROPIC_API_KEY="dummy-key"), rounds=1)


def _library(bench: Bench, calls: int) -> Iterator[Row]:
    marked = {"model": MODEL, "max_tokens": 1024, "cache_control": {"type": "ephemeral"}}
    bodies = [marked | body for _, body in islice(tool_loops(random.Random(0)), calls)]
    for name, work in {
        "audit()": partial(cachebill.audit, _LOG),
        "assert_cacheable()": partial(cachebill.testing.assert_cacheable, bodies),
    }.items():
        yield Row(f"{name}, {calls:,} calls", "CPU ms", cpu_microseconds(work, 1) / 1000)

    def tag() -> None:
        with cachebill.tags(customer="acme"):
            pass

    yield Row("tags()", "CPU µs", cpu_microseconds(tag, calls))
    yield Row("effort()", "CPU µs", cpu_microseconds(partial(cachebill.effort, MODEL, "low"), calls))
    kilobytes = round(400 * bench.scale)
    with provider() as upstream:
        transport = cachebill.transport(httpx2.HTTPTransport(), provider="anthropic")
        client = anthropic.Anthropic(
            api_key="dummy-key", base_url=upstream.url, http_client=httpx2.Client(transport=transport)
        )
        request = json.loads(request_body(kilobytes))

        def warm() -> None:
            cachebill.warm(client, **request)
            assert cachebill.flush(60)

        name = f"warm() through transport() and the SDK, then flush(), {kilobytes:,} KB"
        yield Row(name, "CPU ms", cpu_microseconds(warm, 3) / 1000)
