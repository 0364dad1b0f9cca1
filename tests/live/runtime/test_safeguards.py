"""What keeps holds, pings and edits from doing harm."""

import base64
import gc
import json
import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import pytest
from support.live import ASK, KEY, eventually, running_proxy, stored
from support.provider import Reply

import cachebill
from cachebill.cache.optimize import keep_warm
from cachebill.cache.optimize.holds import AnswerTimes
from cachebill.core.money import USD
from cachebill.live.runtime import meter, optimizer
from cachebill.live.runtime.optimizer import shared_optimizer

CONTROL = {"cache_control": {"type": "ephemeral"}}
WRITTEN = {"input_tokens": 9, "cache_creation_input_tokens": 5000, "output_tokens": 0}
READ_BACK = {"input_tokens": 9, "cache_read_input_tokens": 5000, "output_tokens": 0}


def marked_ask(name="", **control):
    text = name + "Follow the handbook, which is long. " * 600
    return ASK | {
        "system": [{"type": "text", "text": text, "cache_control": CONTROL["cache_control"] | control}]
    }


def claude(provider, **options):
    client = anthropic.Anthropic(api_key=KEY, base_url=provider.url, max_retries=0)
    return cachebill.wrap(client, provider="anthropic", **options)


def pings(provider):
    return [request for request in provider.received if request.json.get("max_tokens") == 0]


@pytest.mark.parametrize("client_states_it", [True, False])
def test_no_hold_makes_a_client_time_out(client_states_it, provider, home):
    provider.reply_to = lambda request: Reply(delay=2.6, usage=WRITTEN)
    headers = {"x-api-key": KEY} | ({"x-stainless-timeout": "5"} if client_states_it else {})
    with (
        running_proxy(home, "--upstream", f"anthropic={provider.url}", "--optimize") as proxy,
        httpx.Client(base_url=proxy.url, headers=headers, timeout=5) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        for name in ("before any answer", "after some"):
            asks = [marked_ask(name)] * 8
            answers = pool.map(lambda ask: client.post("/anthropic/v1/messages", json=ask), asks)
            assert [answer.status_code for answer in answers] == [200] * 8


@pytest.mark.parametrize(
    ("seen", "timeout", "hold"),
    [((), 10, 0), ((6,), 10, 0), ((1, 6), 600, 10), ((0.5,), 10, 1), ((), 600, 10)],
)
def test_a_hold_leaves_time_for_an_answer_twice_as_slow_as_any_seen(seen, timeout, hold):
    answers = AnswerTimes()
    for seconds in seen:
        answers.add(seconds)
    assert answers.longest_hold(timeout) == hold


@pytest.fixture
def short_lived_cache(configure):
    configure('[[cache_rules]]\nhosts = ["anthropic"]\nshort_seconds = 3\n')


@pytest.mark.usefixtures("short_lived_cache")
def test_pings_stop_after_one_that_misses(provider):
    provider.reply_to = lambda request: Reply(usage=WRITTEN)
    client = claude(provider, keep_warm=True)
    for name in "abcd":
        client.messages.create(**marked_ask(name))
    eventually(lambda: pings(provider))
    time.sleep(3)
    assert len(pings(provider)) == 1
    assert stored()[-1].autopilot_saving == -stored()[-1].cost < -0.01 * USD


@pytest.mark.usefixtures("short_lived_cache")
def test_one_cap_holds_across_clients_and_restarts(provider):
    provider.reply_to = lambda request: Reply(usage=READ_BACK)
    options = {"keep_warm": True, "keep_warm_cap": "0.0215"}  # room for one miss, but not after one hit
    claude(provider, **options).messages.create(**marked_ask("a"))
    eventually(lambda: pings(provider))
    shared_optimizer.cache_clear()
    claude(provider, **options).messages.create(**marked_ask("b"))
    claude(provider, stable_tools=True, **options).messages.create(**marked_ask("c"))
    time.sleep(3.2)
    assert len(pings(provider)) == 1


def test_keep_warm_holds_a_bounded_number_of_bytes(monkeypatch):
    def ask():
        source = {
            "type": "base64",
            "media_type": "image/png",
            "data": base64.b64encode(os.urandom(2**17)).decode(),
        }
        messages = [{"role": "user", "content": [{"type": "image", "source": source} | CONTROL]}]
        client.post("https://api.anthropic.com/v1/messages", json=ASK | {"messages": messages})

    def held_after(calls):
        for _ in range(calls):
            ask()
        cachebill.flush()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    monkeypatch.setattr(keep_warm, "_MOST_BYTES", 2 * 2**20)
    for module in (meter, optimizer):
        monkeypatch.setattr(module, "_TEXT_BUDGET", 2**20)
    answer = {"type": "message", "model": ASK["model"], "usage": WRITTEN}
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=answer))
    client = cachebill.wrap(httpx.Client(transport=transport), keep_warm=True)
    tracemalloc.start()
    try:
        full = held_after(30)
        assert held_after(30) - full < 2**20  # these requests have 5 MB
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("short_lived_cache")
@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "Bearer sk-ant-oat01-dummy"},
        {"authorization": "Bearer dummy", "anthropic-beta": "claude-code-20250219,oauth-2025-04-20"},
        {"authorization": "Bearer dummy", "chatgpt-account-id": "7"},
    ],
)
def test_a_subscription_is_metered_but_never_edited(headers, provider):
    provider.reply_to = lambda request: Reply(usage=WRITTEN)
    switches = {"optimize": True, "stable_tools": True, "keep_warm": True, "effort": "low"}
    client = cachebill.wrap(httpx.Client(headers=headers), provider="anthropic", **switches)
    body = json.dumps(marked_ask()).encode()
    for _ in range(3):
        client.post(f"{provider.url}/v1/messages", content=body)
    assert [request.body for request in provider.received] == [body] * 3
    assert [call.autopilot_saving for call in stored()] == [None] * 3  # nor watched for pings


def test_a_refusal_pauses_our_markers_but_not_the_other_switches(provider, eager_autopilot, expected_faults):
    provider.reply_to = lambda request: Reply(400 if b"cache_control" in request.body else 200)
    client = claude(provider, optimize=True, stable_tools=True, effort="low")
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in "ba"]
    for _ in range(2):
        client.messages.create(**ASK, system=marked_ask()["system"][0]["text"], tools=tools)
    refused, resent, later = provider.received
    assert b"cache_control" in refused.body and resent.body == later.body
    assert (later.json["tools"], later.json["output_config"]) == (tools[::-1], {"effort": "low"})
    expected_faults.add("editing")


def test_a_job_that_remembers_nothing_sends_its_only_call_as_written(provider):
    client, ask = claude(provider, optimize=True), ASK | {"system": marked_ask()["system"][0]["text"]}
    provider.reply_to = lambda request: Reply(usage={"input_tokens": 5009, "output_tokens": 5})
    for _ in range(2):
        client.messages.create(**ask)
    assert [request.json == ask for request in provider.received] == [True, False]
