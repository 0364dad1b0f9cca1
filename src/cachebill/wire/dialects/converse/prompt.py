"""The prompt of a Bedrock Converse request, whose markers are list elements of their own."""

from typing import Any, ClassVar

from cachebill.catalog.cache_rules import CacheRules
from cachebill.core.prompt import Level, Lifetime, MarkerPlan
from cachebill.wire.answer import Match
from cachebill.wire.json.raw import Path, find
from cachebill.wire.layout import Layout, Section, cache_control


class ConverseLayout(Layout):
    name = "converse"
    sections = (
        Section("tools", ("toolConfig", "tools"), Level.TOOLS),
        Section("system", ("system",), Level.SYSTEM),
        Section("messages", ("messages",), Level.MESSAGES, ("content",)),
    )
    setting_paths: ClassVar[dict[str, tuple[Path, ...]]] = {
        "effort": (("outputConfig", "effort"), ("additionalModelRequestFields", "output_config", "effort")),
        "thinking": (("additionalModelRequestFields", "thinking"),),
        "tool_choice": (("toolConfig", "toolChoice"),),
        "output_format": (("outputConfig", "textFormat"),),
    }
    budget_paths = (("additionalModelRequestFields", "thinking", "budget_tokens"),)
    output_limit_path = ("inferenceConfig", "maxTokens")
    sampling_paths = (
        ("inferenceConfig", "temperature"),
        ("inferenceConfig", "topP"),
        ("additionalModelRequestFields", "top_k"),
    )
    marker_keys = ("cachePoint",)

    def match(self, path: str, body: dict[str, Any]) -> Match:
        has_own_fields = body.keys() & {"inferenceConfig", "toolConfig", "modelId", "schemaVersion"}
        return Match.LIKELY if "/converse" in path or has_own_fields else Match.NONE

    def text_part(self, text: str) -> dict[str, Any]:
        return {"text": text}

    def block_type(self, section: Section, message: dict[str, Any], part: dict[str, Any]) -> str:
        name = next(iter(part))
        return f"document/{find(part, (name, 'format'))}" if name == "document" else name

    def write_automatic(self, body: dict[str, Any], plan: MarkerPlan, rules: CacheRules) -> None:
        """Converse has no top-level marker."""

    def write_marker(self, parts: list[Any], position: int, lifetime: Lifetime, rules: CacheRules) -> None:
        parts.insert(position + 1, {"cachePoint": cache_control(lifetime, rules, "default")})


LAYOUT = ConverseLayout()
