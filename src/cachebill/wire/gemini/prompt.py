"""The prompt of a Gemini generateContent request, in either of its spellings. It takes no markers."""

from typing import Any, ClassVar

from cachebill.core.prompt import Level
from cachebill.wire.layout import Layout, Section
from cachebill.wire.rawjson import Path


class GeminiLayout(Layout):
    name = "gemini"
    sections = (
        Section("tools", ("tools",), Level.TOOLS, ("functionDeclarations", "function_declarations")),
        Section("systemInstruction", ("systemInstruction", "parts"), Level.SYSTEM),
        Section("system_instruction", ("system_instruction", "parts"), Level.SYSTEM),
        Section("contents", ("contents",), Level.MESSAGES, ("parts",)),
    )
    setting_paths: ClassVar[dict[str, tuple[Path, ...]]] = {
        "effort": (
            ("generationConfig", "thinkingConfig", "thinkingLevel"),
            ("generationConfig", "thinkingConfig", "thinking_level"),
            ("generation_config", "thinking_config", "thinking_level"),
        ),
        "thinking": (
            ("generationConfig", "thinkingConfig", "thinkingBudget"),
            ("generationConfig", "thinkingConfig", "thinking_budget"),
            ("generation_config", "thinking_config", "thinking_budget"),
        ),
    }
    server_state = ("cachedContent", "cached_content")
    marker_keys = ()

    def text_part(self, text: str) -> dict[str, Any]:
        return {"text": text}

    def is_markable(self, section: Section, role: str, kind: str) -> bool:
        return False
