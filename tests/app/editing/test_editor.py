import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.reference_cache import ANTHROPIC, OPENAI, Ask, body, tool, words
from support.requests import conversations, meaning
from support.scenarios import RULES, conversation

from cachebill.app.editing.editor import Editor, Switches
from cachebill.billing.price import price
from cachebill.cache.check.validity import rejections
from cachebill.catalog.cache_rules import rules_for
from cachebill.core.call import Call, Exchange
from cachebill.core.prompt import PromptTree
from cachebill.core.usage import Tokens, Usage
from cachebill.wire.exchange import read_call

NOW = 1_800_000_000
QUESTION = body(ANTHROPIC, Ask(0, (RULES,), ("Why?",)))


def editor(**switches):
    return Editor(PromptTree(b"key"), Switches(**switches))


def edit(editor, request, at=0, url=ANTHROPIC.url):
    sent = request if isinstance(request, bytes) else json.dumps(request).encode()
    return editor.edit(Exchange(url=url, request=sent, started=NOW + at))


def settle(editor, edit, tokens):
    call = Call("id", edit.as_sent.started, "anthropic", ANTHROPIC.model, Usage(tokens))
    price(call)
    editor.settle(edit, call)
    return call


@given(conversations(), st.lists(st.sampled_from([1, 400, 5000]), min_size=12, max_size=12))
def test_no_edit_is_invalid_or_changes_what_the_model_sees(traffic, pauses):
    (url, requests), optimizing, now = traffic, editor(optimize=True), 0
    for request, pause in zip(requests * 3, pauses, strict=False):
        now += pause
        edited = edit(optimizing, request, now, url)
        call = read_call(Exchange(url=url, request=edited.body), PromptTree())
        assert meaning(json.loads(edited.body)) == meaning(request)
        if not edited.changed:
            continue
        assert rejections(call.prompt, rules_for(call.provider, call.model)) == []
        assert call.prompt.plan == edited.decision.plan
        assert len(call.prompt.plan.markers) <= 4


@given(conversations(), st.lists(st.sampled_from([1, 400, 5000]), min_size=12, max_size=12), st.booleans())
def test_the_meter_is_handed_the_prompt_that_parsing_the_sent_body_gives(traffic, pauses, stable_tools):
    (url, requests), optimizing, now = traffic, editor(optimize=True, stable_tools=stable_tools), 0
    for request, pause in zip(requests * 3, pauses, strict=False):
        now += pause
        edited = edit(optimizing, request, now, url)
        handed, parsed, rekeyed = (
            read_call(Exchange(url=url, request=edited.body, parsed=known), PromptTree(key)).prompt
            for known, key in ((edited.parsed, b"key"), (None, b"key"), (edited.parsed, b"another key"))
        )
        assert handed is edited.parsed.prompt
        assert (handed.tip.id, handed.plan, handed.settings) == (parsed.tip.id, parsed.plan, parsed.settings)
        assert rekeyed.tip.id != handed.tip.id


def test_without_history_only_a_large_system_prompt_gets_a_short_marker():
    sent = json.loads(edit(editor(optimize=True), QUESTION | {"system": RULES}).body)
    assert sent["system"] == [{"type": "text", "text": RULES, "cache_control": {"type": "ephemeral"}}]
    assert sent["messages"] == QUESTION["messages"]
    assert not edit(editor(optimize=True), QUESTION | {"system": "Be brief."}).changed


def test_a_known_model_at_an_unknown_host_follows_its_vendors_rules():
    assert (
        b"cache_control" in edit(editor(optimize=True), QUESTION, url="http://127.0.0.1:9/v1/messages").body
    )


def test_openai_gets_explicit_mode_once_its_write_fees_are_seen_to_be_wasted():
    optimizing, modes = editor(optimize=True), []
    for number in range(40):
        request = {"model": OPENAI.model, "input": words(3000, number)}
        edited = edit(optimizing, request, 200 * number, OPENAI.url)
        settle(optimizing, edited, Tokens(3000) if edited.changed else Tokens(0, 0, 3000))
        modes.append(json.loads(edited.body).get("prompt_cache_options", {}).get("mode"))
        assert json.loads(edited.body)["input"] == request["input"]
    assert modes[0] is None and modes[20:].count("explicit") >= 15


def test_signed_thinking_keeps_its_bytes():
    thinking = b'{"type" : "thinking","thinking":"caf\\u00e9\\/","signature":"c2ln"}'
    answer = b'{"role":"assistant","content":[%s,{"text":"Hi"}]}'
    messages = [*QUESTION["messages"], "ANSWER", {"role": "user", "content": "And?"}]
    request = json.dumps(QUESTION | {"messages": messages}).encode().replace(b'"ANSWER"', answer % thinking)
    edited = edit(editor(optimize=True), request)
    assert edited.changed
    assert thinking in edited.body


