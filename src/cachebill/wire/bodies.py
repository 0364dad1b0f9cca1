"""Tell the dialect of an answer by its shape. The address cannot: hosts speak several."""

import re
from codecs import BOM_UTF8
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
from cachebill.wire.mending import as_bytes, decode
from cachebill.wire.responses import usage as responses
from cachebill.wire.streams import fold_stream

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
    "search_units": chat.read_answer,
    "seconds": chat.read_units,
}
_BY_BODY_KEY: dict[str, Reader] = {
    "usageMetadata": gemini.read_answer,
    converse.INVOCATION_METRICS: converse.read_invocation,
    **dict.fromkeys(converse.INPUT_NAMES, converse.read_invocation),
    "predictions": gemini.read_predictions,
    "meta": cohere.read_answer,
    "usage_info": chat.read_units,
}


def _without_usage(body: Body) -> Answer:
    return Answer(
        text_at(body, "id") or text_at(body, "responseId"),
        text_at(body, "model") or text_at(body, "modelVersion"),
    )


# Where the counts alone mislead. A batch's usage is the sum of calls that are counted elsewhere.
_BY_OBJECT: dict[str, Reader] = {
    "message": anthropic.read_answer,
    "response": responses.read_answer,
    "batch": _without_usage,
}


def answer_body(exchange: Exchange) -> tuple[Body, bool]:
    """The answer as one JSON object, empty if there is none, and whether its counts are final."""
    body, final = exchange.response, True
    if not isinstance(body, dict):
        whole = body is not None and exchange.status < 400 and not exchange.interrupted
        body, final = _parse(exchange.stream if body is None else body, whole)
    if "usage_metadata" in body:  # Google's SDK saves its answers in Python's spelling
        body = camel_case(body)
    elif "result" in body and isinstance(body["result"], dict):  # Cloudflare's envelope
        body = body["result"]
    return body, final


def _parse(answer: Any, whole: bool) -> tuple[Body, bool]:
    text = as_bytes(answer)
    start = text[:1000].removeprefix(BOM_UTF8).lstrip()[:1]
    if start == b'"' and isinstance(answer, Raw):  # a log holds the body as one JSON string
        return _parse(json.decode(text), whole)
    if start == b"{":
        try:
            return decode(json.decode, text.removeprefix(BOM_UTF8)), True
        except ValueError as error:
            body, final = fold_stream(text)  # JSON Lines are a stream
            if whole and not body:
                raise InputError(f"the answer is not valid JSON: {error}") from None
            return body, final
    return fold_stream(text)


def read_answer(body: Body) -> Answer:
    counts = body.get("usage")
    if isinstance(counts, dict):
        for key, read in _BY_USAGE_KEY.items():
            if key in counts:
                kind = str(body.get("type") or body.get("object")) if "input_tokens" in counts else ""
                return _BY_OBJECT.get(kind, read)(body)
    elif counts is not None:
        raise InputError(f"`usage` is {type(counts).__name__}, not an object")
    for key, read in _BY_BODY_KEY.items():
        if body.get(key):
            return read(body)
    return _without_usage(body)


def value_at(body: Any, *path: str) -> Any:
    for key in path:
        if not isinstance(body, dict):
            return None
        body = body.get(key)
    return body


def text_at(body: Any, *path: str) -> str:
    value = value_at(body, *path)
    return value if isinstance(value, str) else ""


def camel_case(value: Any) -> Any:
    if isinstance(value, list):
        return [camel_case(item) for item in value]
    if isinstance(value, dict):
        return {
            re.sub(r"_(\w)", lambda m: m[1].upper(), key): camel_case(item) for key, item in value.items()
        }
    return value
