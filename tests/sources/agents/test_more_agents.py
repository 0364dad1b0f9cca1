"""OpenCode, pi, OpenClaw, Cline and its forks, Qwen Code, Copilot CLI and mini-swe-agent."""

import json
import random
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import agent_logs as logs
from support.agent_logs import ODD, WRITERS, Step, write

from cachebill.core.miss import Cause
from cachebill.core.prompt import PromptTree
from cachebill.core.usage import Tokens, sum_of_tokens
from cachebill.ingest.steps import ingest
from cachebill.sources.read import read_calls

# The third call comes after the cache has expired.
STEPS = [Step(5, 0, 20_000, 50), Step(5, 20_000, 1100, 60, 10), Step(5, 0, 22_200, 70, 1000)]
each_writer = pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)


def sums(calls):
    tokens = sum_of_tokens([call.tokens for call in calls])
    return len(calls), tokens.prompt, tokens.cache_read, tokens.output + tokens.reasoning


def expected(steps):
    return len(steps), *(sum(getattr(step, kind) for step in steps) for kind in ("sent", "read", "output"))


def calls_in(*paths):
    reading = read_calls(paths, PromptTree())
    assert not reading.problems.broken, reading.problems.examples
    return reading.calls


def report(cli, *arguments):
    return json.loads(cli("report", *arguments, "--json").stdout)


def test_every_recorded_folder_gives_its_totals(cli, corpus):
    totals = json.loads((corpus / "agents/totals.json").read_text())
    assert totals.keys() == {path.name for path in (corpus / "agents").iterdir() if path.is_dir()}
    for folder, stated in totals.items():
        total = report(cli, corpus / "agents" / folder)["total"]
        tokens = Tokens(**total["tokens"])
        ours = [
            total["calls"],
            tokens.input,
            tokens.cache_read,
            tokens.written,
            tokens.output + tokens.reasoning,
        ]
        assert ours == [count or 0 for count in stated.values()], folder


def test_claude_trace_captures_count_as_claude_code(cli, corpus):
    rows = report(cli, corpus / "logs/claude-trace", "--by", "agent")["rows"]
    assert [row["agent"] for row in rows] == ["claude-code"]


def test_a_database_and_its_exports_count_once(cli, corpus):
    both = report(cli, corpus / "agents/opencode-sqlite", corpus / "agents/opencode-export")
    assert both["total"] == report(cli, corpus / "agents/opencode-export")["total"]


def test_recorded_server_events_give_the_counts_of_their_finished_steps(corpus):
    folder = corpus / "logs/opencode-events"
    events = [
        json.loads(line)["event"] for path in folder.iterdir() for line in path.read_text().splitlines()
    ]
    parts = [event["properties"].get("part", {}) for event in events]
    totals = [part["tokens"]["total"] for part in parts if part.get("type") == "step-finish"]
    count, sent, _, output = sums(calls_in(folder))
    assert (count, sent + output) == (len(totals), sum(totals))


@pytest.mark.parametrize("writer", [logs.pi, logs.opencode_database])
def test_a_miss_after_a_mere_tool_result_is_the_providers(home, writer):
    ingest(calls := calls_in(writer(home, [STEPS[0], Step(5, 0, 21_100, 60, 10)])))
    assert calls[-1].cause is Cause.PROVIDER_MISS


def test_recorded_runs_cost_what_their_agents_worked_out(cli, corpus):
    stats = [
        json.loads(path.read_text())["info"]["model_stats"] for path in corpus.glob("logs/mini-swe-agent/*/*")
    ]
    total = report(cli, corpus / "logs/mini-swe-agent")["total"]
    assert total["calls"] == sum(each["api_calls"] for each in stats)
    assert float(total["cost_usd"]) == pytest.approx(sum(each["instance_cost"] for each in stats))
    lines = map(json.loads, (corpus / "logs/pi/large-session.jsonl").read_text().splitlines())
    own = sum(
        line["message"]["usage"]["cost"]["total"] for line in lines if "usage" in line.get("message", {})
    )
    assert float(report(cli, corpus / "logs/pi")["total"]["cost_usd"]) == pytest.approx(own)


