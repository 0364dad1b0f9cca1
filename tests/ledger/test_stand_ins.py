"""The printed sum of a run gives way to the agent's own log of it, in whatever order they come."""

import json

import pytest
from support.logs import MODEL, answer, assistant_line, at, usage, write


def claude(session):
    result = {"type": "result", "subtype": "success", "session_id": session, "num_turns": 2}
    result |= {
        "usage": usage(2000, output=200),
        "modelUsage": {MODEL: {"inputTokens": 2000, "outputTokens": 200}},
    }
    return [result], [assistant_line(answer(f"m{n}"), n, sessionId=session) for n in range(2)]


def codex(session):
    def counts(times):
        return {"input_tokens": 1000 * times, "output_tokens": 100 * times}

    printed = [
        {"type": "thread.started", "thread_id": session},
        {"type": "turn.completed", "usage": counts(2)},
    ]
    lines = [("session_meta", {"id": session}), ("turn_context", {"model": "gpt-5.5"})]
    lines += [
        ("event_msg", {"type": "token_count", "info": {"total_token_usage": counts(n)}}) for n in (1, 2)
    ]
    return printed, [
        {"timestamp": at(n), "type": kind, "payload": one} for n, (kind, one) in enumerate(lines)
    ]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("agent", [claude, codex])
def test_a_run_counts_once(location, home, cli, agent, order):
    paths = [write(home / name, *lines) for name, lines in zip(("out", "log"), agent("s1"), strict=True)][
        ::order
    ]
    paths.append(write(home / "without-log", *agent("s2")[0]))
    for path in paths * 2:
        cli("import", path)
    for source in (paths, []):
        total = json.loads(cli("report", *source, "--json").stdout)["total"]
        assert (total["calls"], total["tokens"]["input"]) == (3, 4000)
