"""The prompt of an Anthropic Messages request."""

from typing import Any, ClassVar

from cachebill.core.prompt import Level
from cachebill.wire.answer import Match
from cachebill.wire.json.raw import Path, find
from cachebill.wire.layout import Layout, Section


class AnthropicLayout(Layout):
    name = "anthropic"
    sections = (
        Section("tools", ("tools",), Level.TOOLS),
        Section("system", ("system",), Level.SYSTEM),
        Section("messages", ("messages",), Level.MESSAGES, ("content",)),
    )
    setting_paths: ClassVar[dict[str, tuple[Path, ...]]] = {
        "effort": (("output_config", "effort"),),
        "thinking": (("thinking",),),
        "tool_choice": (("tool_choice",),),
        "output_format": (("output_config", "format"), ("output_format",)),
        "speed": (("speed",),),
    }
    budget_paths = (("thinking", "budget_tokens"),)
    output_limit_path = ("max_tokens",)
    effort_item_beta = "mid-conversation-output-config-2026-07-01"
    server_state = ("thread",)
    has_effort_items = has_programmatic_calls = takes_pings = True

    def match(self, path: str, body: dict[str, Any]) -> Match:
        is_claude = not path and str(find(body, ("model",))).startswith("claude")
        has_own_fields = "system" in body or "anthropic_version" in body
        return Match.POSSIBLE if path.endswith("/messages") or is_claude or has_own_fields else Match.NONE

    def refuses_marker(self, message: dict[str, Any], part: dict[str, Any]) -> bool:
        is_programmatic = "caller" in part and find(part, ("caller", "type")) not in (None, "direct")
        return is_programmatic or message.get("clear_at") not in (None, "never")

    def effort_item(self, body: dict[str, Any]) -> dict[str, Any] | None:
        return {"role": "system", "content": []}


LAYOUT = AnthropicLayout()
