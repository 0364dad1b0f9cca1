"""What a request shows beyond its blocks and settings. No documented rule says that a cache depends on it."""

from itertools import islice
from typing import Any

from msgspec import json

from cachebill.core.fingerprint import Fingerprinter
from cachebill.core.prompt import DEFERRED_TOOLS, TOOL_KEYS
from cachebill.wire.json.raw import parsed
from cachebill.wire.layout import Layout

_MOST_FIELDS = 16
_LONGEST_NAME = 40
_DIGITS = 8
_HEADERS = ("anthropic-beta", "x-grok-conv-id", "x-session-id")
# These shape only the answer, name the call, or are read elsewhere.
_HARMLESS = frozenset(
    "model modelId type stream stream_options store n seed temperature top_p top_k stop stop_sequences "  # noqa: SIM905
    "max_tokens max_completion_tokens max_output_tokens inferenceConfig anthropic_version metadata "
    "requestMetadata client_metadata diagnostics cache_control prompt_cache_options requesty".split()
)


def tool_traits(tool: Any, layout: Layout, fingerprinter: Fingerprinter) -> tuple[str, int] | None:
    """What a tool's block leaves out: the order of its own keys, or all of a deferred tool."""
    if not isinstance(tool, dict):
        return None
    if tool.get("defer_loading"):
        return DEFERRED_TOOLS, fingerprinter.of(json.encode(tool, order="sorted"))
    declarations = tool.get("functionDeclarations") or tool.get("function_declarations")
    each = declarations if isinstance(declarations, list) else [tool]
    keys = [key for one in each if isinstance(one, dict) for key in one if key not in layout.marker_keys]
    return (TOOL_KEYS, fingerprinter.of(json.encode(keys))) if keys else None


def shortened(fingerprint: int) -> str:
    return f"{fingerprint % 16**_DIGITS:x}"


def other_fields(
    layout: Layout, body: dict[str, Any], headers: dict[str, str] | None, fingerprinter: Fingerprinter
) -> dict[str, str]:
    """A fingerprint of each."""
    paths = [section.path for section in layout.sections]
    paths += [path for alternatives in layout.setting_paths.values() for path in alternatives]
    known = _HARMLESS.union([path[0] for path in paths], layout.server_state)
    names = (
        name for name in body if name not in known and name.isidentifier() and len(name) <= _LONGEST_NAME
    )
    values = {name: parsed(body[name]) for name in islice(names, _MOST_FIELDS)}
    values |= {name: headers.get(name) for name in _HEADERS} if headers else {}
    return {
        name: shortened(fingerprinter.of(json.encode(value, order="sorted")))
        for name, value in values.items()
        if value not in (None, "auto")
    }
