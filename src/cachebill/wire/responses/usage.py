"""Responses usage: counted like Chat Completions, with tool fees and a miss reason."""

from msgspec import Struct, convert

from cachebill.core.miss import Cause
from cachebill.wire.answer import Answer, Body, Count, nonzero, tier_named
from cachebill.wire.chat.usage import InclusiveUsage, InputDetails, OutputDetails

_MISS_REASONS = {
    "context_compacted": Cause.COMPACTED,
    "model_changed": Cause.MODEL_CHANGED,
    "reasoning_effort_changed": Cause.EFFORT_CHANGED,
    "prompt_cache_key_changed": Cause.SETTING_CHANGED,
    "service_tier_changed": Cause.SETTING_CHANGED,
    "text_format_changed": Cause.SETTING_CHANGED,
    "verbosity_changed": Cause.SETTING_CHANGED,
    "tools_changed": Cause.TOOLS_CHANGED,
    "input_changed": Cause.HISTORY_EDITED,
}


class _ResponsesUsage(InclusiveUsage, gc=False):
    input_tokens: Count = 0
    output_tokens: Count = 0
    input_tokens_details: InputDetails | None = None
    input_token_details: InputDetails | None = None  # Realtime and transcriptions
    output_tokens_details: OutputDetails | None = None
    output_token_details: OutputDetails | None = None


class _Action(Struct, gc=False):
    type: str | None = None


class _Item(Struct, gc=False):
    type: str | None = None
    action: _Action | str | None = None


class _Searches(Struct, gc=False):
    num_requests: Count = None


class _ToolUsage(Struct, gc=False):
    web_search: _Searches | None = None


class _Diagnostics(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    usage: _ResponsesUsage
    id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    output: list[_Item] | Body | None = None
    tool_usage: _ToolUsage | None = None
    prompt_cache_diagnostics: _Diagnostics | None = None


def read_answer(body: Body) -> Answer:
    response = convert(body, _Response, strict=False)
    counts = response.usage
    usage = counts.split(
        counts.input_tokens or 0,
        counts.output_tokens or 0,
        counts.input_tokens_details or counts.input_token_details,
        counts.output_tokens_details or counts.output_token_details,
    )
    usage.tier = tier_named(response.service_tier)
    if not counts.server_side_tool_usage_details and (calls := _tool_calls(response)):
        usage.extras = calls | (usage.extras or {})
    diagnostics = response.prompt_cache_diagnostics
    hint = _MISS_REASONS.get(diagnostics.reason or "") if diagnostics else None
    return Answer(response.id, response.model, usage, hint)


def _tool_calls(response: _Response) -> dict[str, int] | None:
    web = files = 0
    for item in response.output if isinstance(response.output, list) else ():
        if item.type == "web_search_call":
            # Opening a page and searching within it carry no fee.
            web += not isinstance(item.action, _Action) or item.action.type == "search"
        elif item.type == "file_search_call":
            files += 1
    if (tools := response.tool_usage) and tools.web_search and tools.web_search.num_requests is not None:
        web = tools.web_search.num_requests
    return nonzero(web_search=web, file_search=files) if web or files else None
