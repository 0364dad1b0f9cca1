"""A second, deliberately plain statement of the providers' caches, which shares no code with ours.

It counts one token per word, so cachebill's estimates from bytes have to find their own scale.
"""

import json
import random
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from itertools import chain, takewhile
from operator import eq

START = datetime(2026, 10, 20, 8, tzinfo=UTC)
_WORDS = ("an", "order", "is", "sent", "to", "the", "warehouse", "when", "payment", "clears", "overnight")


@cache
def words(count, seed):
    choose = random.Random(str(seed))
    return " ".join(f"{choose.choice(_WORDS)}{choose.choice('ghklmnpqrstuvwxyz') * 2}" for _ in range(count))


def tool(name, size=400):
    schema = {"type": "object", "properties": {"id": {"type": "string"}, "note": {"type": "string"}}}
    return {"name": name, "description": words(size, name), "schema": schema}


@dataclass(frozen=True)
class Ask:
    """A request in no dialect. `marks` maps a block, counted over tools, system and turns, to seconds."""

    at: float
    system: tuple = ()
    turns: tuple = ()  # texts that alternate from the user; a tuple is a message of several blocks
    tools: tuple = ()
    marks: dict = field(default_factory=dict)
    effort: str | None = None
    tool_choice: str | None = None
    model: str | None = None
    upstream: str = "Anthropic"
    first_byte_ms: float | None = 800
    joined: frozenset = frozenset()  # blocks that the lookback counts as one with the block before
    unlucky: bool = False  # the provider misses for no reason

    def but(self, **changes):
        return replace(self, **changes)

    def blocks(self):
        turns = [text for turn in self.turns for text in ((turn,) if isinstance(turn, str) else turn)]
        return [*map(json.dumps, self.tools), *self.system, *turns]

    def marker_seconds(self):
        return {at % len(self.blocks()): seconds for at, seconds in self.marks.items()}


@dataclass(frozen=True)
class Host:
    url: str
    model: str
    family: str
    minimum: int
    rates: tuple  # USD per million: fresh, read, short write, long write
    seconds: int = 300


ANTHROPIC = Host(
    "https://api.anthropic.com/v1/messages", "claude-sonnet-5", "markers", 1024, (2, 0.2, 2.5, 4)
)
SONNET_5_5 = replace(ANTHROPIC, model="claude-sonnet-5-5", minimum=512, rates=(2, 0.1, 2.5, 4))
ROUTER = replace(
    ANTHROPIC, url="https://openrouter.ai/api/v1/chat/completions", model="anthropic/claude-sonnet-5"
)
OPENAI = Host("https://api.openai.com/v1/responses", "gpt-6.1-sol", "ends", 1024, (2, 0.1, 2.5, 5), 1800)
OPENAI_OLD = Host("https://api.openai.com/v1/chat/completions", "gpt-5.4", "auto", 1024, (2.5, 0.25, 0, 0))
GEMINI = Host(
    "https://generativelanguage.googleapis.com/v1beta/models/gemini-3.8-flash:generateContent",
    *("gemini-3.8-flash", "auto", 4096, (0.75, 0.075, 0, 0)),
)


def serve(host, asks):
    """Each request's fresh, read, short-written and long-written tokens."""
    entries = {}  # prefix -> [readable at, expires at, seconds]
    long_until = {}  # OpenAI: prefix -> the end of its 12 hours, which a 30-minute read does not move
    for ask in asks:
        blocks = ask.blocks()
        first_turn = len(ask.tools) + len(ask.system)

        def key(end, ask=ask, blocks=blocks, first_turn=first_turn):
            effort = ask.effort if end > first_turn or host is not SONNET_5_5 else None
            choice = ask.tool_choice if end > first_turn else None
            return ask.model, ask.upstream, effort, choice, tuple(blocks[:end])

        live = {k for k, entry in entries.items() if entry[0] <= ask.at <= entry[1] and not ask.unlucky}
        ready = ask.at + (ask.first_byte_ms or 1000) / 1000
        if host.family == "auto":
            read = _automatic_read(host, key(len(blocks)), live)
            entries.setdefault(key(len(blocks)), [ready, 0, 0])[1] = ask.at + host.seconds
            yield _size(blocks) + 3 - read, read, 0, 0
            continue
        marks = {at + 1: seconds for at, seconds in sorted(ask.marker_seconds().items())}
        if host.family == "ends":
            asked = max([host.seconds, *marks.values()])  # `body` sets one lifetime for the request
            marks = dict.fromkeys([*marks, len(blocks)], asked)
            live = {k for k in live if asked == host.seconds or long_until.get(k, -1) >= ask.at}
        reach = [end for mark in marks for end in _looked_at(mark, ask.joined)]
        hit = max((end for end in reach if key(end) in live), default=0)
        counts, done = [0, _size(blocks[:hit]), 0, 0], hit
        for end in {hit, *marks}:
            if key(end) in live:
                entry = entries[key(end)]
                entry[1] = max(entry[1], ask.at + (asked if host.family == "ends" else entry[2]))
            if host.family == "ends" and asked > host.seconds:
                long_until[key(end)] = ask.at + asked
        for end, seconds in marks.items():
            if _size(blocks[:end]) >= host.minimum and key(end) not in live:
                entries[key(end)] = [
                    min(ready, _pending(entries, key(end), ask.at)),
                    ask.at + seconds,
                    seconds,
                ]
                counts[2 + (seconds > host.seconds)] += _size(blocks[done:end])
                done = max(done, end)
        yield _size(blocks) + 3 - sum(counts), *counts[1:]


