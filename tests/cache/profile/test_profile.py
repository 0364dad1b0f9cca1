"""The profile of generated tool loops, against a calculation that knows each block's true size."""

import json
import tempfile
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.logs import answer, assistant_line, exchange, user_line, write
from support.reference_cache import ANTHROPIC, GEMINI, OPENAI, OPENAI_OLD
from support.tool_loops import UNUSED, Agent

import cachebill
from cachebill.core.money import to_usd

AGENT = Agent(steps=(50, 20, 6))
POLICIES = [{}, {"compact_at": 40_000}, {"clear_at": 40_000}]


def costs(profile):
    return {tuple(row.keys.values()): row.cost_usd for row in profile.rows}


def assert_agrees(found, true):
    """Parts above a tenth of the bill are within 5%, and the others within 1% of the bill."""
    bill = sum(true.values())
    assert sum(found.values()) == bill
    for key in true | found:
        error = abs(found.get(key, 0) - true.get(key, 0))
        assert error < (true[key] / 20 if true.get(key, 0) > bill / 10 else bill / 100), key


@pytest.mark.parametrize("policy", POLICIES, ids=str)
@pytest.mark.parametrize("host", [ANTHROPIC, OPENAI, OPENAI_OLD, GEMINI], ids=lambda host: host.model)
def test_the_parts_of_request_bodies(home, host, policy):
    agent = AGENT.but(host=host, seed=host.model, **policy)
    assert_agrees(costs(cachebill.profile(agent.write_bodies(home / "log.jsonl"))), agent.parts)


@pytest.mark.parametrize("seconds", [300, 3600])
def test_the_parts_of_a_transcript(home, seconds):
    agent, true = AGENT.but(seconds=seconds, seed=seconds, pauses=0), Counter()
    for (part, name), cost in agent.parts.items():
        true[("opening", None) if part in ("instructions", "tool_definition", "user") else (part, name)] += (
            cost
        )
    assert_agrees(costs(cachebill.profile(agent.write_transcripts(home / "logs"))), true)


@pytest.mark.parametrize("written", [Agent.write_bodies, Agent.write_transcripts])
def test_the_ledger_gives_the_profile_of_the_files_and_keeps_no_text(home, cli, written):
    log = written(AGENT.but(compact_at=40_000), home / "log")
    cli("import", log)
    from_files, from_ledger = (json.loads(cli("profile", *paths, "--json").stdout) for paths in ([log], []))
    for key in ("rows", "unused_tools", "repeats", "context_sizes"):
        assert from_ledger[key] == from_files[key]
    stored = b"".join(file.read_bytes() for file in home.rglob("ledger*") if file.is_file())
    assert stored
    assert not [text for text in (b"self.x", b"warehouse") if text in stored]


@pytest.mark.parametrize("written", [Agent.write_bodies, Agent.write_transcripts])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_selection_is_charged_for_what_earlier_calls_added(home, cli, written, is_stored):
    paths, middle = [written(AGENT.but(pauses=0), home / "log")], "2026-10-20T08:10"
    if is_stored:
        cli("import", paths.pop())
    whole, early, late = (
        costs(cachebill.profile(*paths, **ends)) for ends in ({}, {"until": middle}, {"since": middle})
    )
    for key, cost in whole.items():
        assert abs(early.get(key, 0) + late.get(key, 0) - cost) < sum(whole.values()) / 50, key


def transcript(*steps):
    """Each step is what the tool returned, and the tokens of the prompt after it."""
    lines, before = [user_line("Fix it")], 0
    for n, (result, prompt) in enumerate([(None, 10_000), *steps]):
        if result:
            lines.append(
                user_line([{"type": "tool_result", "tool_use_id": f"t{n}", "content": result}], 10 * n)
            )
        use = {"type": "tool_use", "id": f"t{n + 1}", "name": "Read", "input": {}}
        message = answer(f"m{n}", fresh=0, read=before, write=prompt - before, output=1)
        lines.append(assistant_line(message | {"content": [use]}, 10 * n + 5))
        before = prompt
    return lines


def test_an_early_result_costs_more_than_a_late_one_and_a_repeat_is_shown(home):
    file = "a line of the file\n" * 1000
    steps = [(file, 15_000), *[("ok", 15_000 + 10 * n) for n in range(1, 41)], (file, 20_400)]
    profile = cachebill.profile(write(home / "s1.jsonl", *transcript(*steps)))
    early, late = profile.items[:2]
    assert (early.name, early.conversation, early.step, early.calls) == ("Read", "s1", 2, 42)
    assert (late.step, late.calls) == (43, 1)
    assert to_usd(early.cost) == early.tokens * (Decimal("3.75") + 41 * Decimal("0.3")) / 10**6
    assert [(row.keys["name"], row.cost) for row in profile.repeats] == [("Read", late.cost)]