@each_writer
@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(1, 9), *[st.sampled_from([0, 7, 90_000])] * 3), min_size=1, max_size=5))
def test_any_conversation_adds_up_also_when_read_twice(writer, counts):
    steps = [Step(*each, at=10 * n) for n, each in enumerate(counts)]
    with TemporaryDirectory() as one, TemporaryDirectory() as other:
        assert sums(calls_in(writer(Path(one), steps), writer(Path(other), steps))) == expected(steps)


@each_writer
def test_logs_are_found_in_their_usual_places(cli, home, writer):
    path = writer(home, STEPS)
    paths = [path] if writer in (logs.opencode_export, logs.opencode_events) else []
    [row] = report(cli, *paths, "--by", "agent,model")["rows"]
    assert (row["agent"], row["model"], row["calls"], row["unpriced_calls"]) == (
        WRITERS[writer],
        logs.MODEL,
        3,
        0,
    )


@each_writer
def test_calls_are_diagnosed_and_profiled(cli, home, writer):
    ingest(calls := calls_in(path := writer(home, STEPS)))
    if writer is logs.older_copilot:  # its shares of the input prove nothing
        assert not any(call.cause for call in calls)
        return
    assert [call.cause for call in calls] == [None, None, Cause.EXPIRED]
    rows = json.loads(cli("profile", path, "--by", "part,name", "--json").stdout)["rows"]
    [results] = [row for row in rows if row["part"] == "tool_result"]
    assert results["name"] in ("read", "bash")
    assert 1800 < results["tokens_added"] <= 2200


def _spoiled(value, chance):
    if isinstance(value, str) and value.startswith("{"):
        return json.dumps(_spoiled(json.loads(value), chance))
    if chance.random() < 0.03:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {key: _spoiled(inner, chance) for key, inner in value.items() if chance.random() > 0.02}
    return [_spoiled(inner, chance) for inner in value] if isinstance(value, list) else value


@each_writer
def test_odd_values_never_stop_a_run(home, writer, monkeypatch):
    chance, dumps, read = random.Random(1), json.dumps, 0
    for number in range(60):
        with monkeypatch.context() as patch:
            patch.setattr(
                logs, "json", type("Spoiler", (), {"dumps": lambda value: dumps(_spoiled(value, chance))})
            )
            path = writer(home / str(number), STEPS)
        ingest(calls := read_calls([path], PromptTree()).calls)
        assert all(min(call.tokens.input, call.tokens.output) >= 0 for call in calls)
        read += len(calls)
    assert read > 60


def test_a_running_opencode_is_followed_and_left_alone(cli, home):
    path = home / ".local/share/opencode/opencode.db"
    with closing(logs.open_opencode(path)) as database:
        logs.add_to_opencode(database, [Step(1, 0, 0, 1, -9000)], "ses_old")
        logs.add_to_opencode(database, STEPS[:1])
        assert report(cli)["total"]["calls"] == 2
        with database:  # this would be reported as broken, if the old session were read again
            database.execute("UPDATE message SET data = '{' WHERE session_id = 'ses_old'")
        logs.add_to_opencode(database, STEPS)
        logs.add_to_opencode(database, STEPS[:2], "ses_fork")
        database.execute("BEGIN IMMEDIATE")
        result = cli("report", "--json")
        assert (json.loads(result.stdout)["total"]["calls"], result.stderr) == (4, "")
    before = path.read_bytes()
    assert len(read_calls([path]).calls) == 3
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_other_databases_are_unknown_and_damaged_ones_broken(home):
    with closing(sqlite3.connect(home / "other.db")) as database:
        database.execute("CREATE TABLE message (text)")
    assert read_calls([home / "other.db"]).problems.unrecognised == [str(home / "other.db")]
    path = logs.opencode_database(home, STEPS)
    path.write_bytes(path.read_bytes()[:5000])
    assert "the database cannot be read" in read_calls([path]).problems.examples[0]


def test_opencodes_three_stores_hold_one_call(home):
    [message] = logs.opencode_messages(STEPS[:1])
    old = home / "msg.json"
    old.write_text(json.dumps(message["info"], indent=2))
    newer = {key: message["info"][key] for key in ("time", "tokens")}
    newer["model"] = {"id": logs.MODEL, "providerID": "anthropic"}
    with closing(logs.open_opencode(home / "new.db")) as database, database:
        database.execute(
            "INSERT INTO session_message VALUES ('m', 's', 'assistant', 1, 1, ?)", [json.dumps(newer)]
        )
    paths = [old, home / "new.db", logs.opencode_database(home, STEPS[:1])]
    assert [sums(calls_in(*each)) for each in ([old], paths[1:2], paths)] == [expected(STEPS[:1])] * 3


