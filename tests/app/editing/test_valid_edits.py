"""Edited requests, checked against the SDKs' own request types and the APIs' known refusals."""

import json
import warnings
from collections.abc import Iterable
from types import UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints

import anthropic
import botocore.session
import openai
import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from botocore.validate import validate_parameters
from msgspec.json import encode
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from support.requests import URLS
from typing_extensions import is_typeddict

import cachebill
from cachebill.app.editing.editor import Editor, Switches
from cachebill.cache.check.validity import rejections
from cachebill.catalog.cache_rules import rules_for
from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.core.prompt import Marker, MarkerPlan, PromptTree
from cachebill.wire.dialects.anthropic.prewarm import prewarm_arguments
from cachebill.wire.edit.caching import apply_plan
from cachebill.wire.edit.draft import read_draft

LONG = "Follow the handbook. " * 900
CONTROL = {"cache_control": {"type": "ephemeral"}}
CLAUDE = {"model": "claude-sonnet-5-5", "max_tokens": 9}
GPT = {"model": "gpt-6.1-sol"}
USER = {"role": "user", "content": "Hello"}
REMINDER = {"role": "system", "content": "Hello", "clear_at": "next_user_message"}
TOOL = {"name": "a", "input_schema": {"type": "object"}}


def fits(value, shape):
    """Strict, as the APIs are: a key that the type does not name is refused."""
    origin, arguments = get_origin(shape), get_args(shape)
    if origin in (Required, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, UnionType):
        return any(fits(value, one) for one in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(shape):
        hints = get_type_hints(shape, include_extras=True)
        required = {name for name, hint in hints.items() if get_origin(hint) is Required}
        has_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_keys and all(fits(inner, hints[name]) for name, inner in value.items())
    if origin and origin is not dict and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(one, arguments[0]) for one in value)
    return isinstance(value, origin or shape)


def is_valid(api, body):
    if api == "converse":
        service = botocore.session.get_session().get_service_model("bedrock-runtime")
        validate_parameters(body | {"modelId": "m"}, service.operation_model("Converse").input_shape)
        return True
    shapes = {"anthropic": MessageCreateParamsBase, "responses": ResponseCreateParamsBase}
    return fits(body, shapes.get(api, CompletionCreateParamsBase))


def step(id_, **more):
    call = {"type": "tool_use", "id": id_, "name": "a", "input": {}, **more}
    return call, {"type": "tool_result", "tool_use_id": id_, "content": "Done"}


def turns(*steps):
    calls, results = zip(*steps, strict=True)
    return [{"role": "assistant", "content": [*calls]}, {"role": "user", "content": [*results]}]


def output(kind, value, **more):
    return {"type": f"{kind}_call_output", "call_id": kind, "output": value, **more}


def document(format_):
    return {"document": {"format": format_, "name": format_, "source": {"bytes": "AAAA"}}}


