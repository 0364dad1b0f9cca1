"""Input cost as a multiple of the floor: autopilot beside the best fixed recipe, and a decision's time."""

import json
import random
import statistics
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import CORPUS, Bench, Row
from benchmarks.workloads import WORKLOADS, exchange_line, text, write_workload
from cachebill.app.editing.editor import Editor
from cachebill.app.editing.switches import Switches
from cachebill.app.replay import replay
from cachebill.app.traffic import FileTraffic, open_traffic
from cachebill.billing.price import price
from cachebill.cache.simulate.policies import RECIPES
from cachebill.core.call import Call, Exchange
from cachebill.core.prompt import Level, MarkerPlan, Prompt, PromptTree
from cachebill.core.query import Selection, Traffic
from cachebill.core.usage import Tokens, Usage

_SEEDS = (11, 12, 13)


def run(bench: Bench) -> Iterator[Row]:
    calls = max(int(300 * bench.scale), 30)
    rows = []
    for name in WORKLOADS:
        logs = (write_workload(bench.scratch / "log.jsonl", name, calls, seed) for seed in _SEEDS)
        ratios = [_ratios(open_traffic([log]), name == "shuffled_tools") for log in logs]
        rows.append(_row(name, *map(statistics.mean, zip(*ratios, strict=True))))
    yield from rows
    yield _row(
        "mean of the six", statistics.mean(r.ours for r in rows), statistics.mean(r.theirs or 0 for r in rows)
    )
    if bench.scale == 1 and CORPUS.is_dir():
        yield from _real("claude-trace", open_traffic([CORPUS / "logs/claude-trace"]))
        yield from _real("kv-cache-tester", _hashed(_kv_cache_tester(), 64))
        yield from _real("mooncake conversations", _hashed(_mooncake(), 512))
    yield from _decision_times(int(100_000 * bench.scale))


def _row(name: str, ours: float, recipe: float) -> Row:
    return Row(f"autopilot, {name}", "× floor", ours, "best recipe", recipe)


def _real(name: str, traffic: Traffic) -> Iterator[Row]:
    yield _row(f"{name} (real)", *_ratios(traffic))
    result = replay(traffic, Selection(), policies=["autopilot", "floor"], workers=16)
    written, ours = (result.times_floor(outcome) or 0 for outcome in result.outcomes[:2])
    yield Row(f"autopilot, {name} (real), 16 workers", "× floor", ours, "as written", written)


def _ratios(traffic: Traffic, stable_tools: bool = False) -> tuple[float, float]:
    result = replay(
        traffic, Selection(), Switches(stable_tools=stable_tools), [*RECIPES, "autopilot", "floor"]
    )
    ratios = {outcome.policy: result.times_floor(outcome) or 0 for outcome in result.outcomes}
    return ratios["autopilot"], min(ratios[name] for name in RECIPES)


def _decision_times(size: int) -> Iterator[Row]:
    """A conversation near `size` bytes that grows by one turn a call."""
    rng = random.Random(0)
    editor = Editor(PromptTree(), Switches(optimize=True))
    system, seconds = text(rng, size // 20), []
    turns = [{"role": ("user", "assistant")[n % 2], "content": text(rng, size // 500)} for n in range(141)]
    for conversation in range(10):
        for length in range(61, 141, 2):
            messages = [{"role": "user", "content": f"Conversation {conversation}"}, *turns[1:length]]
            line = json.loads(exchange_line(0, 0, {"system": system, "messages": messages}))
            exchange = Exchange(
                url=line["url"], request=json.dumps(line["request"]).encode(), started=time.time()
            )
            started = time.process_time()
            editor.edit(exchange)
            seconds.append(time.process_time() - started)
    yield Row(f"autopilot: split, decide and edit {size // 1000} KB", "ms", 1000 * statistics.median(seconds))


def _members(name: str) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(CORPUS / "logs" / name / f"{name}.tar.gz") as archive:
        for member in archive:
            if file := archive.extractfile(member):
                yield Path(member.name).name, file.read()


def _kv_cache_tester() -> Iterator[tuple[float, str, list[int], int]]:
    """Block ids hold within one file only. Subagents keep a clock of their own and are left out."""
    traces = [json.loads(content) for name, content in _members("kv-cache-tester") if name.endswith(".json")]
    for number, trace in enumerate(traces):
        requests: list[dict[str, Any]] = [one for one in trace["requests"] if one.get("hash_ids")]
        yield from ((600 * number + one["t"], str(number), one["hash_ids"], one["in"]) for one in requests)


def _mooncake() -> Iterator[tuple[float, str, list[int], int]]:
    (content,) = (content for name, content in _members("mooncake") if name.startswith("conversation"))
    for one in map(json.loads, content.splitlines()):
        yield one["timestamp"] / 1000, "", one["hash_ids"], one["input_length"]


def _hashed(requests: Iterator[tuple[float, str, list[int], int]], block_tokens: int) -> Traffic:
    """The traces show no messages, so a block here is each run of hashes that is always sent whole."""
    ordered = sorted(requests, key=lambda request: request[0])
    followers: dict[tuple[str, int], set[int | None]] = {}
    for _, scope, hashes, _ in ordered:
        for one, following in zip(hashes, [*hashes[1:], None], strict=True):
            followers.setdefault((scope, one), set()).add(following)
    tree, calls = PromptTree(), []
    for number, (seconds, scope, hashes, tokens) in enumerate(ordered):
        tip, run_length = None, 0
        for one in hashes:
            run_length += 1
            if len(after := followers[scope, one]) > 1 or None in after:
                level = Level.MESSAGES if tip else Level.SYSTEM
                block = tree.block(
                    f"{scope} {one}".encode(), 4 * block_tokens * run_length, level, "user", "text", True
                )
                tip, run_length = tree.node(tip, block, "messages", tip.depth + 1 if tip else 0, 0), 0
        assert tip
        call = Call(str(number), 1.79e9 + seconds, "anthropic", "claude-sonnet-5", Usage(Tokens(tokens)))
        call.prompt = Prompt(tip, MarkerPlan(), "anthropic")
        price(call)
        calls.append(call)
    return FileTraffic(calls)
