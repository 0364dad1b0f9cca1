"""An agent that logs no response id, beside the proxy's records of the same calls."""

import json

import pytest

START, MODEL = 1_795_000_000, "claude-sonnet-4-6"


def logged(home, session, *steps):
    """Each step is its start and its fresh input."""
    common = {"role": "assistant", "sessionID": session, "providerID": "anthropic", "modelID": MODEL}
    messages = [
        {"id": f"msg_{session}{late}", "time": {"created": 1000 * (START + late)}} | common
        | {"tokens": {"input": size, "output": 9, "reasoning": 0, "cache": {"read": 0, "write": 0}}}
        for late, size in steps
    ]  # fmt: skip
    export = {"info": {"id": session}, "messages": [{"info": one} for one in messages]}
    (home / f"{session}.json").write_text(json.dumps(export))
    return home / f"{session}.json"


def metered(home, *steps):
    common = {"url": "https://api.anthropic.com/v1/messages", "tags": {"agent": "opencode"}}
    lines = [
        common
        | {
            "id": f"call{late}",
            "time": START + late,
            "request": {"messages": [{"role": "user", "content": "Go."}]},
        }
        | {
            "response": {
                "id": f"msg_abcdefghijk{late}",
                "model": MODEL,
                "usage": {"input_tokens": size, "output_tokens": 9},
            }
        }
        for late, size in steps
    ]
    (home / "record.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return home / "record.jsonl"


@pytest.fixture
def files(home):
    """Two calls are in both. The others differ in size, are an hour apart, or are one too many."""
    return [
        metered(home, (1, 5000), (11, 6000), (21, 700), (31, 8000)),
        logged(home, "ses_a", (0, 5000), (10, 6000), (3600, 8000)),
        logged(home, "ses_b", (60, 5000)),
    ]


def total(cli, *command):
    found = json.loads(cli(*command, "--json").stdout)["total"]
    return found["calls"], found["tokens"]["input"]


@pytest.mark.parametrize("command", ["report", "audit"])
def test_in_files(cli, files, command):
    assert total(cli, command, *files) == (6, 32_700)


@pytest.mark.parametrize("order", ["012012", "120210"])
def test_in_a_ledger_in_any_order_and_again(cli, files, location, order):
    for place in order:
        cli("import", files[int(place)])
    assert total(cli, "report") == (6, 32_700)
