"""The prompt of an OpenAI Responses request."""

from typing import Any, ClassVar

from cachebill.core.prompt import Level
from cachebill.wire.answer import Match
from cachebill.wire.dialects.chat.prompt import ChatLayout
from cachebill.wire.json.raw import Path, find
from cachebill.wire.layout import Section


class ResponsesLayout(ChatLayout):
    name = "responses"
    sections = (
        Section("tools", ("tools",), Level.TOOLS),
        Section("instructions", ("instructions",), Level.SYSTEM),
        Section("input", ("input",), Level.MESSAGES, ("content", "output")),
    )
    setting_paths: ClassVar[dict[str, tuple[Path, ...]]] = ChatLayout.setting_paths | {
        "effort": (("reasoning", "effort"), ("generation_config", "thinking_level")),  # Gemini's Interactions
    }
    effort_item_comes_first = True
    server_state = ("previous_response_id", "previous_interaction_id", "conversation", "prompt")
    has_effort_items = True

    def match(self, path: str, body: dict[str, Any]) -> Match:
        generates = path.endswith(("/responses", "/interactions")) or not path  # embeddings have `input` too
        return Match.LIKELY if generates and "messages" not in body else Match.NONE

    def text_part(self, text: str) -> dict[str, Any]:
        return {"type": "input_text", "text": text}

    def effort_item(self, body: dict[str, Any]) -> dict[str, Any] | None:
        server_edits = find(body, ("context_management",)) or find(body, ("truncation",)) == "auto"
        is_standard = find(body, ("reasoning", "mode")) in (None, "standard")
        return {"type": "configuration_update"} if is_standard and not server_edits else None

    def block_type(self, section: Section, message: dict[str, Any], part: dict[str, Any]) -> str:
        takes_parts = message.get("role") in ("system", "developer", "user")
        takes_parts |= message.get("type") in ("function_call_output", "custom_tool_call_output")
        return str(part.get("type") or "input_text") if takes_parts else ""


LAYOUT = ResponsesLayout()
