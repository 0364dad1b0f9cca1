"""Requests that only write or renew the cache: `max_tokens: 0`."""

from typing import Any

from msgspec import json

from cachebill.catalog.cache_rules import rules_for
from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.core.prompt import Level, Lifetime, Marker, MarkerPlan, Node, PromptTree
from cachebill.wire.edit.caching import apply_plan
from cachebill.wire.json.raw import find, open_object, parsed
from cachebill.wire.prompts import split_prompt

_FIELDS = ("tools", "system", "messages", "cache_control", "thinking", "tool_choice", "output_config")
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
    # A system message among the turns must be last, or come before an assistant's turn.
    body["messages"] = kept if kept and last.block.role in ("user", "system") else [*kept, _PLACEHOLDER]


def prewarm_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """From those of `messages.create`. Their block markers stay; without any, the shared part is marked."""
    given = {name: arguments[name] for name in _FIELDS if arguments.get(name)}
    given.setdefault("messages", [])
    request = json.encode(given, enc_hook=lambda block: block.to_dict())  # blocks of an earlier answer
    body = open_object(request)
    if problem := obstacle(body):
        raise InputError(f"the API refuses a pre-warm with {problem}")
    prompt = split_prompt(Exchange(url="/v1/messages", provider="anthropic", request=request), PromptTree())
    markable = [node for node in prompt.tip.path() if node.block.markable] if prompt else []
    if not (prompt and markable):
        raise InputError("there is nothing to warm: give system, tools or messages")
    if not prompt.plan.markers:
        # The messages may be shared history or only a placeholder, so both ends get a marker.
        ends = {node.block.level is Level.MESSAGES: node.depth for node in markable}
        markers = tuple(Marker(depth, prompt.plan.automatic or Lifetime.SHORT) for depth in ends.values())
        apply_plan(body, prompt, MarkerPlan(markers), rules_for("anthropic", arguments.get("model", "")))
    make_prewarm(body, prompt.tip)
    return {name: value for name, value in arguments.items() if name not in _FIELDS} | dict(parsed(body))