PROGRAM = {"caller": {"type": "code_execution_20250825", "tool_id": "c"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
THOUGHT = {"type": "thinking", "thinking": "Hm", "signature": "c2ln"}
PICTURED = [{"role": "user", "content": [IMAGE]}, USER]
# Each request, with the places that may take a marker.
REQUESTS = {
    "anthropic": (
        CLAUDE
        | {
            "tools": [TOOL | {"name": "b", "defer_loading": True}, TOOL],
            "messages": [
                USER,
                *turns(step("1", **PROGRAM), step("2")),
                REMINDER,
                {"role": "assistant", "content": [THOUGHT]},
            ],
        },
        ["tools[1]", "messages[0]", "messages[1].content[1]", "messages[2].content[1]"],
    ),
    "converse": (
        {"messages": [{"role": "user", "content": [{"text": "See"}, document("csv"), document("pdf")]}]},
        ["messages[0]", "messages[0].content[2]"],
    ),
    "chat": (
        GPT | {"messages": [*PICTURED, {"role": "function", "name": "a", "content": "Done"}]},
        ["messages[0]", "messages[1]"],
    ),
    "router": ({"model": "anthropic/claude-sonnet-5", "messages": PICTURED}, ["messages[1]"]),
    "responses": (
        GPT
        | {
            "instructions": "Hello",
            "input": [
                USER,
                {"role": "assistant", "content": "Hello"},
                output("function", "Done"),
                output("custom_tool", "Done"),
                output("apply_patch", "Done", status="completed"),
                {"type": "local_shell_call_output", "id": "l", "output": "Done"},
                output("shell", [{"stdout": "", "stderr": "", "outcome": {"type": "timeout"}}]),
                {"type": "mcp_list_tools", "id": "m", "server_label": "s", "tools": []},
                output("computer", {"type": "computer_screenshot", "file_id": "f"}),
            ],
        },
        ["input[0]", "input[2]", "input[3]"],
    ),
}


def draft_of(api, body, tree=None):
    return read_draft(Exchange(url=URLS[api], request=json.dumps(body).encode()), tree or PromptTree())


def test_only_listed_blocks_take_a_marker_and_each_edit_fits_the_sdks_types():

    tree = PromptTree()  # shared, since equal text can stand in both kinds of place
    for api, (body, places) in REQUESTS.items():
        assert is_valid(api, body)
        markable = [node for node in draft_of(api, body, tree).prompt.tip.path() if node.block.markable]
        assert [node.place for node in markable] == places
        for node in markable if api != "router" else ():  # OpenAI's types do not know Claude's markers
            _, edited, call, prompt = draft_of(api, body, tree)
            plan = MarkerPlan((Marker(node.depth),), explicit_only=api in ("chat", "responses"))
            apply_plan(edited, prompt, plan, rules_for(call.provider, call.model))
            sent = json.loads(encode(edited))
            assert is_valid(api, sent)
            assert draft_of(api, sent).prompt.plan.markers == plan.markers


def test_the_sdks_types_refuse_a_marker_in_the_wrong_place():
    parts = [{"type": "input_text", "text": "Done", "prompt_cache_breakpoint": {"mode": "explicit"}}]
    assert is_valid("responses", GPT | {"input": [output("function", parts)]})
    assert not is_valid("responses", GPT | {"input": [output("apply_patch", parts, status="completed")]})
    assert not is_valid("anthropic", CLAUDE | {"messages": [USER | {"content": [THOUGHT | CONTROL]}]})


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("anthropic", CLAUDE | {"messages": [USER | {"content": [{"type": "hologram", "data": LONG}]}]}),
        ("responses", GPT | {"input": [{"type": "mcp_tool_listing", "tools": [LONG]}]}),
    ],
)
def test_an_unknown_type_is_left_alone(api, body):
    assert not draft_of(api, body).prompt.tip.block.markable


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [TOOL | {"defer_loading": True} | CONTROL], "messages": [USER]},
        {"messages": [USER, REMINDER | {"content": [{"type": "text", "text": "Hi"} | CONTROL]}]},
        {"messages": [USER, *turns((step("1", **PROGRAM)[0], step("1")[1] | CONTROL))]},
    ],
)
def test_a_misplaced_marker_of_the_application_is_reported(fields):
    prompt = draft_of("anthropic", CLAUDE | fields).prompt
    [(_, fault)] = rejections(prompt, rules_for("anthropic", CLAUDE["model"]))
    assert "deferred tool" in fault


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (
            "anthropic",
            CLAUDE | {"system": [{"type": "text", "text": LONG, "cache_control": {"scope": "global"}}]},
        ),
        ("converse", {"system": [{"text": LONG}], "additionalModelRequestFields": CONTROL}),
        ("chat", {"model": "gpt-5.4", "messages": [{"role": "system", "content": LONG}, USER]}),
    ],
)
def test_foreign_markers_stay_and_openai_gets_no_key(api, body):
    editor, request = Editor(PromptTree(), Switches(optimize=True)), json.dumps({"messages": [USER]} | body)
    for number in range(5):
        edit = editor.edit(Exchange(url=URLS[api], request=request.encode(), started=1.8e9 + 900 * number))
        assert not (edit and edit.changed)


def test_openrouter_gets_no_session_id():
    body = {"model": "anthropic/claude-sonnet-5", "messages": [{"role": "system", "content": LONG}, USER]}
    exchange = Exchange(url=URLS["router"], request=json.dumps(body).encode(), started=1.8e9)
    edit = Editor(PromptTree(), Switches(optimize=True)).edit(exchange)
    assert edit.changed and json.loads(edit.body).keys() == body.keys()


def test_a_prewarm_ends_on_a_system_message_among_the_turns():
    sent = prewarm_arguments(CLAUDE | {"system": LONG, "messages": [USER, REMINDER]})
    assert sent["messages"][-1] == REMINDER and is_valid("anthropic", sent)


def test_a_subscription_is_not_prewarmed():
    chatgpt = openai.OpenAI(api_key="dummy", base_url="http://127.0.0.1:9/backend-api/codex/")
    claude = anthropic.Anthropic(auth_token="sk-ant-oat01-dummy", base_url="http://127.0.0.1:9")
    for client in (chatgpt, claude):
        with pytest.raises(InputError, match="subscription"):
            cachebill.warm(client, model="any", system=LONG)


def with_effort(model, level, **request):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return cachebill.effort(model, level, **request), len(caught)


def test_chat_completions_take_no_effort_beside_function_tools():
    request = {"messages": [USER], "tools": [{"type": "function", "function": {"name": "a"}}]}
    assert with_effort("gpt-5.5", "high", **request) == (request | {"reasoning_effort": "none"}, 1)
    assert with_effort("gpt-6.1-sol", "high", **request) == (request, 1)
    assert with_effort("gpt-5.2", "high", **request) == (request | {"reasoning_effort": "high"}, 0)
    assert with_effort("gpt-5.5", "high", messages=[USER])[0]["reasoning_effort"] == "high"


def test_opus_4_5_keeps_its_thinking_budget():
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    assert with_effort("claude-opus-4-5", "low", **thinking)[0] == thinking | {
        "output_config": {"effort": "low"}
    }


@pytest.mark.parametrize(
    ("request_", "thinks"),
    [
        ({"tool_choice": {"type": "any"}}, False),
        ({"tool_choice": {"type": "tool", "name": "a"}}, False),
        ({"api": "converse", "toolConfig": {"toolChoice": {"any": {}}}}, False),
        ({"temperature": 0}, False),
        ({"messages": [USER, {"role": "assistant", "content": "{"}]}, False),
        ({"tool_choice": {"type": "auto"}, "temperature": 1, "messages": [USER]}, True),
    ],
)
def test_thinking_is_not_switched_on_where_claude_refuses_it(request_, thinks):
    sent, warned = with_effort("claude-haiku-4-5", "low", **request_)
    assert ("enabled" in str(sent), warned) == (thinks, not thinks)
