"""The prompt of a Gemini generateContent request, in either of its spellings. It takes no markers."""

from itertools import product
from typing import Any, ClassVar

from cachebill.core.prompt import Level
from cachebill.wire.answer import Match
from cachebill.wire.json.raw import Path
from cachebill.wire.layout import Layout, Section


def _thinking_paths(camel_name: str, snake_name: str) -> tuple[Path, ...]:
    """The API takes any mixture of the two spellings. The pure ones come first."""
    camel = ("generationConfig", "thinkingConfig", camel_name)
    snake = ("generation_config", "thinking_config", snake_name)
    return tuple(dict.fromkeys((camel, snake, *product(*zip(camel, snake, strict=True)))))


def _set_fields(settings: Any) -> dict[str, Any]:
    """The fields of a dict or a pydantic model that are not None."""
    return {name: value for name, value in dict(settings or {}).items() if value is not None}


class GeminiLayout(Layout):
    name = "gemini"
    sections = (
        Section("tools", ("tools",), Level.TOOLS, ("functionDeclarations", "function_declarations")),
        Section("systemInstruction", ("systemInstruction", "parts"), Level.SYSTEM),
        Section("system_instruction", ("system_instruction", "parts"), Level.SYSTEM),
        Section("contents", ("contents",), Level.MESSAGES, ("parts",)),
    )
    budget_paths = _thinking_paths("thinkingBudget", "thinking_budget")
    setting_paths: ClassVar[dict[str, tuple[Path, ...]]] = {
        "effort": _thinking_paths("thinkingLevel", "thinking_level"),
        "thinking": budget_paths,
    }
    server_state = ("cachedContent", "cached_content")
    marker_keys = ()

    def match(self, path: str, body: dict[str, Any]) -> Match:
        return Match.CERTAIN

    def body_from_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        config = arguments["generation_config"] = _set_fields(arguments.pop("config", None))
        if "thinking_config" in config:
            config["thinking_config"] = _set_fields(config["thinking_config"])
        return arguments

    def arguments_from_body(self, body: dict[str, Any]) -> dict[str, Any]:
        if config := body.pop("generation_config", None):
            body["config"] = config
        return body

    def text_part(self, text: str) -> dict[str, Any]:
        return {"text": text}


LAYOUT = GeminiLayout()
