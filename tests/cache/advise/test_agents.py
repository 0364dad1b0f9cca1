"""Findings on coding agents' logs: the trigger that the log shows, and advice that the user can follow."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

import cachebill
from cachebill.catalog.clients import client_named

START = datetime(2026, 12, 1, tzinfo=UTC)
REQUEST_WORDS = re.compile(
    r"cache_control|cachePoint|cache.key|tool.choice|allowed_tools|defer_loading|prompt_cache|\bttl\b|marker"
    r"|breakpoint|keep.warm|--\w|[{}]",
    re.IGNORECASE,
)


def findings_of(home, lines, common):
    stamped = [
        common | {"timestamp": (START + timedelta(seconds=2 * at + line.pop("late", 0))).isoformat()} | line
        for at, line in enumerate(lines)
    ]
    (home / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in stamped))
    findings = cachebill.audit(home / "log.jsonl").findings
    assert not [one for one in findings if REQUEST_WORDS.search(one.fix + one.detail)]
    return findings


def user(content, **more):
    return {"type": "user", "uuid": "u", "message": {"role": "user", "content": content}} | more


def answer(number, read, written, **more):
    usage = {"input_tokens": 3, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    message = {
        "id": f"msg_{number:024}1",
        "model": "claude-sonnet-5-5",
        "usage": usage,
        "stop_reason": "end_turn",
    }
    return {"type": "assistant", "uuid": "a", "message": message} | more


def transcript(home, between, read=12_000, before=(), **more):
    lines = [user("Go."), *before, answer(1, 0, 80_000, requestRef="1"), *between]
    lines.append(answer(2, read, 81_000 - read, requestRef="2", **more))
    return findings_of(home, lines, {"sessionId": "s", "version": "2.1.100"})


def attached(**attachment):
    return {"type": "attachment", "attachment": attachment}


SEARCH = user([{"type": "tool_result", "tool_use_id": "t", "content": [{"type": "tool_reference"}]}])
SKILL = user([{"type": "text", "text": "How to deploy."}], isMeta=True)
RESUME = attached(type="hook_success", hookEvent="SessionStart")


@pytest.mark.parametrize(
    ("between", "cause", "trigger", "words"),
    [
        ([SEARCH], "tools_changed", "tool_search", "Claude Code's own doing"),
        (
            [attached(type="deferred_tools_delta", addedNames=["mcp__a__b"])],
            "tools_changed",
            "mcp",
            "Connect MCP",
        ),
        ([RESUME, SKILL], "system_changed", "resume", "run /compact before you quit"),
        ([SKILL], "history_edited", "skill", "load skills at the start"),
        ([user([{"type": "image", "source": {}}])], "setting_changed", "image", "first image early"),
        ([user("<task-notification>done")], "history_edited", "notification", "own doing"),
        ([user('What is "type":"tool_reference"?')], "unknown", None, "cachebill proxy"),
    ],
)
def test_a_miss_gets_the_trigger_that_the_transcript_shows(home, between, cause, trigger, words):
    (finding,) = transcript(home, between)
    assert (finding.cause, finding.trigger, finding.client, finding.saving) == (
        cause,
        trigger,
        "claude-code",
        None,
    )
    assert words in finding.fix


def test_an_update_is_named(home):
    (finding,) = transcript(home, [RESUME, user("Go on.")], version="2.1.101")
    assert (finding.cause, finding.trigger) == ("system_changed", "update")


def test_a_trigger_is_not_blamed_where_the_counts_do_not_fit_it(home):
    assert transcript(home, [SEARCH], read=80_000) == []
    assert [one.cause for one in transcript(home, [SKILL], read=0)] == ["unknown"]


def test_a_break_outranks_a_resume_and_gets_a_setting_where_that_pays(home):
    lines = [user("Go."), answer(1, 0, 80_000)]
    for turn in range(1, 6):
        lines += [
            RESUME.copy(),
            user("Go on.", late=600 * turn),
            answer(turn + 1, 0, 80_000, late=600 * turn),
        ]
    (finding,) = findings_of(home, lines, {"sessionId": "s"})
    assert (finding.cause, finding.settings) == ("expired", {"promptCacheTtl": "1h"})
    assert "break" in finding.detail and finding.saving > 0


def request(number, system="Be brief.", tools=("Read",), thinking="adaptive", **messages):
    shape = {
        "system": [{"text": system}],
        "tools": [{"name": name, "description": "x" * 4000} for name in tools],
    }
    named = {"shapeHash": f"{system}{tools}"}
    sent = {"type": "api-request", "id": str(number), "params": {"thinking": thinking, "max_tokens": number}}
    return [{"type": "api-request-shape", "shape": shape} | named, sent | named | messages]


GROWN = {"base": "1", "keep": 2, "tail": ["c", "d"]}


@pytest.mark.parametrize(
    ("second", "cause", "trigger"),
    [
        (request(2, tools=("Read", "Grep"), **GROWN), "tools_changed", "skill"),
        (request(2, system="Be long.", **GROWN), "system_changed", "skill"),
        (request(2, thinking="disabled", **GROWN), "setting_changed", "skill"),
        (request(2, tail=["a", "x", "c"]), "history_edited", "resume"),
        (request(2, tail=["a", "b", "c"]), "provider_miss", None),
        (request(2, **GROWN), "provider_miss", None),
    ],
)
def test_recorded_requests_outrank_what_a_trigger_suggests(home, second, cause, trigger):
    (finding,) = transcript(home, [SKILL, *second], before=request(1, tail=["a", "b"]))
    assert (finding.cause, finding.trigger) == (cause, trigger)


def test_recorded_tool_definitions_are_in_the_profile(home, cli):
    transcript(home, [], before=request(1, tools=("Read", "Grep"), tail=["a"]))
    rows = json.loads(cli("profile", "log.jsonl", "--by", "part,name", "--json").stdout)["rows"]
    assert {row["name"] for row in rows if row["part"] == "tool_definition"} == {"Read", "Grep"}


def test_a_listing_counts_with_the_tool_that_brings_it(home, cli):
    listing = attached(type="skill_listing", content="x" * 4000)
    transcript(home, [], before=[listing, *request(1, tools=("Read", "Skill"), tail=["a"])])
    rows = json.loads(cli("profile", "log.jsonl", "--by", "name", "--json").stdout)["rows"]
    tokens = {row["name"]: row["tokens_added"] for row in rows}
    assert tokens["Skill"] == pytest.approx(2 * tokens["Read"], rel=0.02)


def item(**payload):
    return {"type": "response_item", "payload": payload}


def step(sent, read):
    counts = {"last_token_usage": {"input_tokens": sent, "cached_input_tokens": read, "output_tokens": 90}}
    event = {"type": "event_msg", "payload": {"type": "token_count", "info": counts}}
    return [item(type="function_call", name="shell", arguments="{}"), event]


RESULT, MESSAGE = (
    item(type="function_call_output", output="ok"),
    item(type="message", role="user", content=[]),
)


@pytest.mark.parametrize(
    ("between", "sent", "read", "cause"),
    [
        ([RESULT], 81_000, 2048, "provider_miss"),
        ([RESULT], 79_000, 2048, "unknown"),
        ([RESULT, item(type="message", role="developer", content=[])], 81_000, 2048, "unknown"),
        ([], 81_000, 2048, "unknown"),
        ([MESSAGE], 78_000, 20_480, "history_edited"),
        ([MESSAGE], 78_000, 2048, "unknown"),
        ([MESSAGE], 81_000, 20_480, "unknown"),
    ],
)
def test_a_rollout_shows_whether_the_conversation_only_grew(home, between, sent, read, cause):
    lines = [{"type": "turn_context", "payload": {"model": "gpt-5.5"}}, MESSAGE, *step(20_500, 0), RESULT]
    lines += [*step(80_000, 20_480), *between, *step(sent, read)]
    assert [(one.cause, one.client) for one in findings_of(home, lines, {})] == [(cause, "codex")]


@pytest.mark.parametrize(
    ("place", "client", "most_unknown"),
    [
        ("logs/claude-code", "claude-code", 0.115),
        ("logs/claude-trace", "claude-code", 0),
        ("logs/codex", "codex", 0.12),
        ("logs/gemini-cli", "gemini-cli", 0.15),
        ("logs/mini-swe-agent", "mini-swe-agent", 1),
        ("logs/pi", "pi", 1),
        ("agents/claude-stream-json", "claude-code", 1),
        ("agents/openclaw", "openclaw", 1),
        ("agents/opencode-export", "opencode", 0.07),
        ("agents/opencode-sqlite", "opencode", 0.07),
        ("agents/pi", "pi", 0.65),
        ("agents/cline", None, 1),
        ("agents/copilot-cli", None, 1),
        ("agents/captures/claude-code-*", "claude-code", 0),
        ("agents/captures/codex-*", "codex", 0),
        ("agents/captures/opencode-*", None, 0),
    ],
)
def test_recorded_agents_get_advice_in_their_own_terms(corpus, place, client, most_unknown):
    """`client` is None where there is nothing to advise."""
    audit = cachebill.audit(*corpus.glob(place))
    assert {one.client for one in (*audit.findings, *audit.recommendations)} == ({client} - {None})
    texts = [f"{one.fix} {one.detail} {one.at}" for one in audit.findings]
    assert not [*filter(REQUEST_WORDS.search, texts + [one.change for one in audit.recommendations])]
    assert all(one.remedy.startswith("Run the agent through") for one in audit.undiagnosed)
    own = {row.key.partition(".")[0] for row in client_named(client).settings.values()}
    assert {key for one in (*audit.findings, *audit.recommendations) for key in one.settings or ()} <= own
    unknown = sum(one.lost or 0 for one in audit.findings if one.cause == "unknown")
    assert audit.total.calls and unknown <= most_unknown * audit.total.lost


def test_late_mcp_tools_in_a_capture_get_the_setting_for_tool_search(corpus):
    findings = cachebill.audit(*corpus.glob("agents/captures/claude-code-*-compaction*")).findings
    assert {"env": {"ENABLE_TOOL_SEARCH": "true"}} in [one.settings for one in findings]


def test_an_agent_that_poses_as_claude_code_gets_its_own_setting(home):
    texts = (
        "You are Claude Code.",
        "You are an expert coding assistant operating inside pi, " + "x" * 90_000,
    )
    system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 24_000, "output_tokens": 9}
    body = {"model": "claude-sonnet-5-5", "system": system, "messages": [{"role": "user", "content": "Go."}]}
    line = {"url": "https://api.anthropic.com/v1/messages", "request": body, "response": {"usage": usage}}
    lines = [line | {"time": (START + timedelta(minutes=10 * turn)).isoformat()} for turn in range(6)]
    (finding,) = findings_of(home, lines, {})
    assert (finding.client, finding.fix) == ("pi", "Set PI_CACHE_RETENTION=long in pi's environment.")
    assert finding.saving > 0


def test_a_call_that_is_recorded_twice_keeps_its_results_and_can_turn_out_to_be_a_summary(home):
    def recorded(name, sent, read):
        call, event = step(sent, read)
        usage = event["payload"]["info"]["last_token_usage"]
        return [
            call,
            {"type": "token_usage_record", "payload": {"response_id": name, "usage": usage}},
            RESULT,
            event,
        ]

    lines = [{"type": "turn_context", "payload": {"model": "gpt-5.5"}}, MESSAGE, *recorded("a", 80_000, 0)]
    lines += [*recorded("b", 81_000, 2048), *recorded("c", 82_000, 0)]
    lines.append({"type": "compacted", "payload": {"message": "So far.", "compaction_response_id": "c"}})
    assert [(one.cause, one.calls) for one in findings_of(home, lines, {})] == [
        ("compacted", 1),
        ("provider_miss", 1),
    ]
    assert cachebill.audit(home / "log.jsonl").total.calls == 3


def test_a_summary_call_is_not_taken_for_more_work(home, cli):
    def recorded(name, sent, minute):
        usage = {"input_tokens": sent, "output_tokens": 90}
        record = {"type": "token_usage_record", "payload": {"response_id": name, "usage": usage}}
        return [line | {"late": 60 * minute} for line in (RESULT, record)]

    compacted = {"replacement_history": ["x" * 9000], "compaction_response_id": "d"}
    lines = [{"type": "turn_context", "payload": {"model": "gpt-5.5"}}, *recorded("a", 80_000, 0)]
    lines += [*recorded("b", 80_010, 1), *recorded("c", 80_020, 10), *recorded("d", 80_030, 11)]
    findings_of(home, [*lines, {"type": "compacted", "payload": compacted}, *recorded("e", 12_000, 12)], {})
    result = json.loads(cli("compare", "log.jsonl", "--at", "2026-12-01T00:05", "--json").stdout)
    assert (result["before"]["calls"], result["after"]["calls"], float(result["volume_usd"])) == (2, 3, 0)


def test_a_replay_does_not_pass_keep_warm_off_as_advice(cli, corpus):
    assert "keep-warm is no advice" in " ".join(cli("replay", corpus / "agents/openclaw").stdout.split())
    assert "no advice" not in " ".join(cli("replay", "--example").stdout.split())
