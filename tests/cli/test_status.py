import json
import os
import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import agent_logs
from support.agent_logs import ODD
from support.logs import as_lines, assistant_line, user_line, write

from cachebill.app.status import full_read, shortcut
from cachebill.app.status.state import File
from cachebill.app.status.status import status_of
from cachebill.ingest.steps import ingest
from cachebill.sources.read import read_calls

NOON = datetime(2026, 10, 19, 12, tzinfo=UTC).timestamp()
MODEL = "claude-sonnet-4-5"  # 3 USD a million; reads 0.30, writes 3.75 and 6, output 15


@pytest.fixture(autouse=True)
def _noon(monkeypatch, home):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setattr(time, "time", lambda: NOON)


@pytest.fixture
def transcript(home):
    return home / ".claude/projects/shop/s1.jsonl"


def step(number, ago, read=0, written=0, long=False, output=1000, model=MODEL, usage=None, **more):
    counts = {"input_tokens": 0, "output_tokens": output, "cache_read_input_tokens": read}
    counts |= {
        "cache_creation_input_tokens": written,
        "cache_creation": {"ephemeral_1h_input_tokens": written * long},
    }
    message = {
        "id": f"msg_{number}",
        "model": model,
        "stop_reason": "end_turn",
        "usage": counts | (usage or {}),
    }
    asked, answered = (datetime.fromtimestamp(NOON - ago + n, UTC).isoformat() for n in (0, 5))
    return [user_line("Go on", timestamp=asked, **more), assistant_line(message, timestamp=answered, **more)]


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def status(cli, transcript, *options, **more):
    return cli("status", *options, input=json.dumps({"transcript_path": str(transcript)} | more)).output


def figures(cli, transcript):
    return json.loads(status(cli, transcript, "--json"))


def test_the_line(cli, transcript):
    write(transcript, *step(1, 86400, 0, 20_000, True), *step(2, 600, 20_000, 180_000, True))
    limits = {"five_hour": {"used_percentage": 23.4}, "seven_day": {}}
    assert status(cli, transcript, rate_limits=limits) == (
        "$1.24 session | $1.10 today | 201k context | next step $0.066 | "
        "cache expires 12:50 (50 min), then $1.21 | compacting pays in 6 steps | 5h 23%\n"
    )


def test_an_expired_cache_a_compaction_and_an_unknown_model(cli, transcript):
    write(transcript, *step(1, 301, 0, 19_000))
    assert status(cli, transcript).endswith("| 20k context | next step $0.075 | cache expired\n")
    assert "expires 12:10" in status(cli, transcript, prompt_cache={"expires_at": NOON + 600})
    append(transcript, as_lines({"type": "system", "subtype": "compact_boundary"}))
    assert status(cli, transcript) == "$0.086 session | $0.086 today\n"
    append(transcript, as_lines(*step(2, 9, 0, 5000, model="claude-unheard-of")))
    assert status(cli, transcript).startswith("$0.086+ session | $0.086+ today | 6k context | cache expires")


def test_today_agrees_with_the_report_as_logs_grow_and_shrink(cli, home, transcript):
    def agrees():
        total = json.loads(cli("report", home / ".claude", "--since", "2026-10-19", "--json").stdout)["total"]
        return figures(cli, transcript)["today_usd"] == total["cost_usd"]

    write(transcript, *step(1, 90, 0, 9000))
    assert agrees()
    write(
        transcript.with_name("resumed.jsonl"), *step(1, 90, 0, 9000), *step(2, 80, 9000, 10, sessionId="s2")
    )
    write(
        transcript.with_name("s1") / "subagents/agent-a.jsonl",
        *step(3, 70, 0, 50, isSidechain=True, agentId="a"),
    )
    line = as_lines(*step(4, 60, 9000, 700))
    for piece in (line[:-40], line[-40:-1], line[-1:]):
        append(transcript, piece)
        assert agrees()
    assert figures(cli, transcript)["session_usd"] == "0.0842625"
    total = {
        "inputTokens": 5000,
        "outputTokens": 9000,
        "cacheReadInputTokens": 9000,
        "cacheCreationInputTokens": 9750,
    }
    append(transcript, as_lines({"type": "cost-state", "sessionId": "s1", "modelUsage": {MODEL: total}}))
    assert agrees()
    write(transcript, *(line for number in range(5, 15) for line in step(number, 50, 0, 100)))
    assert agrees()
    transcript.with_name("resumed.jsonl").unlink()
    assert agrees()


