"""Real frameworks under `cachebill run`: each call is stored once, at its line, and budgets stop them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.live import eventually, stored
from support.provider import OUTPUT, READ, Provider
from support.servers import get, serving

pytestmark = pytest.mark.frameworks
PROGRAMS = Path(__file__).with_name("programs")


def follow(run, name):
    """The stored calls of a program that `driver.py` drives."""
    done = run("--optimize", "python", PROGRAMS / f"with_{name}.py")
    calls, refusals = stored(), json.loads(done.stdout.splitlines()[-1])
    assert f"cachebill: {len(calls)} calls" in done.stderr and done.stderr.count("cachebill: ") == 1
    ways = [call.tags["way"] for call in calls]
    assert [call.function.partition(".")[0] for call in calls] == ways
    assert all(f"with_{name}.py:" in call.site for call in calls)
    assert set(refusals) == set(ways)
    for way, (attempts, kind, message) in refusals.items():
        assert kind == "BudgetExceeded" or name == "litellm"  # which, like DSPy, raises errors of its own
        assert 1 <= attempts <= ways.count(way) and "nightly" in message, refusals
    return calls


def assert_billed_alike(calls, emulator):
    assert {call.response_id: call.tokens for call in calls} == {
        call.response_id: call.tokens for call in emulator.calls
    }
    assert len(calls) == len(emulator.calls) and sum(call.cost_usd for call in calls) == emulator.bill_usd


@pytest.mark.parametrize("name", ["langchain", "pydantic_ai", "openai_agents", "litellm", "llama_index"])
def test_a_python_framework(name, run, cachebill_emulator):
    assert_billed_alike(calls := follow(run, name), cachebill_emulator)
    assert [call.provider for call in calls] == [call.provider for call in cachebill_emulator.calls]
    # No program sets a marker, so this shows that the edits reached the provider. The first call has none.
    later = [call.tokens for call in calls if call.provider == "anthropic"][1:]
    assert later or name == "openai_agents"  # which asks no Claude model
    assert all(tokens.cache_read + tokens.written for tokens in later)


def test_aiobotocore(run, monkeypatch):
    with Provider() as provider:  # the emulator does not speak Bedrock's APIs
        monkeypatch.setenv("AWS_ENDPOINT_URL", provider.url)
        calls = follow(run, "aiobotocore")
    assert len(provider.received) == 3
    assert [(call.provider, call.tokens.cache_read, call.tokens.output) for call in calls] == [
        ("bedrock", READ, OUTPUT)
    ] * 3


def test_the_vercel_ai_sdk_through_the_proxy(run, cachebill_emulator, configure):
    if not Path(os.environ["NODE_PATH"]).is_dir():
        pytest.skip("the AI SDK is not installed; scripts/test-frameworks installs it where there is npm")
    done = run("node", PROGRAMS / "with_vercel.cjs")
    assert done.stdout == "" and "cachebill: 6 calls" in done.stderr

    configure("[[budgets]]\nmonthly_usd = 0.000001\nenforce = true")
    refusal = run("node", PROGRAMS / "with_vercel.cjs").stdout
    assert refusal.startswith("AI_APICallError cachebill did not send this call")
    assert_billed_alike(stored(), cachebill_emulator)


def test_fastapi_gives_each_call_its_customer_and_line(metered, cachebill_emulator, home):
    routes = ["sync", "sync_stream", "agent_call", "agent_stream", "agent_events", "background"]
    asked = [(route, f"customer-{number}-{route}") for number in range(20) for route in routes]
    cachebill_emulator.latency = 0.05
    command = [*metered, "--record=calls.jsonl", "uvicorn", f"--app-dir={PROGRAMS}", "with_fastapi:app"]
    with serving(command) as (url, _), ThreadPoolExecutor(24) as pool:
        list(pool.map(lambda one: get(f"{url}/{one[0]}", one[1]), asked))
        eventually(lambda: len(stored()) == len(asked), 30)

    assert_billed_alike(calls := stored(), cachebill_emulator)
    assert sorted((c.tags.get("route", ""), c.tags.get("customer", "")) for c in calls) == sorted(asked)
    assert all(call.function.partition(".")[0] == call.tags["route"] for call in calls)
    for line in (home / "calls.jsonl").read_text().splitlines():
        exchange = json.loads(line)
        assert exchange["tags"]["customer"] in str(exchange["request"])
