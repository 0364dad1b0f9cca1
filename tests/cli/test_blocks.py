"""Blocks, rate limits, branches and subscriptions."""

import json
import time
from collections import Counter
from datetime import datetime
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.logs import answer, assistant_line, at, exchange, write

from cachebill.billing.blocks import blocks_of
from cachebill.core.agents import RateLimit
from cachebill.core.call import Call
from cachebill.sources.read import read_calls

START = datetime.fromisoformat(at(0)).timestamp()
HOUR = 3600


def claude(home, *seconds, more=(), **fields):
    """Each call costs 3 USD."""
    message = {"model": "claude-sonnet-4-5", "fresh": 0, "output": 200_000}
    lines = [assistant_line(answer(f"msg_{n + 1}", **message), n, **fields) for n in seconds]
    return write(home / ".claude/projects/shop/s1.jsonl", *lines, *more)


def codex(home, *limits):
    header = {"type": "session_meta", "timestamp": at(0), "payload": {"id": "t", "git": {"branch": "fix"}}}
    events = [
        {"type": "token_count", "info": {"last_token_usage": {"input_tokens": 9}}, "rate_limits": each}
        for each in limits
    ]
    lines = [
        {"type": "event_msg", "timestamp": at(600 + n), "payload": each} for n, each in enumerate(events)
    ]
    return write(home / ".codex/sessions/rollout.jsonl", header, *lines)


def blocks(cli, *arguments):
    return json.loads(cli("blocks", *arguments, "--json").stdout)["blocks"]


def test_blocks_their_burn_rate_and_the_projection(cli, home, monkeypatch):
    claude(home, 600, 4 * HOUR, 5 * HOUR + 600, 5 * HOUR + 2400)
    monkeypatch.setattr(time, "time", lambda: START + 6 * HOUR)
    first, second = blocks(cli)
    assert [datetime.fromisoformat(each["start"]).timestamp() - START for each in (first, second)] == [
        0,
        5 * HOUR,
    ]
    assert (first["is_active"], first["projected_usd"]) == (False, None)
    assert (second["cost_usd"], second["usd_per_hour"], second["projected_usd"]) == ("6", "12", "54")
    assert blocks(cli, "--active") == blocks(cli, "--since", at(5 * HOUR + 900)) == [second]
    assert "ends in 4 h 0 min, at 54.00 USD" in cli("blocks").stdout
    assert len(cli("blocks", "--csv").stdout.splitlines()) == 3


def test_codexs_limits_set_the_block_in_files_ledger_and_export(cli, home):
    def limits(used):
        return {"primary": {"used_percent": used, "window_minutes": 300, "resets_at": START + 4000}}

    path = codex(home, limits(7), limits(9), {"primary": "odd"}, None)
    cli("export", "--format", "jsonl", "-o", "export.jsonl")
    [block] = blocks(cli)
    assert [block] == blocks(cli, path) == blocks(cli, "export.jsonl")
    assert (block["calls"], datetime.fromisoformat(block["end"]).timestamp()) == (4, START + 4000)
    assert [(each["window_minutes"], each["used_percent"]) for each in block["rate_limits"]] == [(300, 9)]


def test_a_refusal_in_a_transcript_is_a_full_limit(cli, home):
    quota = {"status": "rejected", "rateLimitType": "seven_day_opus", "resetsAt": START + 9 * HOUR}
    claude(home, 0)
    assert blocks(cli)[0]["rate_limits"] == []
    claude(home, 0, more=[assistant_line(answer(model="<synthetic>"), 9, quotaLimits=quota)])
    assert "opus 7d 100%" in cli("blocks").stdout


def test_recorded_runs_have_limits_but_few_times(cli, corpus):
    assert "In no block: 265 of the calls" in cli("blocks", corpus / "agents/claude-stream-json").stdout
    calls = read_calls([corpus / "agents/claude-stream-json"]).calls
    windows = Counter((limit.minutes, limit.name) for call in calls for limit in call.limits or ())
    assert windows == {(300, ""): 12, (7 * 1440, ""): 6, (0, "overage"): 1}


@given(
    st.lists(
        st.tuples(st.integers(0, 30 * HOUR), st.sampled_from("ab"), st.none() | st.integers(-9, 6 * HOUR))
    )
)
def test_each_call_is_in_one_block_that_has_not_ended(drawn):
    calls = [
        Call(
            str(n),
            START + when,
            "",
            "",
            None,
            labels={"agent": agent},
            limits=wait and (RateLimit(300, 1, START + when + wait),),
        )
        for n, (when, agent, wait) in enumerate(sorted(drawn, key=lambda each: each[0]))
    ]
    found = blocks_of(calls)
    assert sorted(call.id for block in found for call in block.calls) == sorted(call.id for call in calls)
    assert all(block.start - 600 <= call.started < block.end for block in found for call in block.calls)
    assert all(a.calls[0].started <= b.calls[0].started for a, b in pairwise(found))


def test_by_agent_and_branch_beside_an_applications_own_tags(cli, home):
    paths = [claude(home, 0, gitBranch="main"), codex(home, None)]
    paths.append(write(home / "app.jsonl", exchange(tags={"agent": "planner"})))
    cli("import", paths[-1])
    for read in (paths, []):
        rows = json.loads(cli("report", *read, "--by", "agent,branch", "--json").stdout)["rows"]
        assert {(row["agent"], row["branch"]) for row in rows} == {
            ("claude-code", "main"),
            ("codex", "fix"),
            ("planner", None),
        }


def test_value_against_a_fee(cli, home, configure):
    paths = [claude(home, 0, 60), write(home / "app.jsonl", exchange(tags={"agent": "planner"}))]

    def values(*options):
        found = json.loads(cli("report", *options, "--json").stdout)["subscriptions"]
        return [(each["agent"], each["value_usd"], each["fee_usd"], each["multiple"]) for each in found]

    assert values(*paths, "--subscription", "20") == [(None, "6", "20", 0.3)]
    configure("[subscriptions]\nclaude-code = 31\n")
    assert values("--since", at(0)[:10], "--until", at(0)[:10]) == [("claude-code", "6", "1", 6)]
    assert "0.19×" in cli("report").stdout
    assert "no dated call is from claude;" in cli("report", "--subscription", "claude=5").stderr


@pytest.mark.parametrize("fee", ["", "much", "codex=-1", "nan", "1e999"])
def test_a_bad_fee_is_refused(cli, fee):
    assert "monthly fee" in cli("report", "--subscription", fee).stderr
