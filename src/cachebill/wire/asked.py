"""The few things in a request that bear on its bill: model, effort and completion window."""

import re
from typing import Any

from msgspec import Raw, Struct, convert, json

from cachebill.wire.bodies import text_at, value_at


class Asked(Struct, gc=False):
    """Fields are untyped, since a request that the provider rejected is still a call."""

    model: Any = None
    reasoning_effort: Any = None
    reasoning: Any = None
    output_config: Any = None
    thinking: Any = None
    generation_config: Any = None
    background_options: Any = None
    modelId: Any = None
    generationConfig: Any = None
    outputConfig: Any = None
    additionalModelRequestFields: Any = None

    def model_name(self) -> str:
        return text_at(self.model or self.modelId)

    def completion_window(self) -> str:
        return text_at(self.background_options, "completion_window")

    def effort(self) -> str:
        """The level asked for; a thinking budget reads `budget:N`."""
        extra = self.additionalModelRequestFields
        gemini = self.generationConfig or self.generation_config
        config = value_at(gemini, "thinkingConfig") or value_at(gemini, "thinking_config") or gemini
        level = (
            text_at(self.reasoning_effort)
            or text_at(self.reasoning or self.output_config or self.outputConfig, "effort")
            or text_at(extra, "output_config", "effort")
            or text_at(config, "thinkingLevel")
            or text_at(config, "thinking_level")
        )
        budget = (
            value_at(self.thinking or value_at(extra, "thinking"), "budget_tokens")
            or value_at(self.reasoning, "max_tokens")
            or value_at(config, "thinkingBudget")
            or value_at(config, "thinking_budget")
        )
        return level.lower() or (f"budget:{budget}" if isinstance(budget, int) and budget > 0 else "")


_MARKER = re.compile(rb'"cache_control"\s*:\s*\{([^}]*)')
_decode = json.Decoder(Asked).decode


def read_request(request: Any) -> Asked | None:
    """None for no request, and for one that is no JSON object, such as an upload."""
    try:
        return _decode(request) if isinstance(request, bytes | Raw | str) else convert(request, Asked)
    except ValueError:
        return None


def asks_only_long_writes(request: Any) -> bool:
    text = request.encode(errors="replace") if isinstance(request, str) else request
    markers = _MARKER.findall(bytes(text) if isinstance(text, bytes | Raw) else json.encode(text))
    return bool(markers) and all(b'"1h"' in marker for marker in markers)
