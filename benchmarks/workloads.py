"""Synthetic Anthropic traffic of several shapes, without markers, for judging cache policies."""

import json
import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

Body = dict[str, Any]
Stream = Iterator[tuple[float, Body]]  # seconds from the start, and the request
_START = datetime(2026, 11, 2, 8, tzinfo=UTC)


def text(rng: random.Random, tokens: int) -> str:
    return rng.randbytes(2 * tokens).hex(" ", 3)[: 4 * tokens]


def user_turn(*parts: str) -> Body:
    return {"role": "user", "content": [{"type": "text", "text": part} for part in parts]}


def tool_definitions(rng: random.Random, count: int) -> list[Body]:
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    return [
        {"name": f"tool_{n}", "description": text(rng, 250), "input_schema": schema} for n in range(count)
    ]


def _chat(rng: random.Random, start: float, turns: int, think: float, **fields: Any) -> Stream:
    messages: list[Body] = []
    for _ in range(turns):
        messages = [*messages, user_turn(text(rng, rng.randint(20, 120)))]
        yield start, {**fields, "messages": messages}
        messages = [*messages, {"role": "assistant", "content": text(rng, rng.randint(150, 500))}]
        start += 5 + rng.expovariate(1 / think)


def arrivals(rng: random.Random, mean_gap: float) -> Iterator[float]:
    now = 0.0
    while True:
        yield now
        now += rng.expovariate(1 / mean_gap)


def fresh_passages(rng: random.Random) -> Stream:
    system = text(rng, 3000)
    for now in arrivals(rng, 40):
        passages = [text(rng, rng.randint(500, 1500)) for _ in range(4)]
        yield now, {"system": system, "messages": [user_turn(*passages, text(rng, 30))]}


def rare_chats(rng: random.Random) -> Stream:
    system = text(rng, 6000)
    for now in arrivals(rng, 1500):
        yield from _chat(rng, now, rng.randint(1, 3), 45, system=system)


def tool_loops(rng: random.Random) -> Stream:
    fields = {"tools": tool_definitions(rng, 12), "system": text(rng, 2500)}
    for now in arrivals(rng, 900):
        messages = [user_turn(text(rng, 200))]
        for _ in range(rng.randint(8, 30)):
            yield now, {**fields, "messages": messages}
            ids = [text(rng, 4) for _ in range(rng.randint(12, 25) if rng.random() < 0.1 else 1)]
            calls = [
                {"type": "tool_use", "id": id_, "name": "tool_0", "input": {"query": id_}} for id_ in ids
            ]
            sizes = [rng.randint(200, 2000) // len(ids) + 50 for _ in ids]
            results = [
                {"type": "tool_result", "tool_use_id": id_, "content": text(rng, size)}
                for id_, size in zip(ids, sizes, strict=True)
            ]
            messages = [
                *messages,
                {"role": "assistant", "content": calls},
                {"role": "user", "content": results},
            ]
            now += rng.uniform(400, 1500) if rng.random() < 0.12 else rng.uniform(3, 40)


def customer_handbooks(rng: random.Random) -> Stream:
    rules = text(rng, 2000)
    handbooks = [text(rng, rng.randint(4000, 12000)) for _ in range(15)]
    for now in arrivals(rng, 60):
        (handbook,) = rng.choices(handbooks, [1 / rank for rank in range(1, 16)])
        system = [{"type": "text", "text": part} for part in (rules, handbook)]
        yield now, {"system": system, "messages": [user_turn(text(rng, 60))]}


def new_documents(rng: random.Random) -> Stream:
    system = text(rng, 300)
    for now in arrivals(rng, 400):
        document = text(rng, rng.randint(5000, 20000))
        for _ in range(rng.randint(1, 8)):
            yield now, {"system": system, "messages": [user_turn(document, text(rng, 40))]}
            now += 5 + rng.expovariate(1 / 50)


def shuffled_tools(rng: random.Random) -> Stream:
    tools, system = tool_definitions(rng, 20), text(rng, 1500)
    for start in arrivals(rng, 120):
        for now, body in _chat(rng, start, rng.randint(1, 6), 30, system=system):
            yield now, {"tools": rng.sample(tools, len(tools)), **body}


def document_chats(rng: random.Random) -> Stream:
    system = text(rng, 300)
    for start in arrivals(rng, 30):
        document = user_turn(text(rng, rng.randint(6000, 14000)), text(rng, 30))
        for now, body in _chat(rng, start, 4, 30, system=system):
            yield now, {**body, "messages": [document, *body["messages"][1:]]}


def busy_tenants(rng: random.Random) -> Stream:
    handbooks = [text(rng, rng.randint(4000, 12000)) for _ in range(30)]
    due = [rng.uniform(0, 120) for _ in handbooks]
    while True:
        tenant = due.index(now := min(due))
        yield now, {"system": handbooks[tenant], "messages": [user_turn(text(rng, 60))]}
        due[tenant] += rng.uniform(60, 180)


# A worker that sees only some of these calls finds no repeats in them.
SPREAD_THIN = {shape.__name__: shape for shape in (document_chats, busy_tenants)}
WORKLOADS: dict[str, Callable[[random.Random], Stream]] = {
    shape.__name__: shape
    for shape in (fresh_passages, rare_chats, tool_loops, customer_handbooks, new_documents, shuffled_tools)
}


def exchange_line(number: int, seconds: float, body: Body, usage: Body | None = None) -> str:
    request = {"model": "claude-sonnet-5", "max_tokens": 1024, **body}
    usage = usage or {"input_tokens": len(json.dumps(body)) // 4, "output_tokens": 100}
    line = {
        "id": f"call-{number}",
        "time": (_START + timedelta(seconds=seconds)).isoformat(),
        "url": "https://api.anthropic.com/v1/messages",
        "first_byte_ms": 900,
        "request": request,
        "response": {"type": "message", "id": f"msg_{number}", "model": request["model"], "usage": usage},
    }
    return json.dumps(line) + "\n"


def first_calls(shape: Callable[[random.Random], Stream], calls: int, seed: int) -> list[tuple[float, Body]]:
    return sorted(islice(shape(random.Random(seed)), calls), key=lambda request: request[0])


def write_workload(path: Path, name: str, calls: int, seed: int = 0) -> Path:
    requests = first_calls(WORKLOADS[name], calls, seed)
    with path.open("w") as file:
        file.writelines(exchange_line(number, *request) for number, request in enumerate(requests))
    return path