def _looked_at(end, joined):
    positions = 20
    while end and positions:
        yield end
        end -= 1
        positions -= end not in joined


def _pending(entries, key, now):
    return entries[key][0] if key in entries and entries[key][1] >= now else float("inf")


@cache
def tokens_in(block):
    return len(block.split())


def _size(blocks):
    return sum(map(tokens_in, blocks))


def _equal_at_start(one, other):
    return len(list(takewhile(bool, map(eq, one, other))))


def _automatic_read(host, key, live):
    shared = 0
    for other in live:
        if other[:-1] == key[:-1]:
            same = _equal_at_start(key[-1], other[-1])
            rests = [chain.from_iterable(map(str.split, one[-1][same:])) for one in (key, other)]
            shared = max(shared, _size(key[-1][:same]) + _equal_at_start(*rests))
    if shared < host.minimum:
        return 0
    return shared - 2035 if host is GEMINI else shared // 128 * 128


def bill(host, asks):
    """The input cost in USD."""
    costs = (
        n * Decimal(str(rate))
        for counts in serve(host, asks)
        for n, rate in zip(counts, host.rates, strict=True)
    )
    return sum(costs) / 10**6


def exchanges(host, asks):
    """The lines of an exchange log."""
    for number, (ask, counts) in enumerate(zip(asks, serve(host, asks), strict=True)):
        yield {
            "id": f"call-{number}",
            "time": (START + timedelta(seconds=ask.at)).isoformat(),
            "url": host.url,
            "first_byte_ms": ask.first_byte_ms,
            "request": body(host, ask),
            "response": answer(host, ask, *counts),
        }


def write_log(path, host, asks):
    path.write_text("".join(json.dumps(line) + "\n" for line in exchanges(host, asks)))
    return path


def body(host, ask):
    marks, position = ask.marker_seconds(), iter(range(10**6))

    def marked(part):
        seconds = marks.get(next(position))
        if seconds and host is OPENAI:
            return part | {"prompt_cache_breakpoint": {"mode": "explicit"}}
        if seconds and host.family == "markers":
            return part | {"cache_control": {"type": "ephemeral", "ttl": "1h" if seconds > 300 else "5m"}}
        return part

    def texts(turn, role="user"):
        kind = {} if host is GEMINI else {"type": "text"}
        if host is OPENAI:
            kind = {"type": "output_text" if role == "assistant" else "input_text"}
        return [marked(kind | {"text": text}) for text in ((turn,) if isinstance(turn, str) else turn)]

    is_anthropic = host.url.endswith("/messages")
    tools = [
        marked(one if is_anthropic or host is GEMINI else {"type": "function", "function": one})
        for one in ask.tools
    ]
    system = texts(ask.system)
    roles = ("user", "model" if host is GEMINI else "assistant")
    turns = [(roles[n % 2], texts(turn, roles[n % 2])) for n, turn in enumerate(ask.turns)]
    messages = [{"role": role, "content": parts} for role, parts in turns]
    request = {"model": ask.model or host.model, "tools": tools, "tool_choice": ask.tool_choice}
    if host is GEMINI:
        request = {
            "tools": tools and [{"functionDeclarations": tools}],
            "systemInstruction": {"parts": system},
            "contents": [{"role": role, "parts": parts} for role, parts in turns],
            "generationConfig": ask.effort and {"thinkingConfig": {"thinkingLevel": ask.effort}},
        }
    elif is_anthropic:
        request |= {
            "system": system,
            "messages": messages,
            "output_config": ask.effort and {"effort": ask.effort},
        }
    elif host is OPENAI:
        request |= {
            "input": [{"role": "developer", "content": system}, *messages],
            "reasoning": ask.effort and {"effort": ask.effort},
            "prompt_cache_options": max(marks.values(), default=0) > host.seconds and {"ttl": "12h"},
        }
    else:
        request |= {
            "messages": [{"role": "system", "content": system}, *messages],
            "reasoning_effort": ask.effort,
        }
    return {name: value for name, value in request.items() if value}


def answer(host, ask, fresh, read, short, long, output=20):
    model, prompt = ask.model or host.model, fresh + read + short + long
    if host is GEMINI:
        usage = {"promptTokenCount": prompt, "cachedContentTokenCount": read, "candidatesTokenCount": output}
        return {"modelVersion": model, "candidates": [], "usageMetadata": usage}
    if host.url.endswith("/messages"):
        usage = {"input_tokens": fresh, "cache_read_input_tokens": read, "output_tokens": output}
        split = {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long}
        usage |= {"cache_creation_input_tokens": short + long, "cache_creation": split}
        return {"type": "message", "model": model, "usage": usage}
    details = {"cached_tokens": read, "cache_write_tokens": short + long}
    if host is OPENAI:
        details["cache_write_tokens_details"] = {"ttl_30m_tokens": short, "ttl_12h_tokens": long}
        usage = {"input_tokens": prompt, "input_tokens_details": details, "output_tokens": output}
        return {"object": "response", "status": "completed", "model": model, "usage": usage}
    usage = {"prompt_tokens": prompt, "prompt_tokens_details": details, "completion_tokens": output}
    router = {"provider": ask.upstream} if host is ROUTER else {}
    return {"object": "chat.completion", "model": model, "choices": [], "usage": usage, **router}
