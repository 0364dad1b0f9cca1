"""Turn the arguments of a Messages call into those of a pre-warm."""

from typing import Any

from msgspec import json

from cachebill.catalog.cache_rules import rules_for
from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.core.prompt import Level, Lifetime, Marker, MarkerPlan, PromptTree
from cachebill.wire.anthropic.prewarm import make_prewarm, obstacle
from cachebill.wire.editing import apply_plan
from cachebill.wire.prompts import split_prompt
from cachebill.wire.rawjson import open_object, parsed

_FIELDS = ("tools", "system", "messages", "cache_control", "thinking", "tool_choice", "output_config")


def as_prewarm(arguments: dict[str, Any]) -> dict[str, Any]:
    """The caller's block markers stay; without any, the shared part is marked."""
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
