"""Tell the dialect of an answer by its shape. The address cannot: hosts speak several."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Raw, json

from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.wire.answer import Answer, Body
from cachebill.wire.anthropic import usage as anthropic
from cachebill.wire.chat import usage as chat
from cachebill.wire.cohere import usage as cohere
from cachebill.wire.converse import usage as converse
from cachebill.wire.gemini import usage as gemini
from cachebill.wire.responses import usage as responses
from cachebill.wire.streams import fold_events, fold_stream

Reader = Callable[[Body], Answer]

# The first key that a `usage` object has names its dialect.
_BY_USAGE_KEY: dict[str, Reader] = {
    "prompt_tokens": chat.read_answer,
    "input_tokens_details": responses.read_answer,
    "input_token_details": responses.read_answer,
    "inputTokens": converse.read_answer,
    "total_input_tokens": gemini.read_interaction,
    "billed_units": cohere.read_answer,
    "input_tokens": anthropic.read_answer,
    "output_tokens": anthropic.read_answer,
    "completion_tokens": chat.read_answer,
    "total_tokens": chat.read_answer,
}
_BY_BODY_KEY: dict[str, Reader] = {
    "usageMetadata": gemini.read_answer,
    converse.INVOCATION_METRICS: converse.read_invocation,
    **dict.fromkeys(converse.INPUT_NAMES, converse.read_invocation),
    "predictions": gemini.read_predictions,
    "meta": cohere.read_answer,
}
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*([\[{])")


def answer_body(exchange: Exchange) -> tuple[Body, bool]:
    """The answer as one JSON object, empty if there is none, and whether its counts are final."""
    body = exchange.response
    if body is None:
        body = exchange.stream
    if isinstance(body, bytes | Raw | str):
        text = body.encode(errors="replace") if isinstance(body, str) else bytes(body)
        body, final = _parse(
            text, strict=exchange.response is not None and exchange.status < 400 and not exchange.interrupted
        )
        if not final:
            return body, False
    if isinstance(body, list):
        body = fold_events(body)
    if not isinstance(body, dict):
        return {}, True
    if "usage_metadata" in body:  # Google's SDK saves its answers in Python's spelling
        return _camel_case(body), True
    if "result" in body and isinstance(body["result"], dict):  # Cloudflare's envelope
        return body["result"], True
    return body, True


def _parse(text: bytes, strict: bool) -> tuple[Any, bool]:
    if start := _JSON_START.match(text):
        try:
            return json.decode(text[start.start(1) :]), True
        except ValueError as error:
            # JSON Lines are a stream too.
            if strict and not fold_stream(text)[0]:
                raise InputError(f"the answer is not valid JSON: {error}") from None
    elif text.startswith(b'"'):  # a log holds the body as one JSON string
        return _parse(json.decode(text, type=str).encode(), strict)
    return fold_stream(text)


def read_answer(body: Body) -> Answer:
    counts = body.get("usage")
    if isinstance(counts, dict):
        for key, read in _BY_USAGE_KEY.items():
            if key in counts:
                if read is anthropic.read_answer and body.get("object") == "response":
                    return responses.read_answer(body)
                return read(body)
    elif counts is not None:
        raise InputError(f"`usage` is {type(counts).__name__}, not an object")
    for key, read in _BY_BODY_KEY.items():
        if body.get(key):
            return read(body)
    return Answer(
        text_at(body, "id") or text_at(body, "responseId"),
        text_at(body, "model") or text_at(body, "modelVersion"),
    )


def value_at(body: Any, *path: str) -> Any:
    for key in path:
        if not isinstance(body, dict):
            return None
        body = body.get(key)
    return body


def text_at(body: Any, *path: str) -> str:
    value = value_at(body, *path)
    return value if isinstance(value, str) else ""


def _camel_case(value: Any) -> Any:
    if isinstance(value, list):
        return [_camel_case(item) for item in value]
    if isinstance(value, dict):
        return {
            re.sub(r"_(\w)", lambda m: m[1].upper(), key): _camel_case(item) for key, item in value.items()
        }
    return value