def test_a_rejected_edit_backs_off_for_a_while():
    optimizing = editor(optimize=True)
    optimizing.rejected(edit(optimizing, QUESTION))
    assert not edit(optimizing, QUESTION, at=60).changed
    assert edit(optimizing, QUESTION, at=700).changed


def test_what_was_learned_survives_a_restart_and_holds_no_text():
    before = editor(optimize=True)
    for n in range(5):
        edit(before, QUESTION, at=1000 * n)
    after = editor(optimize=True)
    after.load(before.dump())
    assert b'"ttl":"1h"' in edit(after, QUESTION, at=5000).body
    assert RULES[:30].encode() not in before.dump()


def test_a_parallel_call_counts_on_the_entry_that_the_first_writes():
    optimizing = editor(optimize=True)
    first, second = edit(optimizing, QUESTION), edit(optimizing, QUESTION, at=0.1)
    assert second.decision.reads in first.decision.writes


def test_the_saving_is_against_the_request_as_it_was_written():
    optimizing = editor(optimize=True)
    first = settle(optimizing, edit(optimizing, QUESTION), Tokens(5, 0, 6000))
    second = settle(optimizing, edit(optimizing, QUESTION, at=10), Tokens(5, 6000))
    per_million = 10**9
    assert (first.autopilot_saving, second.autopilot_saving) == (-3000 * per_million, 10800 * per_million)


def test_stable_tools_are_the_same_bytes_in_any_order_and_keep_their_marker():
    tools = [tool("b"), tool("a")]
    respelt = [dict(reversed(one.items())) for one in reversed(tools)]
    bodies = [body(ANTHROPIC, Ask(0, (RULES,), ("Why?",), tuple(t), {1: 300})) for t in (tools, respelt)]
    one, other = (edit(editor(stable_tools=True), request).body for request in bodies)
    assert one == other
    assert ["cache_control" in sent for sent in json.loads(one)["tools"]] == [False, True]


def test_tools_are_not_reordered_under_thinking_that_was_signed_without_us():
    opening = body(ANTHROPIC, Ask(0, (RULES,), ("Why?",), (tool("b"), tool("a")))) | {
        "model": "claude-opus-5-5"
    }
    thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm", "signature": "c2ln"}]}
    later = opening | {"messages": [*opening["messages"], thought, {"role": "user", "content": "And?"}]}
    assert not edit(editor(stable_tools=True), later).changed
    from_the_start = editor(stable_tools=True)
    assert edit(from_the_start, opening).changed
    assert edit(from_the_start, later, at=5).changed


def test_a_ping_renews_the_entry_without_asking_for_an_answer():
    warmed = editor(keep_warm=True)
    request = body(ANTHROPIC, conversation(ANTHROPIC, 1, size=15, marks={0: 300})[0]) | {"stream": True}
    settle(warmed, edit(warmed, request), Tokens(20, 0, 6000))
    assert warmed.due_pings(NOW + 100) == []
    (ping,) = warmed.due_pings(NOW + 275)
    sent = json.loads(ping.body)
    assert (sent["max_tokens"], "stream" in sent, len(sent["messages"])) == (0, False, 1)
    assert sent["system"][0]["cache_control"] == {"type": "ephemeral"}


def test_no_ping_is_sent_too_late_or_over_the_cap():
    request = body(ANTHROPIC, Ask(0, (RULES,), ("Why?",), marks={0: 300}))
    late, capped = editor(keep_warm=True), editor(keep_warm=True, daily_cap=1)
    for warmed in (late, capped):
        settle(warmed, edit(warmed, request), Tokens(20, 0, 6000))
    assert late.due_pings(NOW + 400) == capped.due_pings(NOW + 275) == []


SCOPED = {"type": "text", "text": RULES, "cache_control": {"type": "ephemeral", "scope": "global"}}
CALL = {"type": "tool_use", "id": "t", "name": "a", "input": {}, "cache_control": {"type": "ephemeral"}}
ASKED = {"role": "user", "content": RULES}


@pytest.mark.parametrize(
    "fields",
    [
        {"system": [SCOPED]},
        {
            "messages": [
                ASKED,
                {"role": "assistant", "content": [CALL]},
                {"role": "user", "content": "Result"},
            ]
        },
        {
            "cache_control": {"type": "ephemeral"},
            "messages": [ASKED, {"role": "system", "content": "Be brief", "clear_at": "next_user_message"}],
        },
    ],
)
def test_no_ping_is_sent_that_would_miss_or_be_refused(fields):
    warmed = editor(keep_warm=True)
    settle(warmed, edit(warmed, QUESTION | fields), Tokens(20, 0, 6000))
    assert warmed.due_pings(NOW + 275) == []


def test_stable_tools_drop_no_field_of_a_marker():
    request = QUESTION | {"system": [SCOPED], "tools": [tool("b"), tool("a")]}
    assert not edit(editor(stable_tools=True), request).changed
