"""Gemini's generateContent API."""

from collections.abc import Iterator
from itertools import cycle

from msgspec import Struct, convert, json

from cachebill.core.errors import InputError
from cachebill.lab.api import Api, Items, Limit, ProbeRequest, Reply, ResponseOptions, pieces
from cachebill.wire.answer import Body
from cachebill.wire.bodies import camel_case


class _Thinking(Struct, rename="camel"):
    thinking_level: str | None = None
    thinking_budget: int | None = None
    include_thoughts: bool = False


class _Config(Struct, rename="camel"):
    max_output_tokens: Limit | None = None
    thinking_config: _Thinking | None = None


class _Request(Struct, rename="camel"):
    contents: Items | Body
    system_instruction: Body | None = None
    generation_config: _Config | None = None


class GeminiApi(Api):
    path, usual_host = "/models/{model}:generateContent", "gemini"
    served_paths = r"/models/[^/:]+:(generateContent|streamGenerateContent|countTokens)$"
    key_header = ("x-goog-api-key", "{}")

    def request(self, probe: ProbeRequest) -> Body:
        thinking = {"thinkingConfig": {"includeThoughts": True}} if probe.shows_thoughts else {}
        turns = zip(cycle(("user", "model")), probe.turns)
        return {
            "tools": [{"functionDeclarations": probe.tools}] if probe.tools else None,
            "systemInstruction": {"parts": [{"text": probe.system}]},
            "contents": [{"role": role, "parts": [{"text": text}]} for role, text in turns],
            "generationConfig": {"maxOutputTokens": probe.output_limit, **thinking},
        }

    def response_options(self, request: Body, path: str) -> ResponseOptions:
        config = convert(camel_case(request), _Request).generation_config or _Config()
        thinking = config.thinking_config or _Thinking()
        if thinking.thinking_level and thinking.thinking_budget is not None:
            raise InputError("only one of thinking level and thinking budget can be set")
        streams = path.endswith(":streamGenerateContent")
        return ResponseOptions(config.max_output_tokens, streams, shows_thoughts=thinking.include_thoughts)

    def body(self, reply: Reply) -> Body:
        tokens = reply.tokens
        parts: list[Body] = [{"text": reply.thoughts, "thought": True}] if reply.thoughts else []
        parts.append({"text": reply.text})
        if call := reply.tool_call:
            parts.append({"functionCall": {"name": call.name, "args": json.decode(call.arguments)}})
        content = {"role": "model", "parts": parts}
        counts = {
            "promptTokenCount": tokens.prompt,
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output,
            "thoughtsTokenCount": tokens.reasoning,
            "totalTokenCount": tokens.prompt + tokens.output + tokens.reasoning,
        }
        return {
            "candidates": [{"content": content, "finishReason": "MAX_TOKENS" if reply.is_cut else "STOP"}],
            "usageMetadata": {name: count for name, count in counts.items() if count},
            "modelVersion": reply.model,
            "responseId": reply.id,
        }

    def events(self, body: Body) -> Iterator[Body]:
        (candidate,) = body["candidates"]
        whole = candidate["content"]["parts"]
        parts = [part | {"text": piece} for part in whole for piece in pieces(part.get("text", ""))]
        parts += [part for part in whole if "functionCall" in part]
        *earlier, last = [{"content": {"role": "model", "parts": [part]}} for part in parts or [{"text": ""}]]
        so_far = {"promptTokenCount": body["usageMetadata"]["promptTokenCount"]}
        for piece in earlier:
            yield body | {"candidates": [piece], "usageMetadata": so_far}
        yield body | {"candidates": [candidate | last]}

    def error(self, status: int, message: str) -> Body:
        name = "NOT_FOUND" if status == 404 else "INVALID_ARGUMENT"
        return {"error": {"code": status, "message": message, "status": name}}

    def count(self, tokens: int) -> Body:
        return {"totalTokens": tokens}


API = GeminiApi()
