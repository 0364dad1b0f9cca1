"""The few things in a request that bear on its bill: model, effort and completion window."""

import re
from typing import Any

from msgspec import Struct

from cachebill.core.prompt import Prompt
from cachebill.wire.bodies import text_at
from cachebill.wire.edit.effort_items import effort_in_force
from cachebill.wire.json.raw import find, open_object
from cachebill.wire.json.repair import as_bytes


class RequestMetadata(Struct):
    model: str
    effort: str
    completion_window: str
    prompt: Prompt | None = None  # if it was split before it was sent
    key_id: str = ""  # identifies the key of the prompt's fingerprints


_OUTPUT_LIMITS = (
    ("max_tokens",),
    ("max_completion_tokens",),
    ("max_output_tokens",),
    ("inferenceConfig", "maxTokens"),
    ("generationConfig", "maxOutputTokens"),
    ("generation_config", "max_output_tokens"),
)
_ANSWER_COUNTS = (("n",), ("generationConfig", "candidateCount"), ("generation_config", "candidate_count"))
_MARKER = re.compile(rb'"cache_control"\s*:\s*\{([^}]*)')


def read_request(request: Any) -> RequestMetadata | None:
    """None if the request is not JSON, such as an upload. One that the provider rejected is still read."""
    try:
        body = request if isinstance(request, dict) else open_object(request, repair=True)
        model = text_at(body, "model") or text_at(body, "modelId")
        window = text_at(body, "background_options", "completion_window")
        return RequestMetadata(model, effort_in_force(body), window)
    except (ValueError, RecursionError):
        return None


def asks_only_long_writes(request: Any) -> bool:
    markers = _MARKER.findall(as_bytes(request))
    return bool(markers) and all(b'"1h"' in marker for marker in markers)


def most_output_tokens(request: Any, unstated: int) -> int:
    """How many tokens the request allows in all its answers. `unstated` stands in for a missing limit."""
    body = open_object(request, repair=True)
    limits, answers = (
        [value for path in paths if isinstance(value := find(body, path), int) and value >= 0]
        for paths in (_OUTPUT_LIMITS, _ANSWER_COUNTS)
    )
    return max(limits, default=unstated) * max([1, *answers])
