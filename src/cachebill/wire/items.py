"""Name the tools in a part of a request or of an answer, in any dialect."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import MsgspecError, json

from cachebill.core.call import Exchange
from cachebill.core.content import REPEAT_BYTES, Item, Part, link_of, tool_named
from cachebill.core.fingerprint import Fingerprinter
from cachebill.wire.streams import payloads_of

_PARTS = {"tool": Part.TOOL_DEFINITION, "tool_call": Part.TOOL_CALL, "tool_result": Part.TOOL_RESULT}
# One block can hold several tools or calls under these keys.
_LISTS = ("tool_calls", "functionDeclarations", "function_declarations")
_CALLS = ("toolUse", "functionCall", "function_call", "function", "custom")
_WRAPPERS = (*_CALLS, "toolSpec", "toolResult", "functionResponse", "function_response")
_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "id")
# How coding agents introduce the summary that replaces a conversation.
_SUMMARIES = (
    b"This session is being continued from a previous conversation",
    b"Another language model started to solve this problem",
)
# The keys that lead from an answer, or an event of its stream, to its tool calls.
_TO_CALLS = {"content", "content_block", "message", "delta", "tool_calls", "output", "item", "response"}
_TO_CALLS |= {"choices", "candidates", "parts", "start"}


def items_in(
    part: dict[str, Any], kind: str, text: bytes, size: int, fingerprinter: Fingerprinter
) -> tuple[Item, ...]:
    """Empty where a block's role says all that there is to say."""
    if kind == "text":
        return (Item(Part.SUMMARY, size),) if text.startswith(_SUMMARIES) else ()
    if (what := _PARTS.get(kind) or _hosted(part)) is None:
        return (Item(Part.SUMMARY, size),) if part.get("type") == "compaction" else ()
    listed = next((part[key] for key in _LISTS if isinstance(part.get(key), list)), None)
    if listed := [one for one in listed or () if isinstance(one, dict)]:
        return tuple([Item(what, len(json.encode(one)), *_identity(one, what)[:2]) for one in listed])
    name, link, call_id = _identity(part, what)
    # Without its id, a result that is sent twice has the same text.
    is_long = size >= REPEAT_BYTES and what is Part.TOOL_RESULT
    return (Item(what, size, name, link, fingerprinter.of(text.replace(call_id, b"")) if is_long else 0),)


def _hosted(part: dict[str, Any]) -> Part | None:
    kind = str(part.get("type"))
    if kind.endswith(("_tool_use", "_call")):
        return Part.TOOL_CALL
    return Part.TOOL_RESULT if kind.endswith(("_tool_result", "_call_output")) else None


def _identity(part: dict[str, Any], what: Part) -> tuple[str, int, bytes]:
    """The tool's name, and the id of its call as a link and as text."""
    inner = next((part[key] for key in _WRAPPERS if isinstance(part.get(key), dict)), part)
    name = inner.get("name") or part.get("server_label")
    if not name and what is not Part.TOOL_RESULT:  # a built-in tool
        name = str(part.get("type") or next(iter(part), "")).removesuffix("_call")
    call_id = next((one[key] for one in (part, inner) for key in _IDS if isinstance(one.get(key), str)), "")
    return tool_named(name), link_of(call_id), call_id.encode(errors="replace")


def tools_called(exchange: Exchange) -> tuple[str, ...]:
    """The names in the answer. A tool that ends a conversation appears in no later prompt."""
    answer = exchange.response
    texts = payloads_of(exchange.stream) if exchange.stream else [answer]
    names: dict[str, None] = {}
    for text in texts:
        with suppress(MsgspecError, UnicodeError, RecursionError, TypeError):
            if isinstance(text, dict | list):
                names |= dict.fromkeys(_names(text))
            elif b'"name"' in bytes(text):
                names |= dict.fromkeys(_names(json.decode(text)))
    return tuple(filter(None, names))


def _names(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for inner in value:
            yield from _names(inner)
    elif isinstance(value, dict):
        if str(value.get("type")).endswith(("tool_use", "_call")) or any(map(value.get, _CALLS)):
            inner = next((value[key] for key in _CALLS if isinstance(value.get(key), dict)), value)
            yield tool_named(inner.get("name"))
        for key in _TO_CALLS.intersection(value):
            yield from _names(value[key])
