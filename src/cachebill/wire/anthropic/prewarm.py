"""Requests that only write or renew the cache: `max_tokens: 0`."""

from typing import Any

from cachebill.core.prompt import Level, Node
from cachebill.wire.rawjson import find

_PLACEHOLDER = {"role": "user", "content": "."}


def is_prewarm(body: dict[str, Any]) -> bool:
    return bool(find(body, ("max_tokens",)) == 0)


def obstacle(body: dict[str, Any]) -> str | None:
    """The setting with which the API refuses a pre-warm. Dropping it would warm another entry."""
    if find(body, ("thinking", "type")) == "enabled":
        return 'thinking.type "enabled"'
    if find(body, ("output_config", "format")):
        return "output_config.format"
    if find(body, ("tool_choice", "type")) in ("tool", "any"):
        return "a forced tool_choice"
    return None


def make_prewarm(body: dict[str, Any], last: Node) -> None:
    """Cut the request after the message that holds `last`, and ask for no answer."""
    body["max_tokens"] = 0
    body.pop("stream", None)
    kept = find(body, ("messages",))[: last.index + 1] if last.block.level is Level.MESSAGES else []
    body["messages"] = kept if last.block.role == "user" else [*kept, _PLACEHOLDER]
