"""Edited requests on the wire: sending, resending, holding, pinging and remembering."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from support.live import (
    ASK,
    BEDROCK_CLAUDE,
    CLAUDE,
    KEY,
    MESSAGES,
    PROMPT,
    bedrock_client,
    eventually,
    running_proxy,
    stored,
)
from support.provider import ANSWER, Reply
from support.reference_bill import MODEL, Provider, marked
from support.reference_cache import ANTHROPIC

import cachebill
from cachebill.app.editing.editor import Editor
from cachebill.core.errors import InputError, LedgerError
from cachebill.lab.emulator.server import RunningEmulator
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.private_files import data_folder
from cachebill.live.runtime import process, send_plan
from cachebill.live.runtime.optimizer import shared_optimizer

pytestmark = pytest.mark.usefixtures("eager_autopilot")
HANDBOOK = "Follow the handbook, which is long. " * 600
LONG_ASK = ASK | {"system": HANDBOOK}
WRITTEN = {"input_tokens": 9, "cache_creation_input_tokens": 5000, "output_tokens": 5}
READ_BACK = {"input_tokens": 9, "cache_read_input_tokens": 5000, "output_tokens": 5}


def claude(provider, kind=anthropic.Anthropic, **options):
    client = kind(api_key=KEY, base_url=provider.url, max_retries=0)
    return cachebill.wrap(client, provider="anthropic", **options)


def is_marked(request):
    return b"cache_control" in request.body or b"cachePoint" in request.body


def refuse_markers(request):
    return Reply(400 if is_marked(request) else 200)


def is_signed_correctly(request, url):
    signed = request.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    copy = AWSRequest(
        "POST", url + request.path, {name: request.headers[name] for name in signed}, request.body
    )
    copy.context["timestamp"] = request.headers["x-amz-date"]
    auth = SigV4Auth(Credentials("AKIDPLANTED", KEY), "bedrock", "us-east-1")
    signature = auth.signature(auth.string_to_sign(copy, auth.canonical_request(copy)), copy)
    return request.headers["authorization"].endswith(signature)


def test_the_edit_is_sent_recorded_and_its_saving_stored(provider, home):
    provider.will(Reply(usage=WRITTEN), Reply(usage=READ_BACK))
    client = claude(provider, optimize=True, record=home / "calls.jsonl")
    client.messages.create(**LONG_ASK)
    list(client.messages.create(**LONG_ASK, stream=True))
    first, second = stored()
    assert provider.received[0].json["system"] == [
        {"type": "text", "text": HANDBOOK, "cache_control": {"type": "ephemeral"}}
    ]
    assert first.autopilot_saving < 0 < first.autopilot_saving + second.autopilot_saving
    recorded = [json.loads(line)["request"] for line in (home / "calls.jsonl").read_text().splitlines()]
    assert recorded == [request.json for request in provider.received]


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_a_refused_edit_is_followed_by_the_original_once_and_then_left_off(kind, provider, expected_faults):
    provider.reply_to = refuse_markers
    client = claude(provider, kind, optimize=True)

    async def ask():
        answer = client.messages.create(**LONG_ASK)
        return (await answer if kind is anthropic.AsyncAnthropic else answer).content[0].text

    async def twice():
        return [await ask(), await ask()]

    assert asyncio.run(twice()) == [ANSWER] * 2
    assert [request.json == LONG_ASK for request in provider.received] == [False, True, True]
    assert [call.status for call in stored()] == [200, 200]
    expected_faults.add("editing")


def test_the_applications_own_error_does_not_stop_the_autopilot(provider):
    provider.will(Reply(400), Reply(400), Reply(529))
    client = claude(provider, optimize=True)
    for error in (anthropic.BadRequestError, anthropic.APIStatusError):
        with pytest.raises(error):
            client.messages.create(**LONG_ASK)
    client.messages.create(**LONG_ASK)
    assert list(map(is_marked, provider.received)) == [True, False, True, True]


@pytest.mark.parametrize("step", ["edit", "settle"])
def test_a_bug_in_the_editor_fails_no_call(step, provider, monkeypatch, expected_faults):
    monkeypatch.setattr(Editor, step, lambda *args: 1 / 0)
    assert claude(provider, optimize=True).messages.create(**LONG_ASK).content[0].text == ANSWER
    assert (len(provider.received), len(stored())) == (1, 1)
    expected_faults.add("editing")


def test_bedrock_edits_are_signed_again(provider):
    boto = cachebill.wrap(bedrock_client(provider.url), optimize=True)
    turn = {"role": "user", "content": [{"text": PROMPT}]}
    list(boto.converse_stream(modelId=BEDROCK_CLAUDE, system=[{"text": HANDBOOK}], messages=[turn])["stream"])
    keys = {"aws_access_key": "AKIDPLANTED", "aws_secret_key": KEY, "aws_region": "us-east-1"}
    sdk = cachebill.wrap(
        anthropic.AnthropicBedrock(base_url=provider.url, **keys), provider="bedrock", optimize=True
    )
    sdk.messages.create(**LONG_ASK | {"model": BEDROCK_CLAUDE})
    assert all(
        is_marked(request) and is_signed_correctly(request, provider.url) for request in provider.received
    )

    sdk.with_options(aws_access_key="AKIDOTHER").messages.create(**LONG_ASK | {"model": BEDROCK_CLAUDE})
    assert "AKIDOTHER" in provider.received[-1].headers["authorization"] and len(stored()) == 3
    assert is_marked(provider.received[-1])


def fan_out_in_threads(provider):
    client = claude(provider, optimize=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: client.messages.create(**LONG_ASK), range(4)))


def fan_out_in_tasks(provider):
    async def ask():
        client = claude(provider, anthropic.AsyncAnthropic, optimize=True)
        await asyncio.gather(*(client.messages.create(**LONG_ASK) for _ in range(4)))

    asyncio.run(ask())


@pytest.mark.parametrize("fan_out", [fan_out_in_threads, fan_out_in_tasks])
@pytest.mark.parametrize(("limit", "least", "most"), [(10, 0.8, 5), (0.3, 0.1, 0.75)])
def test_parallel_calls_wait_for_the_first_answer_but_not_for_ever(
    fan_out, limit, least, most, provider, monkeypatch
):
    monkeypatch.setattr(send_plan, "HOLD_SECONDS", limit)
    provider.will(Reply(delay=0.8))
    fan_out(provider)
    first, *others = [request.time for request in provider.received]
    assert len(others) == 3 and all(least <= other - first < most for other in others)


def test_nobody_waits_behind_a_failed_call_an_unread_stream_or_another_prefix(provider):
    client = claude(provider, optimize=True)
    provider.will(Reply(delay=1), Reply(pause_after=0))
    with pytest.raises(anthropic.APITimeoutError):
        client.messages.create(**LONG_ASK, timeout=0.1)
    began = time.monotonic()
    with client.messages.create(**LONG_ASK, stream=True), ThreadPoolExecutor(2) as pool:
        client.messages.create(**LONG_ASK)
        provider.will(Reply(delay=0.5), Reply(delay=0.5))
        list(pool.map(lambda name: client.messages.create(**ASK, system=name + HANDBOOK), "ab"))
    assert time.monotonic() - began < 5 and provider.received[-1].time - provider.received[-2].time < 0.45


@pytest.fixture
def short_lived_cache(configure):
    configure('[[cache_rules]]\nhosts = ["anthropic"]\nshort_seconds = 1\n')


def pings(provider):
    return [request for request in provider.received if request.json.get("max_tokens") == 0]


@pytest.mark.usefixtures("short_lived_cache")
@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_pings_are_metered_and_stop_at_the_daily_cap(kind, provider):
    provider.reply_to = lambda request: Reply(usage=READ_BACK)
    client = claude(
        provider, kind, optimize=True, keep_warm=True, keep_warm_cap="0.0215", tags={"app": "shop"}
    )

    async def ask_and_idle():
        answer = client.messages.create(**LONG_ASK)
        if kind is anthropic.AsyncAnthropic:
            await answer
        await asyncio.sleep(2.1)

    asyncio.run(ask_and_idle())
    [ping] = pings(provider)
    assert ping.json["system"][0]["text"] == HANDBOOK and KEY in str(ping.headers)
    call = stored()[-1]
    assert call.tags == {"app": "shop", "cachebill": "keep-warm"} and call.autopilot_saving == -call.cost < 0


def test_what_was_learned_survives_a_restart_without_any_text(provider, monkeypatch, expected_faults):
    def restart(saves=True):
        for save in process.at_exit if saves else ():
            save()
        shared_optimizer.cache_clear()
        return claude(provider, optimize=True)

    def lifetime_after(pause):
        now[0] += pause
        client.messages.create(**LONG_ASK)
        return provider.received[-1].json["system"][0]["cache_control"].get("ttl", "5m")

    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    client = restart()
    lifetimes = [lifetime_after(1200) for _ in range(3)]
    assert (lifetimes[0], lifetimes[-1]) == ("5m", "1h")
    client = restart()
    assert lifetime_after(1200) == "1h"

    restart()
    [file] = (data_folder() / "learned").iterdir()
    assert b"handbook" not in file.read_bytes()
    file.write_bytes(b"damaged")
    client = restart(saves=False)
    assert lifetime_after(1200) == "1h"  # from the ledger's journal
    expected_faults.add("loading what was learned")


def test_stable_tools_go_out_in_one_order(provider):
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in "abc"]
    client = claude(provider, stable_tools=True)
    for order in (tools, tools[::-1]):
        client.messages.create(**ASK, tools=order)
    assert provider.received[0].body == provider.received[1].body


def routed(provider, **options):
    client = openai.OpenAI(api_key=KEY, base_url=provider.url, max_retries=0)
    cachebill.wrap(client, provider="openrouter", **options)
    messages = [{"role": "system", "content": HANDBOOK}, *MESSAGES]
    return lambda: client.chat.completions.create(model="anthropic/claude-sonnet-4.6", messages=messages)


@pytest.mark.parametrize(("served", "warns"), [("Amazon Bedrock", False), ("Google", True)])
def test_a_pin_is_checked_against_the_answer(served, warns, provider, caplog, expected_faults):
    provider.will(Reply(body=json.dumps({"provider": served, "usage": {"prompt_tokens": 5}}).encode()))
    routed(provider, pin="amazon-bedrock")()
    assert provider.received[0].json["provider"] == {"only": ["amazon-bedrock"], "allow_fallbacks": False}
    assert (served in caplog.text) == warns
    expected_faults.update(["pin"] * warns)


def test_a_pin_is_never_dropped(provider, expected_faults):
    provider.reply_to = refuse_markers
    ask = routed(provider, pin="anthropic", optimize=True)
    ask()
    ask()
    provider.will(Reply(404))
    with pytest.raises(openai.NotFoundError):
        ask()
    assert [request.json["provider"]["only"] for request in provider.received] == [["anthropic"]] * 4
    expected_faults.add("editing")


@pytest.mark.filterwarnings("ignore:Inheritance class")
@pytest.mark.parametrize(
    "name", ["anthropic", "chat-async", "responses", "google", "google-async", "converse"]
)
def test_effort_reaches_every_sdks_request(name, provider, connect):
    connect(name, effort="low").ask()
    [call] = stored()
    assert call.effort == "low" or call.effort.startswith("budget:")
    assert call.effort.removeprefix("budget:").encode() in provider.received[0].body


@pytest.mark.parametrize("options", [{"effort": "lots"}, {"keep_warm_cap": -1}, {"keep_warm_cap": "NaN"}])
def test_wrong_switches_are_told_at_once(options, provider):
    with pytest.raises(InputError):
        claude(provider, **options)


@pytest.mark.usefixtures("short_lived_cache")
def test_the_proxy_edits_holds_pings_resends_and_saves(provider, home):
    switches = ("--optimize", "--keep-warm", "--stable-tools", "--effort", "low")
    with running_proxy(home, "--upstream", f"anthropic={provider.url}", *switches) as proxy:

        def ask(_=None):
            url = f"{proxy.url}/anthropic/v1/messages"
            return httpx.post(
                url, json=LONG_ASK, headers={"x-api-key": KEY, "x-stainless-timeout": "600"}
            ).status_code

        provider.reply_to = lambda request: Reply(usage=READ_BACK)
        provider.will(Reply(delay=0.4, usage=WRITTEN))
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(ask, range(2))) == [200, 200]
        first, second = provider.received[:2]
        assert is_marked(first) and b'"low"' in first.body and second.time - first.time >= 0.4
        assert eventually(lambda: pings(provider))[0].headers["x-api-key"] == KEY

        provider.reply_to = refuse_markers
        assert ask() == 200
        resent = [request for request in provider.received if not is_marked(request)]
        assert [request.json["output_config"] for request in resent] == [{"effort": "low"}]
        assert proxy.stop() == 0
    assert any((data_folder() / "learned").iterdir())


def test_warm_marks_the_shared_part_and_asks_for_no_answer(provider):
    client = claude(provider, optimize=True)
    cachebill.warm(client, model=CLAUDE, system=HANDBOOK, stream=True, timeout=5)
    assert provider.received[0].json == {
        "model": CLAUDE,
        "max_tokens": 0,
        "system": [{"type": "text", "text": HANDBOOK, "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": "."}],
    }
    own = [{"type": "text", "text": HANDBOOK, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    asyncio.run(cachebill.warm(claude(provider, anthropic.AsyncAnthropic), **ASK, system=own))
    assert provider.received[1].json == ASK | {"system": own, "max_tokens": 0}
    assert len(stored()) == 2


def test_warm_uses_openais_own_option(provider):
    cachebill.warm(openai.OpenAI(api_key=KEY, base_url=provider.url), model="gpt-6.1-sol", input=HANDBOOK)
    assert provider.received[0].json["prompt_cache_options"] == {"prewarm": True}


@pytest.mark.parametrize(
    ("request_", "message"),
    [({}, "nothing to warm"), ({"system": HANDBOOK, "tool_choice": {"type": "any"}}, "tool_choice")],
)
def test_warm_explains_what_the_api_would_refuse(request_, message, provider):
    with pytest.raises(InputError, match=message):
        cachebill.warm(claude(provider), model=CLAUDE, **request_)
    assert not provider.received


def test_the_saving_that_is_stored_is_the_saving_on_the_bill():
    def bill(**switches):
        calls = []
        with RunningEmulator() as emulator:
            client = claude(emulator, on_call=calls.append, **switches)
            for number in range(12):
                client.messages.create(
                    **LONG_ASK | {"messages": [{"role": "user", "content": f"Why {number}?"}]}
                )
        return sum(call.cost for call in calls), sum(call.autopilot_saving or 0 for call in calls)

    (plain, _), (optimized, saving) = bill(), bill(optimize=True)
    assert optimized < plain / 3 and saving == pytest.approx(plain - optimized, rel=0.01)


def test_a_beta_flag_that_an_edit_needs_follows_the_clients_own(provider):
    turns = [*MESSAGES, {"role": "assistant", "content": ANSWER}, {"role": "user", "content": "And then?"}]
    for effort, messages in (("low", MESSAGES), ("high", turns)):
        ask = ASK | {"model": "claude-sonnet-5-5", "messages": messages}
        claude(provider, effort=effort).messages.create(**ask, extra_headers={"anthropic-beta": "z,a"})
    first, second = [request.headers["anthropic-beta"] for request in provider.received]
    assert first == "z,a" and second.startswith("z,a,mid-conversation")


@pytest.mark.parametrize("is_away", [False, True])
def test_no_marker_is_dropped_while_the_ledger_is_away(is_away, home, monkeypatch):
    def no_journal(*_):
        raise LedgerError("away")

    def answer(request):
        sent.append(b"cache_control" in request.content)
        return httpx.Response(200, content=reference.answer(now, json.loads(request.content)))

    if is_away:
        monkeypatch.setattr(Ledger, "journal", no_journal)
    sent, reference, now = [], Provider(), time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    client = cachebill.wrap(httpx.Client(transport=httpx.MockTransport(answer)), optimize=True)
    for number in range(30):
        now += 400
        body = marked(MODEL | {"system": f"{number} {HANDBOOK}", "messages": ASK["messages"]}, "s", "5m")
        client.post(ANTHROPIC.url, json=body)
    assert all(sent) == is_away
