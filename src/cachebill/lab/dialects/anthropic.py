"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct, convert, json

from cachebill.core.errors import InputError
from cachebill.lab.api import Api, ProbeRequest, Reply, ResponseOptions, pieces
from cachebill.wire.answer import Body
from cachebill.wire.dialects.anthropic import prewarm

_SIGNATURE = "ZW11bGF0ZWQ="


class _Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Body]


class _Thinking(Struct):
    type: str
    display: str | None = None
    budget_tokens: Annotated[int, Meta(ge=1024)] | None = None


class _Request(Struct):
    model: str
    messages: Annotated[list[_Message], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    system: str | list[Body] | None = None
    tools: list[Body] | None = None
    thinking: _Thinking | None = None
    stream: bool = False


class AnthropicApi(Api):
    path, served_paths, usual_host = "/v1/messages", r"/messages(/count_tokens)?$", "anthropic"
    key_header = ("x-api-key", "{}")
    headers: ClassVar[dict[str, str]] = {"anthropic-version": "2023-06-01"}
    names_events = True

    def request(self, probe: ProbeRequest) -> Body:
        names = {"name": "name", "description": "description", "input_schema": "parameters"}
        return {
            "model": probe.model,
            "max_tokens": probe.output_limit,
            "thinking": {"type": "adaptive", "display": "summarized"} if probe.shows_thoughts else None,
            "tools": [{name: tool[key] for name, key in names.items()} for tool in probe.tools],
            "system": probe.system,
            "messages": probe.messages(),
        }

    def url(self, base_url: str, model: str) -> str:
        return base_url.removesuffix("/v1") + self.path

    def response_options(self, request: Body, path: str) -> ResponseOptions:
        asked = convert(request, _Request)
        limit, thinking = asked.max_tokens, asked.thinking or _Thinking("disabled")
        if limit is None and not path.endswith("count_tokens"):
            raise InputError("max_tokens: Field required")
        if limit == 0 and (obstacle := "stream" if asked.stream else prewarm.obstacle(request)):
            raise InputError(f"max_tokens 0 cannot be combined with {obstacle}")
        if limit and limit <= (thinking.budget_tokens or 0):
            raise InputError("max_tokens must be greater than thinking.budget_tokens")
        shows_thoughts = thinking.type != "disabled" and thinking.display != "omitted"
        return ResponseOptions(limit, asked.stream, shows_thoughts=shows_thoughts)

    def body(self, reply: Reply) -> Body:
        tokens = reply.tokens
        thinking = {"type": "thinking", "thinking": reply.thoughts, "signature": _SIGNATURE}
        blocks: list[Body] = [thinking, {"type": "text", "text": reply.text}]
        blocks = [block for block in blocks if block[block["type"]]]
        ending = "max_tokens" if reply.is_cut else "end_turn"
        if call := reply.tool_call:
            ending = "tool_use"
            named = {"type": "tool_use", "id": f"toolu_{reply.id}", "name": call.name}
            blocks.append(named | {"input": json.decode(call.arguments)})
        return {
            "id": f"msg_{reply.id}",
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": blocks,
            "stop_reason": ending,
            "stop_sequence": None,
            "usage": {
                "input_tokens": tokens.input,
                "cache_read_input_tokens": tokens.cache_read,
                "cache_creation_input_tokens": tokens.written,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": tokens.cache_write_short,
                    "ephemeral_1h_input_tokens": tokens.cache_write_long,
                },
                "output_tokens": tokens.output + tokens.reasoning,
                "output_tokens_details": {"thinking_tokens": tokens.reasoning},
                "service_tier": "standard",
            },
        }

    def events(self, body: Body) -> Iterator[Body]:
        output = {name: count for name, count in body["usage"].items() if name.startswith("output")}
        so_far = body["usage"] | {"output_tokens": 1, "output_tokens_details": None}
        yield {
            "type": "message_start",
            "message": body | {"content": [], "stop_reason": None, "usage": so_far},
        }
        for index, block in enumerate(body["content"]):
            empty, deltas = _in_pieces(block)
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": output}
        yield {"type": "message_stop"}

    def error(self, status: int, message: str) -> Body:
        kind = "not_found_error" if status == 404 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}


def _in_pieces(block: Body) -> tuple[Body, list[Body]]:
    """The block as it starts, and the deltas that fill it."""
    if (kind := block["type"]) == "tool_use":
        arguments = json.encode(block["input"]).decode()
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    parts = ((field, piece) for field in (kind, "signature") for piece in pieces(block.get(field, "")))
    deltas = [{"type": f"{field}_delta", field: piece} for field, piece in parts]
    return dict.fromkeys(block, "") | {"type": kind}, deltas


API = AnthropicApi()