def test_unused_tools_servers_and_context_sizes(home):
    log = AGENT.write_bodies(home / "log.jsonl")
    profile = cachebill.profile(log, by="server")
    assert {row.keys["name"] for row in profile.unused_tools} == set(UNUSED)
    paid = sum(AGENT.parts["tool_definition", name] for name in UNUSED)
    assert costs(profile)["crm",] == pytest.approx(paid, rel=Decimal("0.02"))
    long = [counts for _, _, counts in AGENT.served if sum(counts) > 50_000]
    assert sum(band.calls for band in profile.context_sizes if band.above >= 50_000) == len(long) > 0
    assert sum(band.cost for band in profile.context_sizes) == profile.total.cost


def test_a_call_without_its_request_is_unknown_and_one_without_a_price_is_not_zero(home):
    log = write(home / "log.jsonl", exchange("a"), exchange("b", 5, answer("m2", "no-such-model")))
    assert costs(cachebill.profile(log, by="model,part")) == {
        ("claude-sonnet-4-5-20250929", "unknown"): Decimal("0.003"),
        ("claude-sonnet-4-5-20250929", "output"): Decimal("0.0015"),
        ("no-such-model", "unknown"): None,
        ("no-such-model", "output"): None,
    }


_COUNT = st.sampled_from([0, 1, 900, 30_000, 250_000]) | st.integers(0, 60_000)
_BLOCKS = st.lists(st.tuples(st.sampled_from(["text", "thinking", "tool", "summary"]), _COUNT), max_size=3)
_STEPS = st.lists(st.tuples(_BLOCKS, st.tuples(_COUNT, _COUNT, _COUNT, _COUNT), st.booleans()), max_size=8)


def _odd_log(steps, as_bodies):
    history = []
    for n, (blocks, counts, forgets) in enumerate(steps):
        made, got = [], [{"type": "text", "text": "go"}]
        for at, (kind, size) in enumerate(blocks):
            text, name = "x" * (size // 10), f"t{n}-{at}"
            if kind == "tool":
                made.append({"type": "tool_use", "id": name, "name": "Read", "input": {}})
                got.append({"type": "tool_result", "tool_use_id": name, "content": text})
            elif kind == "summary":
                got.append(
                    {
                        "type": "text",
                        "text": f"This session is being continued from a previous conversation{text}",
                    }
                )
            else:
                made.append({"type": kind, kind: text})
        message = answer(f"m{n}", **dict(zip(("fresh", "read", "write", "output"), counts, strict=True)))
        history = [*history[2 * forgets :], {"role": "user", "content": got}]
        if as_bodies:
            yield exchange(str(n), 30 * n, message, request={"model": message["model"], "messages": history})
        else:
            yield user_line(got, 30 * n)
            yield assistant_line(message | {"content": made}, 30 * n + 5)
        history = [*history, {"role": "assistant", "content": made}]


@settings(max_examples=150)
@given(_STEPS.filter(bool), st.booleans())
@example([([], (0, 0, 1, 0), False)] * 3 + [([], (0, 0, 1, 0), True)], True)
def test_rows_add_up_exactly_whatever_the_counts(steps, as_bodies):
    with tempfile.TemporaryDirectory() as folder:
        profile = cachebill.profile(write(Path(folder, "log.jsonl"), *_odd_log(steps, as_bodies)))
    assert sum(row.cost for row in profile.rows) == profile.total.cost
    assert all(row.cost >= 0 and row.keys["part"] != "fees" for row in profile.rows)
    tokens = profile.total.tokens
    assert sum(row.tokens_billed for row in profile.rows) == tokens.prompt + tokens.output


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini-cli"])
def test_little_of_real_logs_is_unknown(unpacked, agent):
    profile = cachebill.profile(unpacked(agent), by="part")
    assert sum(row.cost or 0 for row in profile.rows) == profile.total.cost
    assert costs(profile).get(("unknown",), 0) < profile.total.cost_usd / 20


def test_a_conversation_goes_on_when_its_latest_results_are_cleared(home):
    lines = list(Agent(steps=(12,), pauses=0).exchanges())
    for line in lines[6:]:
        for message in line["request"]["messages"][2:11:2]:
            message["content"][0]["content"] = "[cleared]"
    result = cachebill.profile(write(home / "log.jsonl", *lines), by="subagent")
    assert len({item.conversation for item in result.items}) == 1
    assert [row.keys for row in result.rows] == [{"subagent": None}]  # requests do not tell


def test_a_prompt_that_is_sent_again_with_a_lower_count(home):
    lines = list(Agent(steps=(3,), pauses=0).exchanges())
    again = json.loads(json.dumps(lines[-1])) | {"id": "again", "time": "2027-01-01T00:00:00Z"}
    again["response"] |= {"id": "msg_again"}
    again["response"]["usage"]["cache_read_input_tokens"] -= 5
    for line in (lines[-1], again):
        line["request"]["messages"].append({"role": "assistant", "content": "It is"})
    result = cachebill.profile(write(home / "log.jsonl", *lines, again))
    assert sum(row.cost for row in result.rows) == result.total.cost