@pytest.mark.parametrize(("total", "output"), [(150, 20), (180, 50), (None, 20)])
def test_opencodes_total_says_where_reasoning_is(home, total, output):
    [message] = logs.opencode_messages([Step(100, 0, 0, 50)])
    message["info"]["tokens"] |= {"reasoning": 30, "total": total}
    [call] = calls_in(write(home / "msg.json", message["info"]))
    assert call.tokens == Tokens(100, output=output, reasoning=30)


def test_a_pi_fork_and_its_side_calls(home):
    warming = {"type": "usage", "timestamp": STEPS[2].time, "usage": {"cacheWrite": 9, "cacheWrite1h": 4}}
    *lines, last, _ = logs.pi_lines(STEPS, "s2")
    fork = write(
        home / "fork.jsonl", [*lines, warming, {"type": "compaction", "summary": "So far"}, last], True
    )
    calls = calls_in(logs.pi(home, STEPS[:2]), fork)
    assert [(call.session, call.thread) for call in calls] == [("s1", "s1")] * 2 + [("s2", ""), ("s2", "s2")]
    assert (calls[2].model, calls[2].tokens, calls[3].hint) == (
        logs.MODEL,
        Tokens(0, 0, 5, 4),
        Cause.COMPACTED,
    )


def test_qwens_subagents_count_and_its_forks_do_not(home):
    subagent, *_ = logs.qwen_lines([Step(70, 0, 0, 7, 2000)])
    subagent["systemPayload"]["uiEvent"]["subagent_name"] = "explore"
    copies = [line | {"forkedFrom": {"sessionId": "s1"}} for line in logs.qwen_lines(STEPS, "s2")]
    calls = calls_in(logs.qwen(home, STEPS), write(home / "fork.jsonl", [*copies, subagent], True))
    assert [call.thread for call in calls] == ["s1", "s1", "s1", "s1/explore"]
    assert calls[0].tags == {"agent": "qwen-code", "branch": "fix"}


@pytest.mark.parametrize("runs_on", [True, False])
def test_copilots_sums_after_a_resume(home, runs_on):
    first, second = [Step(5, 0, 100, 10)], [Step(9, 50, 2000, 60, 10), Step(9, 2000, 90, 70, 20)]
    lines = [*logs.copilot_run(first, first), logs.copilot_event("session.resume", second[0])]
    lines += logs.copilot_run(second, first + second if runs_on else second)
    assert sums(calls_in(write(home / "events.jsonl", lines, True))) == expected(first + second)


def test_copilots_input_arrives_at_exit(cli, home):
    path = logs.older_copilot(home, STEPS)
    whole = path.read_text()
    path.write_text("".join(whole.splitlines(keepends=True)[:-1]))
    assert any("Input is not in the cost for 3" in note for note in report(cli)["notes"])
    path.write_text(whole)
    assert report(cli)["total"] == report(cli, path)["total"]
    assert report(cli)["total"]["tokens"]["cache_read"] == 20_000


def test_calls_without_an_input_count_are_not_called_healthy(cli, corpus):
    audit = json.loads(cli("audit", corpus / "agents/copilot-cli", "--json").stdout)
    assert [(each["reason"], each["calls"]) for each in audit["undiagnosed"]] == [("no_usage", 59)]


def test_roos_summary_and_its_older_counts(home):
    path = logs.roo(home, [Step(9000, 100, 0, 5, -40_000_000)])
    summary = {"ts": STEPS[0].ms, "type": "say", "say": "condense_context", "contextCondense": {"cost": 0.25}}
    ingest(calls := calls_in(write(path, [*json.loads(path.read_text()), summary])))
    assert (calls[0].tokens.input, calls[1].cost_usd) == (9100, Decimal("0.25"))


@each_writer
def test_a_log_that_grows_between_imports_gives_what_it_gives_when_read_at_once(cli, home, writer):
    for number, count in enumerate((1, 2, 3, 3)):
        draft = home / f"draft {number}"
        place = home / "logs" / writer(draft, STEPS[:count]).relative_to(draft)
        copytree(draft, home / "logs", dirs_exist_ok=True)
        cli("import", place)
    assert report(cli)["total"] == report(cli, place)["total"]
