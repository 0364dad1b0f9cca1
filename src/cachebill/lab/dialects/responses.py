"""OpenAI's Responses API."""

from collections.abc import Iterator

from msgspec import Struct, convert

from cachebill.lab.api import Items, Limit, ProbeRequest, Reply, ResponseOptions, pieces
from cachebill.lab.dialects.chat import ChatApi, inclusive_usage
from cachebill.wire.answer import Body
from cachebill.wire.json.raw import find

# By the type of an output item: the key of its parts, and what the events call a part and its text.
_PARTS = {
    "message": ("content", "content_part", "output_text"),
    "reasoning": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
}


class _Request(Struct):
    model: str
    input: str | Items
    instructions: str | None = None
    tools: list[Body] | None = None
    max_output_tokens: Limit | None = None
    stream: bool | None = None


class ResponsesApi(ChatApi):
    path, served_paths = "/responses", r"/responses(/input_tokens)?$"
    names_events = True
    last_event = b""

    def request(self, probe: ProbeRequest) -> Body:
        """The system prompt is a message, because `instructions` take no marker."""
        return {
            "model": probe.model,
            "max_output_tokens": probe.output_limit,
            "store": False,
            "reasoning": {"summary": "auto"} if probe.shows_thoughts else None,
            "tools": [{"type": "function", "strict": False, **tool} for tool in probe.tools],
            "input": [{"role": "system", "content": probe.system}, *probe.messages()],
        }

    def response_options(self, request: Body, path: str) -> ResponseOptions:
        asked = convert(request, _Request)
        limit = 0 if find(request, ("prompt_cache_options", "prewarm")) else asked.max_output_tokens
        shows_thoughts = bool(find(request, ("reasoning", "summary")))
        compacts = isinstance(asked.input, list) and asked.input[-1].get("type") == "compaction_trigger"
        return ResponseOptions(limit, bool(asked.stream), shows_thoughts=shows_thoughts, compacts=compacts)

    def body(self, reply: Reply) -> Body:
        status = "incomplete" if reply.is_cut else "completed"
        output: list[Body] = []
        if reply.thoughts:
            summary = [{"type": "summary_text", "text": reply.thoughts}]
            output.append({"id": f"rs_{reply.id}", "type": "reasoning", "summary": summary})
        if reply.is_compaction:
            output.append({"id": f"cmp_{reply.id}", "type": "compaction", "encrypted_content": reply.text})
        elif reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            message = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "status": status}
            output.append(message | {"content": content})
        if call := reply.tool_call:
            ids = {"id": f"fc_{reply.id}", "type": "function_call", "call_id": f"call_{reply.id}"}
            output.append(ids | {"name": call.name, "arguments": call.arguments, "status": status})
        return {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": reply.created,
            "model": reply.model,
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if reply.is_cut else None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": inclusive_usage(reply.tokens, "input", "output"),
        }

    def events(self, body: Body) -> Iterator[Body]:
        unset: Body = {"incomplete_details": None, "output": [], "usage": None}
        events: list[tuple[str, Body]] = [("created", {"response": body | unset | {"status": "in_progress"}})]
        for index, item in enumerate(body["output"]):
            events += [(name, {"output_index": index, **fields}) for name, fields in _item_events(item)]
        events.append((body["status"], {"response": body}))
        for number, (name, fields) in enumerate(events):
            yield {"type": f"response.{name}", "sequence_number": number, **fields}

    def count(self, tokens: int) -> Body:
        return {"object": "response.input_tokens", "input_tokens": tokens}


def _item_events(item: Body) -> Iterator[tuple[str, Body]]:
    if item["type"] == "function_call":
        named = {"item_id": item["id"]}
        yield "output_item.added", {"item": item | {"arguments": ""}}
        yield "function_call_arguments.delta", named | {"delta": item["arguments"]}
        yield "function_call_arguments.done", named | {"name": item["name"], "arguments": item["arguments"]}
    if item["type"] not in _PARTS:
        yield "output_item.done", {"item": item}
        return
    key, part_name, text_name = _PARTS[item["type"]]
    (part,) = item[key]
    place = {"item_id": item["id"], f"{key}_index": 0}
    yield "output_item.added", {"item": item | {key: []}}
    yield f"{part_name}.added", place | {"part": part | {"text": ""}}
    for piece in pieces(part["text"]):
        yield f"{text_name}.delta", place | {"delta": piece, "logprobs": []}
    yield f"{text_name}.done", place | {"text": part["text"], "logprobs": []}
    yield f"{part_name}.done", place | {"part": part}
    yield "output_item.done", {"item": item}


API = ResponsesApi()
