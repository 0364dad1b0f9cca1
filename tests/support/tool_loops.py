"""Generated agents that really follow a context policy, billed by the reference cache.

Nothing here uses cachebill. An agent's work depends only on its seed, so it can be run again with a policy.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from functools import cache, cached_property
from typing import NamedTuple

from support.logs import write
from support.reference_cache import (
    ANTHROPIC,
    GEMINI,
    OPENAI,
    START,
    Ask,
    Host,
    answer,
    serve,
    tokens_in,
    tool,
    words,
)

OUTPUT_RATES = {"claude-sonnet-5": 10, "gpt-6.1-sol": 10, "gpt-5.4": 15, "gemini-3.8-flash": 3.75}
# How often each tool is called, and the usual tokens of its arguments and its result.
_WORK = {
    "read": (4, 12, 1800),
    "bash": (3, 40, 600),
    "edit": (2, 400, 25),
    "mcp__wiki__search": (1, 15, 1200),
}
UNUSED = ("mcp__crm__create_lead", "mcp__crm__merge_leads")
_CONTINUED = "This session is being continued from a previous conversation."


@cache
def code(count, seed):
    """Text with fewer bytes to a token than `words`, as code and data have."""
    choose = random.Random(str(seed))
    return " ".join(choose.choices(["self.x", "return", "None", "if", "item[0]", "==", "range(9)"], k=count))


class Piece(NamedTuple):
    part: str
    text: str
    name: str | None = None
    link: str = ""

    @property
    def role(self):
        return "assistant" if self.part in ("assistant", "tool_call") else "user"


class Request(NamedTuple):
    at: float
    session: str
    history: tuple
    made: tuple
    is_summary_call: bool = False


@dataclass(frozen=True)
class Agent:
    host: Host = ANTHROPIC
    seed: int = 1
    steps: tuple = (90, 50, 15)  # of each conversation
    seconds: int = 300  # the lifetime that it asks for
    pauses: float = 0.03  # the share of steps after which the user is away for 40 minutes
    tools: tuple = (*_WORK, *UNUSED)
    summary: int = 2500
    rereads: int = 0  # tokens that it reads again after a compaction
    compact_at: int = 0
    clear_at: int = 0
    restart_at: int = 0
    window: int = 0  # it sends only the task and this many of the latest steps
    has_markers: bool = True
    tags: dict = field(default_factory=dict)
    starts: float = 0

    def but(self, **changes):
        return replace(self, **changes)

    @cached_property
    def start(self):
        tools = [Piece("tool_definition", json.dumps(tool(name, 700)), name) for name in self.tools]
        return (*tools, Piece("instructions", words(3000, "rules")))

    def size(self, history):
        return sum(tokens_in(piece.text) for piece in (*self.start, *history))

    @cached_property
    def requests(self):
        found = [one for number, steps in enumerate(self.steps) for one in self._work(number, steps)]
        return sorted(found, key=lambda one: one.at)

    def _work(self, number, steps):
        session = f"s{self.seed}-{number}"
        choose, at, pause, owed = random.Random(session), self.starts + number * 900.5, 0, 0
        history = [Piece("user", words(150, session))]
        for step in range(steps):
            link = f"{session}-{step}"
            starts = [place for place, piece in enumerate(history) if piece.part == "assistant"]
            if 0 < self.window < len(starts):
                history = [history[0], *history[starts[-self.window] :]]
            is_restart = pause > max(self.seconds, self.host.seconds) and 0 < self.restart_at < self.size(
                history
            )
            if is_restart or 0 < self.compact_at < self.size(history):
                summary = words(self.summary, link)
                if not is_restart:
                    asked = (*history, Piece("user", "Summarise the work so far."))
                    yield Request(at, session, asked, (Piece("assistant", summary),), True)
                history, owed, at = [Piece("summary", f"{_CONTINUED} {summary}")], self.rereads, at + 2
            elif 0 < self.clear_at < self.size(history):
                history = self._cleared(history)
            made, reply, pause = _step(choose, link, self.pauses)
            if owed and reply.part == "tool_result":
                again = min(owed, self.rereads // 4)
                reply, owed = reply._replace(text=f"{reply.text} {code(again, link + '+')}"), owed - again
            yield Request(at, session, tuple(history), made)
            history, at = [*history, *made, reply], at + pause

    def _cleared(self, history):
        old = [piece for piece in history if piece.part == "tool_result"][:-3]
        cleared = [piece._replace(text="[cleared]") if piece in old else piece for piece in history]
        return cleared if self.size(history) - self.size(cleared) >= self.clear_at // 5 else history

    @cached_property
    def served(self):
        """Each request with its `Ask` and its counts."""
        tools, marks = tuple(tool(name, 700) for name in self.tools), (len(self.tools), -1)
        asks = [
            Ask(one.at, (self.start[-1].text,), tuple(piece.text for piece in one.history), tools)
            for one in self.requests
        ]
        asks = [ask.but(marks=dict.fromkeys(marks if self.has_markers else (), self.seconds)) for ask in asks]
        return list(zip(self.requests, asks, serve(self.host, asks), strict=True))

    @cached_property
    def parts(self):
        """USD by part and tool: each token of each prompt at the price of its position."""
        costs, (fresh, read, short, long) = Counter(), self.host.rates
        for request, _, counts in self.served:
            spans = [[counts[1], read], [counts[3], long], [counts[2], short], [counts[0], fresh]]
            for piece in (*self.start, *request.history, Piece("unknown", "three framing tokens")):
                left = tokens_in(piece.text)
                for span in spans:
                    taken = min(left, span[0])
                    costs[piece.part, piece.name] += taken * Decimal(str(span[1])) / 10**6
                    left, span[0] = left - taken, span[0] - taken
            costs["output", None] += _output(request) * Decimal(OUTPUT_RATES[self.host.model]) / 10**6
        return costs

    @property
    def bill(self):
        return sum(self.parts.values())

    def exchanges(self):
        for number, (request, ask, counts) in enumerate(self.served):
            yield {
                "id": f"{request.session}-{self.starts}-{number}",
                "time": _time(request.at),
                "url": self.host.url,
                "first_byte_ms": 800,
                "tags": self.tags,
                "request": _body(self, request.history),
                "response": answer(self.host, ask, *counts, _output(request)),
            }

    def write_bodies(self, path):
        return write(path, *self.exchanges())

    def write_transcripts(self, folder):
        """As Claude Code does, which leaves its summary calls out."""
        lines, sent = {}, {}
        for number, (request, ask, counts) in enumerate(self.served):
            if request.is_summary_call:
                continue
            own, history = lines.setdefault(request.session, []), request.history
            line = {"sessionId": request.session, "cwd": "/work/shop", "timestamp": _time(request.at)}
            if history[-1].part == "summary":
                own.append(line | {"type": "system", "subtype": "compact_boundary"})
            if history[-1] != sent.get(request.session):
                own.append(line | {"type": "user", "message": _anthropic(history[-1:])[0]})
            sent[request.session] = history[-1]
            message = answer(self.host, ask, *counts, _output(request)) | _anthropic(request.made)[0]
            message |= {"id": f"msg_{self.seed}_{number}", "stop_reason": "tool_use"}
            own.append(line | {"type": "assistant", "message": message, "timestamp": _time(request.at + 1)})
        for session, own in lines.items():
            write(
                folder / f"{session}.jsonl", *[one | {"uuid": f"{session}-{n}"} for n, one in enumerate(own)]
            )
        return folder


def _step(choose, link, pauses):
    """What the model makes, what comes back, and after how many seconds."""
    said = Piece("assistant", words(choose.randint(10, 200), f"said {link}"))
    if choose.random() < pauses:
        return (said,), Piece("user", words(choose.randint(20, 200), f"asked {link}")), 2400
    (name,) = choose.choices(list(_WORK), [share for share, *_ in _WORK.values()])
    arguments, result = (round(size * choose.lognormvariate(0, 0.6)) + 1 for size in _WORK[name][1:])
    text = words if name.startswith("mcp") else code
    call = Piece("tool_call", code(arguments, f"call {link}"), name, link)
    return (said, call), Piece("tool_result", text(result, link), name, link), choose.randint(5, 40)


def _output(request):
    return sum(tokens_in(piece.text) for piece in request.made)


def _time(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def _messages(history, block, key="content", assistant="assistant"):
    messages = []
    for piece in history:
        role = assistant if piece.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, key: []})
        messages[-1][key].append(block(piece))
    return messages


def _anthropic(history):
    def block(piece):
        if piece.part == "tool_call":
            return {"type": "tool_use", "id": piece.link, "name": piece.name, "input": {"q": piece.text}}
        if piece.part == "tool_result":
            return {"type": "tool_result", "tool_use_id": piece.link, "content": piece.text}
        return {"type": "text", "text": piece.text}

    return _messages(history, block)


def _gemini_part(piece):
    if piece.part == "tool_call":
        return {"functionCall": {"name": piece.name, "args": {"q": piece.text}}}
    if piece.part == "tool_result":
        return {"functionResponse": {"name": piece.name, "response": {"output": piece.text}}}
    return {"text": piece.text}


def _responses_item(piece):
    if piece.part == "tool_call":
        arguments = json.dumps({"q": piece.text})
        return {"type": "function_call", "call_id": piece.link, "name": piece.name, "arguments": arguments}
    if piece.part == "tool_result":
        return {"type": "function_call_output", "call_id": piece.link, "output": piece.text}
    return {"role": piece.role, "content": piece.text}


def _chat(history):
    messages = []
    for piece in history:
        if piece.part == "tool_call":
            function = {"name": piece.name, "arguments": json.dumps({"q": piece.text})}
            messages[-1]["tool_calls"] = [{"id": piece.link, "type": "function", "function": function}]
        elif piece.part == "tool_result":
            messages.append({"role": "tool", "tool_call_id": piece.link, "content": piece.text})
        else:
            messages.append({"role": piece.role, "content": piece.text})
    return messages


def _body(agent, history):
    host, rules = agent.host, agent.start[-1].text
    tools = [tool(name, 700) for name in agent.tools]
    if host is GEMINI:
        return {
            "tools": [{"functionDeclarations": tools}],
            "systemInstruction": {"parts": [{"text": rules}]},
            "contents": _messages(history, _gemini_part, "parts", "model"),
        }
    if host is OPENAI:
        start = {"role": "developer", "content": [{"type": "input_text", "text": rules}]}
        start["content"][0]["prompt_cache_breakpoint"] = {"mode": "explicit"}
        items = [start, *map(_responses_item, history)]
        return {"model": host.model, "tools": [one | {"type": "function"} for one in tools], "input": items}
    if host.family == "auto":
        tools = [{"type": "function", "function": one} for one in tools]
        messages = [{"role": "system", "content": rules}, *_chat(history)]
        return {"model": host.model, "tools": tools, "messages": messages}
    marker = {"cache_control": {"type": "ephemeral", "ttl": "1h" if agent.seconds > 300 else "5m"}}
    marker = marker if agent.has_markers else {}
    messages = _anthropic(history)
    messages[-1]["content"][-1] |= marker
    system = [{"type": "text", "text": rules} | marker]
    return {"model": host.model, "tools": tools, "system": system, "messages": messages}
