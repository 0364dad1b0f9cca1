"""Write the synthetic exchange log behind `cachebill audit --example`.

A made-up shop runs four apps for a week. Three of them lose their cache, each in its own way.
A fifth, an agent, caches well but carries every tool result to the end.
The token counts come from the small simulation below, at four bytes a token; no provider was called.
"""

import json
import lzma
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path
from typing import Any

TARGET = Path(__file__).resolve().parents[1] / "src/cachebill/app/auditing/example.jsonl.xz"
MONDAY = datetime(2026, 10, 5, 8, tzinfo=UTC)
CUSTOMERS = ("acme", "globex", "initech")
TOOLS = ("find_order", "check_stock", "quote_shipping", "issue_refund", "search_catalog")
MARKER = {"cache_control": {"type": "ephemeral"}}
STEPS = 70  # of the agent
LIFETIME = timedelta(minutes=5)

Json = dict[str, Any]
chance = random.Random(7)


def handbook(topic: str, rules: int) -> str:
    return "\n".join(
        f"Rule {number} on {topic}: answer within {number % 5 + 1} sentences and quote the order's own terms."
        for number in range(1, rules + 1)
    )


def tool(name: str) -> Json:
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    return {"name": name, "description": handbook(name, 25), "input_schema": schema}


def support(now: datetime) -> Json:
    """The date and time stand at the top of the system prompt."""
    text = f"You are the shop's support agent. Today is {now:%Y-%m-%d %H:%M:%S}.\n{handbook('returns', 500)}"
    return {"model": "claude-sonnet-4-6", "system": [{"type": "text", "text": text, **MARKER}]}


def orders(now: datetime) -> Json:
    """The tools come out of a set, in any order."""
    return {
        "model": "claude-sonnet-4-6",
        "tools": [tool(name) for name in chance.sample(TOOLS, len(TOOLS))],
        "system": [{"type": "text", "text": handbook("orders", 200), **MARKER}],
    }


def contracts(now: datetime) -> Json:
    """The prompt is stable, but people read for minutes between questions."""
    return {
        "model": "claude-opus-4-6",
        "system": [{"type": "text", "text": handbook("contracts", 400), **MARKER}],
    }


def reviews(now: datetime) -> Json:
    """Nothing is wrong here."""
    return {
        "model": "claude-haiku-4-5",
        "system": [{"type": "text", "text": handbook("reviews", 300), **MARKER}],
    }


# Each app with its conversations a day, their turns, and the range of seconds between turns.
APPS = (
    (support, 2, 6, (20, 90)),
    (orders, 2, 5, (5, 30)),
    (contracts, 1, 5, (360, 900)),
    (reviews, 1, 12, (2, 10)),
)


def unmarked(block: Json) -> Json:
    return {key: value for key, value in block.items() if key not in MARKER}


class Cache:
    """Prefixes that end at a marker can be read for five minutes."""

    def __init__(self) -> None:
        self._expiry: dict[str, datetime] = {}

    def usage(self, request: Json, now: datetime) -> Json:
        content = [part for message in request["messages"] for part in message["content"]]
        blocks = [*request.get("tools", ()), *request["system"], *content]
        prefixes = list(accumulate(block.get("text") or json.dumps(unmarked(block)) for block in blocks))
        read = max(
            (prefix for prefix in prefixes if self._expiry.get(prefix, now) > now), key=len, default=""
        )
        marked = [prefix for prefix, block in zip(prefixes, blocks, strict=True) if "cache_control" in block]
        self._expiry.update(dict.fromkeys([read, *marked], now + LIFETIME))
        return {
            "input_tokens": 3,
            "cache_read_input_tokens": len(read) // 4,
            "cache_creation_input_tokens": len(prefixes[-1]) // 4 - len(read) // 4,
            "output_tokens": chance.randrange(80, 400),
        }


def exchange(now: datetime, tags: Json, request: Json, answer: list[Json], usage: Json) -> Json:
    return {
        "time": now.isoformat(),
        "url": "https://api.anthropic.com/v1/messages",
        "tags": tags,
        "first_byte_ms": chance.randrange(450, 650) + usage["cache_creation_input_tokens"] // 12,
        "request": request,
        "response": {"type": "message", "model": request["model"], "content": answer, "usage": usage},
    }


def conversation(app: Any, turns: int, pause: tuple[int, int], now: datetime) -> Iterator[Json]:
    cache, history = Cache(), []
    tags = {"app": app.__name__, "customer": chance.choice(CUSTOMERS)}
    for turn in range(1, turns + 1):
        question = {"type": "text", "text": f"Question {turn} on order {chance.randrange(10**6)}."}
        request = app(now) | {"max_tokens": 1024}
        request["messages"] = [*history, {"role": "user", "content": [question | MARKER]}]
        answer = [{"type": "text", "text": f"Answer {turn}. {handbook('this order', 4)}"}]
        yield exchange(now, tags, request, answer, cache.usage(request, now))
        history += [{"role": "user", "content": [question]}, {"role": "assistant", "content": answer}]
        now += timedelta(seconds=chance.randrange(*pause))


def restocking(now: datetime) -> Iterator[Json]:
    """A tool loop. It never calls two of its tools."""
    cache = Cache()
    names = ("read_stock_report", "check_stock", "place_order", "issue_refund", "quote_shipping")
    request = {"model": "claude-sonnet-4-6", "max_tokens": 1024, "tools": [tool(name) for name in names]}
    request["system"] = [{"type": "text", "text": handbook("restocking", 100), **MARKER}]
    history: list[Json] = []
    last: Json = {"type": "text", "text": f"Restock every shelf for {now:%A}."}
    for step in range(STEPS):
        name = chance.choices(names[:3], (5, 3, 2))[0]
        query = {"query": f"shelf {step}"}
        answer = [{"type": "tool_use", "id": f"toolu_{now:%d}_{step}", "name": name, "input": query}]
        sent = request | {"messages": [*history, {"role": "user", "content": [last | MARKER]}]}
        yield exchange(now, {"app": "restocking"}, sent, answer, cache.usage(sent, now))
        history += [{"role": "user", "content": [last]}, {"role": "assistant", "content": answer}]
        lines = chance.randrange(220, 380) if name == names[0] else chance.randrange(2, 12)
        rows = (
            f"Shelf {step}, bin {n}: {n * 7 % 40} units in stock, and {n % 9} on order." for n in range(lines)
        )
        last = {"type": "tool_result", "tool_use_id": answer[0]["id"], "content": "\n".join(rows)}
        now += timedelta(seconds=chance.randrange(4, 20))


def main() -> None:
    lines = [
        line
        for day in range(5)
        for app, conversations, turns, pause in APPS
        for number in range(conversations)
        for line in conversation(
            app, turns, pause, MONDAY + timedelta(days=day, hours=4 * number, minutes=chance.randrange(120))
        )
    ]
    lines += restocking(MONDAY + timedelta(days=4, hours=9))
    lines.sort(key=lambda line: line["time"])
    text = "".join(json.dumps({"id": f"example-{n}"} | line) + "\n" for n, line in enumerate(lines, 1))
    TARGET.write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    main()
