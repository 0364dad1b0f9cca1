"""Span attributes in the vocabularies of OpenTelemetry, OpenLLMetry, OpenInference and Vercel's AI SDK."""

from contextlib import suppress
from itertools import count, takewhile
from typing import Any

from msgspec import convert

from cachebill.catalog.hosts import host_for, load_hosts
from cachebill.core.errors import InputError
from cachebill.sources.counts import Counts, load_provider
from cachebill.sources.spans import Generation
from cachebill.sources.telemetry import labels, request_from, unpacked
from cachebill.wire.answer import Body

# Each value's names, of which the first that is set applies.
_COUNTS = {
    "input": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt",
    "output": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens llm.token_count.completion",
    "read": "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens "
    "gen_ai.usage.details.cache_read_tokens gen_ai.usage.input_tokens.cached "
    "llm.token_count.prompt_details.cache_read ai.usage.cachedInputTokens",
    "written": "gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens "
    "gen_ai.usage.cache_creation_input_tokens gen_ai.usage.details.cache_write_tokens "
    "llm.token_count.prompt_details.cache_write",
    "reasoning": "gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens "
    "llm.usage.reasoning_tokens llm.token_count.completion_details.reasoning ai.usage.reasoningTokens",
    "total": "gen_ai.usage.total_tokens llm.usage.total_tokens llm.token_count.total",
}
_TAGS = {
    "user": "user.id enduser.id langfuse.user.id traceloop.association.properties.user_id",
    "session": "gen_ai.conversation.id session.id traceloop.association.properties.session_id",
    "team": "team team.id team.name",
    "project": "project openinference.project.name",
    "service": "service.name",
    "environment": "deployment.environment.name deployment.environment",
    "agent": "gen_ai.agent.name",
}
_MODEL = "gen_ai.response.model llm.model_name gen_ai.request.model embedding.model_name"
_PROVIDER = "gen_ai.provider.name llm.provider gen_ai.system llm.system"
_ADDRESS = "server.address gen_ai.openai.api_base"
_TIER = "openai.response.service_tier gen_ai.openai.response.service_tier"
_OPERATION = "gen_ai.operation.name openinference.span.kind"
_SUMMARIES = {"invoke_agent", "create_agent", "invoke_workflow", "execute_tool", "agent", "chain", "tool"}


def read_tags(attributes: Body) -> dict[str, str]:
    return labels({tag: _first(attributes, names) for tag, names in _TAGS.items()})


def read_generation(attributes: Body, started: float | None, failed: bool) -> Generation | None:
    found = {kind: _first(attributes, names) or 0 for kind, names in _COUNTS.items()}
    model = _text(attributes, _MODEL)
    if not (model or any(found.values())):
        return None
    host = ""
    with suppress(InputError):  # the address is only a hint, and may be no URL, as a bare IPv6 one is not
        host = host_for(_text(attributes, _ADDRESS)).id  # an SDK's name says nothing of where it was pointed
    return Generation(
        started=started,
        provider=host if host in load_hosts() else load_provider(_text(attributes, _PROVIDER), model),
        model=model,
        counts=convert(found, Counts, strict=False),
        response_id=_text(attributes, "gen_ai.response.id"),
        tier=_text(attributes, _TIER),
        request=request_from(attributes.get("input.value")) or _rebuilt_request(attributes),
        failed=failed,
        is_summary=_text(attributes, _OPERATION).lower() in _SUMMARIES,
    )


def _rebuilt_request(attributes: Body) -> Body | None:
    messages = unpacked(attributes.get("gen_ai.input.messages"))
    if not isinstance(messages, list):
        numbers = takewhile(lambda number: f"gen_ai.prompt.{number}.role" in attributes, count())
        messages = [
            {key: attributes.get(f"gen_ai.prompt.{number}.{key}") for key in ("role", "content")}
            for number in numbers
        ]
    if messages and (system := unpacked(attributes.get("gen_ai.system_instructions"))):
        messages = [{"role": "system", "parts": system}, *messages]
    chat = [
        {"role": each.get("role"), "content": each.get("parts") or each.get("content")}
        for each in convert(messages, list[Body])
    ]
    if not any(message["content"] for message in chat):  # content capture was off
        return None
    return request_from({"tools": unpacked(attributes.get("gen_ai.tool.definitions")), "messages": chat})


def _first(attributes: Body, names: str) -> Any:
    return next(filter(None, map(attributes.get, names.split())), None)


def _text(attributes: Body, names: str) -> str:
    return str(_first(attributes, names) or "")