def test_a_plain_step_needs_only_the_standard_library(cli, transcript, monkeypatch):
    monkeypatch.undo()
    environment = os.environ | {
        "HOME": str(transcript.parents[3]),
        "XDG_CACHE_HOME": str(transcript.parents[3]),
    }

    def run():
        command = [sys.executable, "-X", "importtime", "-m", "cachebill", "status"]
        given = json.dumps({"transcript_path": str(transcript)})
        return subprocess.run(
            command, input=given, env=environment, capture_output=True, text=True, check=True
        )

    write(transcript, *step(1, 90, 0, 9000))
    assert "msgspec" in run().stderr
    append(transcript, as_lines(*step(2, 80, 9000, 1000)))
    result = run()
    assert "11k context" in result.stdout
    assert not {"msgspec", "click"} & {line.split()[-1] for line in result.stderr.splitlines()}


steps = st.builds(
    dict,
    read=st.sampled_from([0, 5000, 150_000, 300_000]),
    written=st.sampled_from([0, 900, 60_000]),
    long=st.booleans(),
    model=st.sampled_from([MODEL, "claude-opus-4-6", "claude-sonnet-4-0"]),
    usage=st.sampled_from([{}, {}, {"input_tokens": 7}, {"speed": "fast"}, {"inference_geo": "us"}]),
    isSidechain=st.booleans(),
    agentId=st.just("a"),
)


@given(st.lists(steps, min_size=1, max_size=6), st.integers(0, 20))
def test_the_shortcut_agrees_with_the_real_reader(drawn, cut):
    lines = []
    for number, each in enumerate(drawn, 1):
        each |= {"read": each["read"] + 1}
        asked, early = step(number, 900 - 20 * number, output=1, **each)
        early["message"]["stop_reason"] = None
        lines += [asked, early, step(number, 900 - 20 * number, **each)[1]]
    with TemporaryDirectory() as folder:
        state, path = full_read.new_state(0), str(write(Path(folder, "s.jsonl"), *lines[:cut]))
        start = full_read.read_file(state, path, File(), True)
        append(Path(path), as_lines(*lines[cut:]))
        real = full_read.read_file(state, path, File(), True)
        quick = shortcut.extended(state, path, start, Path(path).stat().st_size)
    if quick is None:
        assert any(each["usage"].keys() & {"speed", "inference_geo"} for each in drawn)
    else:
        assert (quick["calls"] | quick["recent"], quick.get("last")) == (real["calls"], real.get("last"))


def test_a_shell_prompt_shows_the_latest_conversation_of_any_agent(cli, home):
    assert cli("status").output == "$0.00 today\n"
    start = NOON - agent_logs.START
    agent_logs.pi(home, [agent_logs.Step(0, 0, 40_000, 0, start - 60)])
    assert cli("status").output.startswith("$0.15 session | $0.15 today | 40k context | next step $0.012")


def test_new_prices_apply_at_once(cli, transcript, configure):
    write(transcript, *step(1, 90, output=1_000_000))
    assert Decimal(figures(cli, transcript)["today_usd"]) == 15
    configure(f'[[prices]]\nprovider = "anthropic"\nmodel = "{MODEL}"\ninput = 1\noutput = 2\n')
    assert Decimal(figures(cli, transcript)["today_usd"]) == 2


@pytest.mark.parametrize(
    "given",
    ["", "[", "[1]", '{"transcript_path": 5, "rate_limits": {"five_hour": {"used_percentage": NaN}}}'],
)
def test_odd_input_a_broken_line_and_a_damaged_state_change_nothing(cli, home, transcript, given):
    write(transcript, b"{broken", *step(1, 90, 0, 9000))
    line = cli("status").output
    for state in home.glob("cache/cachebill/status/*"):
        state.write_bytes(state.read_bytes()[:-9])
    assert cli("status", input=given).output == line != "\n"


def test_an_error_is_reported_only_with_json(cli, transcript, configure):
    write(transcript, *step(1, 90, 0, 9000))
    configure("[nonsense]")
    assert (cli("status").exit_code, cli("status").output) == (0, "\n")
    assert "unknown section" in cli("status", "--json").stderr


