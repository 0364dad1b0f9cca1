"""Bill Anthropic request bodies one by one with the reference cache, and mark them as applications do."""

import json
from math import inf

from .reference_cache import ANTHROPIC, Ask, serve

MODEL = {"model": ANTHROPIC.model, "max_tokens": 1024}
FIRST_BYTE_MS = 900
# Where the markers go: after the instructions, on the last block, or on the one before that.
RECIPES = [(places, ttl) for places in ("s", "l", "sl", "sb") for ttl in ("5m", "1h")]


class _Block(str):
    """Stands for a block of so many words, which is all that the reference cache asks of it."""

    def split(self):
        return range(self.tokens)


def _parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _blocks_of(body):
    turns = [part for message in body["messages"] for part in _parts(message["content"])]
    return [*body.get("tools", ()), *_parts(body.get("system", ())), *turns]


def _ask(at, body):
    blocks, marks, joined, last_type = [], {}, set(), None
    for number, part in enumerate(_blocks_of(body)):
        if control := part.get("cache_control"):
            marks[number] = 3600 if control.get("ttl") == "1h" else 300
        if part.get("type") == last_type and last_type in ("tool_use", "tool_result"):
            joined.add(number)
        last_type = part.get("type")
        values = [str(part[name]) for name in sorted(part) if name != "cache_control"]
        size = sum(map(len, values))
        blocks.append(block := _Block(hash(tuple(values))))
        block.tokens = size // 4 if last_type == "text" else size * 2 // 7 + 10  # JSON is denser
    if control := body.get("cache_control"):
        marks[len(blocks) - 1] = 3600 if control.get("ttl") == "1h" else 300
    assert len(marks) <= 4 and sorted(marks.values(), reverse=True) == list(marks.values())
    return Ask(at, tuple(blocks), marks=marks, joined=frozenset(joined), first_byte_ms=FIRST_BYTE_MS)


class Provider:
    """Answers requests, in time order, and keeps the input bill in USD."""

    def __init__(self):
        self.bill, self._asks = 0, []
        self._counts = serve(ANTHROPIC, iter(self._asks.pop, None))

    def answer(self, at, body):
        self._asks.append(_ask(at, body))
        fresh, read, short, long = counts = next(self._counts)
        self.bill += sum(n * rate for n, rate in zip(counts, ANTHROPIC.rates, strict=True)) / 1e6
        usage = {
            "input_tokens": fresh,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": short + long,
            "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
            "output_tokens": 20,
        }
        return json.dumps({"type": "message", "model": ANTHROPIC.model, "usage": usage}).encode()


def bill_of(traffic):
    provider = Provider()
    for at, body in traffic:
        provider.answer(at, body)
    return provider.bill


def floor_of(traffic):
    """Each block gets its best lifetime in hindsight, with no limit on markers."""
    fresh, read, short, long = ANTHROPIC.rates
    least = {}  # by prefix: its last use, and its least cost if it now is in any state, short or long
    for at, body in traffic:
        prefix = None
        for block in _ask(at, body).blocks():
            prefix, n = hash((prefix, block)), block.tokens
            used, best, if_short, if_long = least.get(prefix, (at, 0, inf, inf))
            if_short = min(best + n * short, if_short + n * read if at - used <= 300 else inf)
            if_long = min(best + n * long, if_long + n * read if at - used <= 3600 else inf)
            least[prefix] = at, min(best + n * fresh, if_short, if_long), if_short, if_long
    return sum(best for _, best, _, _ in least.values()) / 1e6


def marked(body, places, ttl):
    def copied(content):
        return [dict(part) for part in _parts(content)]

    messages = [message | {"content": copied(message["content"])} for message in body["messages"]]
    body = body | {"system": copied(body["system"]), "messages": messages}
    blocks = _blocks_of(body)
    for place in places:
        block = {"s": body["system"][-1], "b": blocks[-2], "l": blocks[-1]}[place]
        block["cache_control"] = {"type": "ephemeral", "ttl": ttl}
    return body


def markings(traffic):
    """The traffic without markers, and under the recipes that are the best and the worst in hindsight."""
    ranked = sorted(
        ([(at, marked(body, *recipe)) for at, body in traffic] for recipe in RECIPES), key=bill_of
    )
    return {"unmarked": traffic, "well marked": ranked[0], "badly marked": ranked[-1]}
