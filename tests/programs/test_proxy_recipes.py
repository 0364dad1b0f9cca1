"""The manual's recipes for the proxy, with the real programs in front of it and the emulator behind."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from decimal import Decimal

import pytest
from support.programs import ClaudeCode, Codex, OpenCode

from cachebill.catalog.clients import client_of
from cachebill.sources.read import read_calls

pytestmark = pytest.mark.agents


@contextmanager
def proxy(emulator, *options):
    upstreams = ["--upstream", f"anthropic={emulator.url}", "--upstream", f"openai={emulator.url}/v1"]
    command = [sys.executable, "-m", "cachebill", "proxy", "--port", "0", *upstreams, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://[\d.:]+", process.stderr.readline())[0]
        finally:
            process.terminate()


RECIPES = {
    ClaudeCode: lambda program, url: program.run(f"{url}/anthropic", ENABLE_TOOL_SEARCH="true"),
    Codex: lambda program, url: program.run(f"{url}/openai"),
    OpenCode: lambda program, url: program.run(f"{url}/anthropic"),
}


@pytest.mark.parametrize("kind", RECIPES)
def test_each_call_is_metered_once_although_the_agent_logs_it_too(kind, home, cachebill_emulator, cli):
    program, emulator = kind(home), cachebill_emulator
    emulator.follow({"steps": [*program.reading([2000] * 5), {}]})
    with proxy(emulator, "--record", "record.jsonl") as url:
        done = RECIPES[kind](program, url)
    assert emulator.progress["steps"] == 6 and "Reconnecting" not in done.stderr
    assert kind.client in {call.prompt.agent for call in emulator.calls}
    # Its side calls have instructions of their own, and are known by the header.
    assert {client_of(call) for call in read_calls([home / "record.jsonl"], None).calls} == {kind.client}
    audit = json.loads(cli("audit", "--json").stdout)
    assert audit["total"]["calls"] == len(emulator.calls)
    assert Decimal(audit["total"]["cost_usd"]) == emulator.bill_usd
    assert audit["findings"] == []