def test_an_input_that_stays_open_does_not_hold_up_a_prompt():
    command = [sys.executable, "-m", "cachebill", "status"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.wait(30) == 0
        assert process.stdout.read() == b"$0.00 today\n"


def test_unusable_paths_are_ignored_and_a_closed_output_is_silent(cli, home):
    for path in (home, "a\0b", "\ud800"):
        assert status(cli, path) == "$0.00 today\n"
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "cachebill", "status"]
    done = subprocess.run(command, input=b"", stdout=writer, stderr=subprocess.PIPE, check=True)
    os.close(writer)
    assert done.stderr == b""


def test_claude_codes_own_total_adds_what_is_not_logged_yet(cli, transcript, configure):
    def costs(stated, **changes):
        given = {"cost": {"total_cost_usd": stated}, "model": {"id": MODEL}, "prompt_cache": {}} | changes
        found = json.loads(status(cli, transcript, "--json", **given))
        return found["session_usd"], found["today_usd"]

    write(transcript, *step(1, 90, output=200_000))
    assert (costs(3.5), costs(1)) == (("3.5", "3.5"), ("3", "3"))
    assert costs(3.5, model={"id": "glm-5"}) == ("3", "3")
    write(transcript, *step(2, 86400, output=200_000), *step(1, 90, output=200_000))
    assert costs(6.5) == ("6.5", "3")
    configure(f'[[prices]]\nprovider = "anthropic"\nmodel = "{MODEL}"\ninput = 1\noutput = 5\n')
    assert costs(6.5) == ("2", "1")


def _variants(value):
    """The value with each of its parts in turn made odd."""
    yield from ODD
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield {name: each for name, each in value.items() if name != key}
        yield from (value | {key: variant} for variant in _variants(inner))


def test_the_shortcut_agrees_with_the_real_reader_on_odd_lines(transcript):
    more = {"speed": "standard", "inference_geo": "", "service_tier": "standard", "iterations": []}
    asked, answered = step(2, 80, 9000, 500, usage=more | {"server_tool_use": {"web_search_requests": 0}})
    state, path, compared = full_read.new_state(0), str(write(transcript, *step(1, 90, 0, 9000))), 0
    start, known = full_read.read_file(state, path, File(), True), transcript.read_bytes()
    for line in _variants(answered):
        size = transcript.write_bytes(known + as_lines(asked) + json.dumps(line).encode() + b"\n")
        if (quick := shortcut.extended(state, path, start, size)) and not read_calls([path]).problems.broken:
            real = full_read.read_file(state, path, File(), True)
            found = (quick["calls"] | quick["recent"], real["calls"])
            ours, theirs = ({name: call[:2] for name, call in calls.items()} for calls in found)
            assert ours == theirs, line
            compared += 1
    assert compared > 50


def test_recorded_transcripts_cost_the_same_step_by_step(unpacked, transcript):
    paths = unpacked("claude-code").glob("**/projects/*/*.jsonl")
    for path in Random(1).sample(sorted(path for path in paths if 2e5 < path.stat().st_size < 1e6), 8):
        write(transcript)
        for line in path.read_bytes().splitlines(keepends=True):
            append(transcript, line)
            shown = status_of({"transcript_path": str(transcript)})
        ingest(calls := read_calls([transcript]).calls)
        assert shown.conversation.known == sum(call.cost or 0 for call in calls) > 0


_KEYS = [
    "transcript_path",
    "cost",
    "total_cost_usd",
    "model",
    "id",
    "prompt_cache",
    "rate_limits",
    "five_hour",
]
inputs = st.recursive(
    st.sampled_from(ODD) | st.floats() | st.text(max_size=5),
    lambda inner: st.dictionaries(st.sampled_from(_KEYS), inner),
)


def test_any_input_gives_one_plain_line(cli, transcript):
    write(transcript, *step(1, 90, 0, 9000))

    @settings(max_examples=30)
    @given(inputs, inputs, inputs)
    def check(whole, used, expires):
        usual = {"transcript_path": str(transcript), "model": {"id": MODEL}, "cost": {"total_cost_usd": used}}
        usual |= {
            "rate_limits": {"five_hour": {"used_percentage": used}},
            "prompt_cache": {"expires_at": expires},
        }
        for value in (whole, usual):
            assert re.fullmatch(r"\$[ -~]+ today[ -~]*\n", cli("status", input=json.dumps(value)).output)

    check()
