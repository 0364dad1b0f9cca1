"""OpenAI's Chat Completions API."""

from collections.abc import Iterator

from msgspec import Struct, convert

from cachebill.core.errors import InputError
from cachebill.core.usage import Tokens
from cachebill.lab.api import Api, Items, Limit, ProbeRequest, Reply, ResponseOptions, pieces
from cachebill.wire.answer import Body


class _StreamOptions(Struct):
    include_usage: bool = False


class _Request(Struct):
    model: str
    messages: Items
    tools: list[Body] | None = None
    max_tokens: Limit | None = None
    max_completion_tokens: Limit | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


class ChatApi(Api):
    path, served_paths, usual_host = "/chat/completions", r"/chat/completions$", "openai"
    last_event = b"[DONE]"

    def request(self, probe: ProbeRequest) -> Body:
        """Hosts that show reasoning in this dialect do so without being asked."""
        return {
            "model": probe.model,
            probe.host.chat_limit_field or "max_tokens": probe.output_limit,
            "tools": [{"type": "function", "function": tool} for tool in probe.tools],
            "messages": [{"role": "system", "content": probe.system}, *probe.messages()],
        }

    def response_options(self, request: Body, path: str) -> ResponseOptions:
        asked = convert(request, _Request)
        if asked.stream_options and not asked.stream:
            raise InputError("stream_options is only allowed when stream is true")
        streams_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        limit = asked.max_completion_tokens or asked.max_tokens
        return ResponseOptions(limit, bool(asked.stream), streams_usage)

    def body(self, reply: Reply) -> Body:
        message: Body = {"role": "assistant", "content": reply.text}
        ending = "length" if reply.is_cut else "stop"
        if call := reply.tool_call:
            ending, function = "tool_calls", {"name": call.name, "arguments": call.arguments}
            message["tool_calls"] = [{"id": f"call_{reply.id}", "type": "function", "function": function}]
        return {
            "id": f"chatcmpl-{reply.id}",
            "object": "chat.completion",
            "created": reply.created,
            "model": reply.model,
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": inclusive_usage(reply.tokens, "prompt", "completion"),
        }

    def events(self, body: Body) -> Iterator[Body]:
        chunk = body | {"object": "chat.completion.chunk", "usage": None}
        (choice,) = body["choices"]
        for field, value in choice["message"].items():
            for piece in [[value[0] | {"index": 0}]] if field == "tool_calls" else pieces(value):
                yield chunk | {"choices": [{"index": 0, "delta": {field: piece}, "finish_reason": None}]}
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if "usage" in body:
            yield chunk | {"choices": [], "usage": body["usage"]}

    def error(self, status: int, message: str) -> Body:
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}


def inclusive_usage(tokens: Tokens, sent: str, made: str) -> Body:
    """Chat Completions and Responses differ only in what they call the two sides."""
    cached: Body = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.written}
    if tokens.cache_write_long:
        cached["cache_write_tokens_details"] = {
            "ttl_30m_tokens": tokens.cache_write_short,
            "ttl_12h_tokens": tokens.cache_write_long,
        }
    output = tokens.output + tokens.reasoning
    return {
        f"{sent}_tokens": tokens.prompt,
        f"{sent}_tokens_details": cached,
        f"{made}_tokens": output,
        f"{made}_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.prompt + output,
    }


API = ChatApi()
