import pytest
from support.logs import NOON, answer, as_lines, assistant_line, at, usage, user_line, write

from cachebill.billing.totals import total_of
from cachebill.core.usage import Tokens
from cachebill.sources.format import usual_places
from cachebill.sources.read import read_calls


@pytest.fixture
def calls_of(home):
    return lambda *lines: read_calls([write(home / "s1.jsonl", *lines)]).calls


def tool_result(seconds):
    return user_line([{"tool_use_id": "t1", "type": "tool_result", "content": "x" * 5000}], seconds)


def test_a_call_on_several_lines_counts_once_with_its_largest_output(calls_of):
    lines = [
        assistant_line(answer(stop=stop, output=n)) for stop, n in ((None, 2), ("tool_use", 90), (None, 2))
    ]
    (call,) = calls_of(*lines)
    assert (call.tokens.output, call.usage.lower_bound) == (90, False)
    assert (call.session, call.project, call.source) == ("s1", "shop", "claude-code")


def test_output_is_a_lower_bound_without_a_stop_reason(calls_of):
    assert calls_of(assistant_line(answer(stop=None)))[0].usage.lower_bound


def test_a_resumed_session_continues_the_thread_that_it_copied(home):
    write(home / "p/a.jsonl", assistant_line(answer("m1")))
    write(home / "p/b.jsonl", *(assistant_line(answer(f"m{n}"), n, sessionId="s2") for n in (1, 2)))
    first, second = read_calls([home / "p"]).calls
    assert (first.session, second.session, first.thread) == ("s1", "s2", second.thread)


def test_the_parents_copy_beats_a_side_questions_replay(home):
    replay = assistant_line(answer(read=50_000), isSidechain=True, agentId="btw", requestId="new")
    paths = [write(home / "side.jsonl", replay), write(home / "main.jsonl", assistant_line(answer(read=20)))]
    assert [call.tokens.cache_read for call in read_calls(paths).calls] == [20]


def test_a_subagents_call_counts_once_whether_or_not_its_file_exists(home):
    inner = {"type": "assistant", "timestamp": at(1), "message": answer("sub")}
    data = {"type": "agent_progress", "agentId": "a1", "message": inner}
    parent = write(
        home / "p/s1.jsonl", assistant_line(answer()), assistant_line(None, type="progress", data=data)
    )
    write(
        home / "p/s1/subagents/agent-a1.jsonl",
        assistant_line(answer("sub"), 1, isSidechain=True, agentId="a1"),
    )
    for path in (parent, home / "p"):
        assert [call.thread for call in read_calls([path]).calls] == ["msg_1", "s1/a1"]


def test_interleaved_subagents_without_ids_are_told_apart_by_their_parents(calls_of):
    parents = {"a": None, "b": None, "c": "a", "d": "b"}
    lines = [assistant_line(answer(id), isSidechain=True, uuid=id, parentUuid=parents[id]) for id in parents]
    assert {call.id: call.thread[-1] for call in calls_of(*lines)} == {"a": "a", "b": "b", "c": "a", "d": "b"}


def test_notices_results_and_unknown_lines_are_no_calls(home):
    lines = [
        {"type": "summary", "summary": "Work", "leafUuid": "u"},
        assistant_line(answer(model="<synthetic>")),
        user_line("done", toolUseResult={"usage": usage(), "totalTokens": 1100}),
        {"type": "new-kind", "data": [1], "message": "text"},
    ]
    reading = read_calls([write(home / "s1.jsonl", *lines)])
    assert (reading.calls, reading.problems.warnings()) == ([], [])


def test_advisor_iterations_and_fast_mode_are_kept(calls_of):
    steps = [usage(type="message"), usage(fresh=7, output=3, type="advisor_message", model="claude-opus-4-6")]
    (call,) = calls_of(assistant_line(answer(iterations=steps, speed="fast")))
    assert (call.tokens, call.usage.tier) == (Tokens(input=1007, output=103), "fast")


@pytest.mark.parametrize("question", [user_line("Hi", 10), tool_result(10)], ids=["short", "skimmed"])
def test_a_call_starts_with_the_line_that_asked_for_it(calls_of, question):
    calls = calls_of(question, assistant_line(answer("m1"), 40), assistant_line(answer("m2"), 70))
    assert [call.started - NOON.timestamp() for call in calls] == [10, 70]


def test_a_cut_tool_result_is_reported(home):
    path = write(home / "s1.jsonl", assistant_line(answer()), as_lines(tool_result(1))[:-900])
    assert read_calls([path]).problems.examples[0].startswith(f"{path}:2: ")


def test_compaction_effort_and_the_servers_verdict_become_hints(calls_of):
    verdict = {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}
    calls = calls_of(
        assistant_line(answer("m1") | verdict, 1),
        assistant_line(None, 2, type="system", subtype="compact_boundary"),
        assistant_line(answer("m2") | verdict, 3),
        user_line("<local-command-stdout>Set effort level to low: quick</local-command-stdout>", 4),
        assistant_line(answer("m3"), 5),
        assistant_line(answer("m4"), 6, effort="xhigh"),
    )
    assert [call.hint for call in calls] == ["tools_changed", "compacted", "effort_changed", None]
    assert [call.effort for call in calls] == ["", "", "low", "xhigh"]


def test_the_config_variable_replaces_the_usual_places(home, monkeypatch):
    for root in (".claude", "one", "two"):
        (home / root / "projects").mkdir(parents=True)
    assert list(usual_places()) == [home / ".claude/projects"]
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", f"{home}/one, {home}/two,{home}/gone")
    assert list(usual_places()) == [home / "one/projects", home / "two/projects"]


def test_recorded_transcripts_give_the_reference_totals(corpus):
    reading = read_calls([corpus / "logs/claude-code"])
    total = total_of(reading.calls)
    assert (total.calls, reading.problems.broken) == (10_592, 2)
    assert total.tokens == Tokens(562_730, 1_478_393_614, 8_082_853, 28_229_920, 4_026_704)


def test_invalid_utf_8_costs_no_call_whether_or_not_its_field_is_kept(home):
    lines = as_lines(user_line("caf?"), assistant_line(answer(), cwd="/srv/caf?"))
    (home / "s1.jsonl").write_bytes(lines.replace(b"caf?", b"caf\xe9"))
    reading = read_calls([home / "s1.jsonl"])
    assert ([call.project for call in reading.calls], reading.problems.warnings()) == (["caf\ufffd"], [])


def test_a_mistyped_id_that_is_not_needed_costs_no_call(calls_of):
    assert len(calls_of(*(assistant_line(answer(f"m{n}"), uuid=5) for n in range(2)))) == 2
