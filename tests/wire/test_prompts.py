import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.requests import URLS, conversations

from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.core.prompt import Level, Lifetime, Marker, PromptTree
from cachebill.wire.blocks import MAX_BLOCKS
from cachebill.wire.prompts import split_prompt


def split(body, url=URLS["anthropic"], **spelling):
    request = json.dumps(body, **spelling).encode()
    return split_prompt(Exchange(url=url, request=request), PromptTree(b"key"))


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


@given(conversations())
def test_whitespace_and_escaping_do_not_change_a_prompt(traffic):
    url, (*_, request) = traffic
    assert split(request, url).tip.id == split(request, url, indent=2, ensure_ascii=False).tip.id


@given(conversations())
def test_a_later_turn_extends_the_earlier_prompt(traffic):
    url, requests = traffic
    assert split(requests[0], url).tip.id in [node.id for node in split(requests[-1], url).tip.path()]


_json = st.recursive(
    st.none() | st.integers(0, 3) | st.sampled_from(["text", "tool_result", "user", "1h"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "content", "type", "text", "cache_control", "ttl"]), inner)
    ),
)


@given(st.sampled_from(sorted(URLS.values())), _json, _json)
def test_any_json_in_a_prompts_place_is_split_or_passed_over(url, messages, system):
    prompt = split({"messages": messages, "system": system, "cache_control": system}, url)
    assert prompt is None or all(marker.depth <= prompt.tip.depth for marker in prompt.plan.markers)


def test_a_string_equals_a_marked_block_of_the_same_text():
    block = {"text": "Hello", "type": "text", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    marked = split(user([block]))
    assert marked.tip.id == split(user("Hello")).tip.id
    assert marked.plan.markers == (Marker(0, Lifetime.LONG),)


def test_key_order_counts_inside_a_tool_call_only():
    def call(arguments, flip=False):
        block = {"type": "tool_use", "id": "t", "name": "f", "input": arguments}
        return split(user([dict(reversed(block.items())) if flip else block])).tip.id

    assert call({"a": 1, "b": 2}) == call({"a": 1, "b": 2}, flip=True) != call({"b": 2, "a": 1})


def test_leading_system_messages_are_the_system_prompt():
    roles = ("system", "developer", "user", "system")
    prompt = split({"messages": [{"role": role, "content": role} for role in roles]}, URLS["chat"])
    assert [node.block.level for node in prompt.tip.path()] == [Level.SYSTEM] * 2 + [Level.MESSAGES] * 2


def test_an_image_does_not_count_by_its_bytes():
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 1_000_000}}
    assert split(user([image])).tip.end < 10_000


def test_a_block_that_the_host_removes_is_left_out_only_there():
    def tip(nonce, url):
        header = {"type": "text", "text": f"x-anthropic-billing-header: cch={nonce};"}
        return split({"system": [header, {"type": "text", "text": "Rules"}], **user("Hi")}, url).tip.id

    assert tip(1, URLS["anthropic"]) == tip(2, URLS["anthropic"])
    assert tip(1, "https://llm.example/v1/messages") != tip(2, "https://llm.example/v1/messages")


def test_a_prefix_held_by_the_server_is_noted():
    assert split({"input": "And?", "previous_response_id": "resp_1"}, URLS["responses"]).held_by_server


def test_settings_hold_no_text():
    prompt = split({**user("Hi"), "prompt_cache_key": "customer-secret"}, URLS["chat"])
    assert "secret" not in prompt.settings["cache_key"]


def test_too_many_blocks_are_refused():
    with pytest.raises(InputError, match="blocks"):
        split({"messages": [{}] * (MAX_BLOCKS + 1)})


def test_a_host_removes_that_block_however_the_log_spells_its_name():
    header = {"type": "text", "text": "x-anthropic-billing-header: cch=1;"}
    request = json.dumps({"system": [header], **user("Hi")}).encode()
    prompt = split_prompt(Exchange(provider="Anthropic", request=request), PromptTree(b"key"))
    assert len(prompt.tip.path()) == 1
