"""`cachebill.instrument` meters each call to a model once, whoever sends it, and leaves all else alone."""

import asyncio
import gzip
import json
import subprocess
import sys
import urllib.request
from types import ModuleType
from unittest import mock

import aiohttp
import httpx
import pytest
import requests
import urllib3
from support.live import ASK, BEDROCK_CLAUDE, KEY, SDKS, Sdk, stored
from support.provider import ANSWER, FRESH, OUTPUT, READ, Reply

import cachebill
from cachebill.core.usage import Tokens
from cachebill.live.adapters import libraries
from cachebill.live.runtime.hooks import when_imported

BILLED = Tokens(input=FRESH, cache_read=READ, output=OUTPUT)
LONG = ASK | {"system": "Answer from the handbook. " * 400}
pytestmark = pytest.mark.filterwarnings("ignore:Inheritance class")


@pytest.mark.parametrize("name", SDKS)
def test_a_client_made_before_is_metered_and_a_wrapped_one_counts_once(name, provider, connect):
    earlier = Sdk(name, provider.url)
    seen = []
    cachebill.instrument(tags={"app": "shop", "by": "process"}, on_call=seen.append)
    for sdk in (earlier, connect(name, tags={"by": "client"})):
        assert ANSWER in str(sdk.ask())
        assert sdk.stream() >= 4
    earlier.close()

    calls = stored()
    assert len(calls) == len(seen) == len(provider.received) == 4
    assert [call.tags for call in calls] == [
        {"app": "shop", "by": by} for by in ["process"] * 2 + ["client"] * 2
    ]
    assert {(call.tokens, call.usage.lower_bound) for call in calls} == {(BILLED, False)}
    assert len({call.provider for call in calls}) == 1
    assert all("tests/support/live.py:" in call.site for call in calls)


def with_aiohttp(read):
    async def post(url, body):
        base, version, path = url.partition("/v1")
        async with (
            aiohttp.ClientSession(base) as session,
            session.post(version + path, json=body) as response,
        ):
            return await read(response)

    return lambda url, body: asyncio.run(post(url, body))


async def joined(chunks):
    return b"".join([chunk[0] if isinstance(chunk, tuple) else chunk async for chunk in chunks])


def urlopen(url, body):
    return urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode()))


LIBRARIES = {
    "httpx": lambda url, body: httpx.post(url, json=body, verify=False).content,
    "requests": lambda url, body: requests.post(url, json=body).content,
    "requests lines": lambda url, body: b"".join(requests.post(url, json=body, stream=True).iter_lines(64)),
    "urllib3": lambda url, body: urllib3.request("POST", url, json=body).data,
    "urllib": lambda url, body: urlopen(url, body).read(),
    "urllib lines": lambda url, body: b"".join(urlopen(url, body)),
    "aiohttp": with_aiohttp(lambda response: response.read()),
    "aiohttp lines": with_aiohttp(lambda response: joined(response.content)),
    "aiohttp chunked": with_aiohttp(lambda response: joined(response.content.iter_chunked(50))),
    "aiohttp chunks": with_aiohttp(lambda response: joined(response.content.iter_chunks())),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_plain_http_library_is_metered_and_edited(library, provider, eager_autopilot):
    cachebill.instrument(provider="anthropic", optimize=True, record="calls.jsonl")
    url = f"{provider.url}/v1/messages"
    provider.will(Reply(), Reply(), Reply(gzip=True))
    answers = [LIBRARIES[library](url, body) for body in (LONG, LONG | {"stream": True}, LONG)]
    if library in ("urllib", "urllib lines"):
        answers.append(gzip.decompress(answers.pop()))
    assert ANSWER.encode() in answers[0] and b"message_stop" in answers[1] and ANSWER.encode() in answers[2]
    assert [(call.tokens, call.usage.lower_bound) for call in stored()] == [(BILLED, False)] * 3
    assert b"cache_control" in provider.received[-1].body
    assert provider.received[-1].headers["content-type"] == provider.received[0].headers["content-type"]


@pytest.mark.parametrize("library", ["httpx", "requests", "urllib", "aiohttp"])
def test_other_requests_are_not_touched(library, provider, home):
    cachebill.instrument(optimize=True, record="calls.jsonl")
    others = {
        "/v1/channels/7/messages": {"content": "hello"},
        "/v1/surveys/responses": {"model": "Corolla"},
        "/v1/cars/rerank": {"model": {"year": 2020}, "input": "cheap"},
        "/v1/chain/invoke": {"input": "hello"},
        "/v1/orders": LONG,
        "/v1/messages/count_tokens": LONG,
    }
    provider.reply_to = lambda _: Reply(body=b'{"usage": {"input_tokens": 5, "output_tokens": 5}}')
    for path, body in others.items():
        LIBRARIES[library](provider.url + path, body)
    assert [request.json for request in provider.received] == list(others.values())
    assert stored() == [] and (home / "calls.jsonl").read_bytes() == b""


def test_a_model_call_does_not_draw_in_later_posts_to_its_address(provider):
    cachebill.instrument()
    url = f"{provider.url}/v1/messages"
    requests.post(url, json=ASK)
    provider.reply_to = lambda _: Reply(body=b"{}")
    with cachebill.budget(usd=0):
        requests.post(url, json={"text": "hello"})
        requests.post(url, files={"attachment": b"a picture"})
    assert (len(provider.received), len(stored())) == (3, 1)


def test_aiohttp_still_raises_for_a_status(provider):
    async def post():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            with pytest.raises(aiohttp.ClientResponseError, match="429"):
                await session.post(f"{provider.url}/v1/messages", json=ASK)

    cachebill.instrument()
    provider.will(Reply(429))
    asyncio.run(post())
    assert [(call.status, call.cost) for call in stored()] == [(429, 0)]


def test_a_metered_transport_keeps_its_options_behind_another(provider):
    class Retrying(httpx.BaseTransport):
        def __init__(self, inner):
            self.inner = inner

        def handle_request(self, request):
            return self.inner.handle_request(request)

    cachebill.instrument(tags={"app": "shop"})
    inner = cachebill.transport(httpx.HTTPTransport(verify=False), tags={"team": "search"})
    httpx.Client(transport=Retrying(inner)).post(f"{provider.url}/v1/messages", json=ASK)
    assert [call.tags for call in stored()] == [{"app": "shop", "team": "search"}]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_copy_of_a_client_that_signs_for_aws_is_metered_and_edited(provider, is_wrapped):
    from anthropic import AnthropicBedrock

    client = AnthropicBedrock(
        aws_access_key="AKID", aws_secret_key=KEY, aws_region="us-east-1", base_url=provider.url
    )
    options = {"provider": "bedrock", "optimize": True}
    cachebill.wrap(client, **options) if is_wrapped else cachebill.instrument(**options)
    for _ in range(3):
        client.with_options(timeout=9).messages.create(**LONG | {"model": BEDROCK_CLAUDE})
    assert [call.tokens for call in stored()] == [BILLED] * 3
    assert b"cache_control" in provider.received[-1].body
    assert provider.received[-1].headers["authorization"].startswith("AWS4-")


def test_a_hook_that_cannot_attach_says_so(caplog, expected_faults):
    libraries._attach("Client", "_transport_for_url", print, ModuleType("httpx"))
    assert "httpx: this version has no Client._transport_for_url to hook" in caplog.text
    expected_faults.add("httpx")


def test_a_module_that_is_imported_later_looks_as_it_would(home, monkeypatch):
    (home / "imported_later.py").write_text("value = 1")
    monkeypatch.syspath_prepend(home)
    seen = []
    when_imported("imported_later", lambda module: seen.append(module.value))
    import imported_later

    assert seen == [1] and type(imported_later.__spec__.loader).__name__ == "SourceFileLoader"


def test_calls_are_stored_when_a_server_raises_sigterm_again(provider):
    program = f"""
import signal
before = signal.signal(signal.SIGTERM, print)
import cachebill
cachebill.instrument()
import requests
requests.post("{provider.url}/v1/messages", json={ASK})
signal.signal(signal.SIGTERM, before)
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == -15
    assert len(stored()) == 1


def test_a_hooked_async_method_is_still_mocked_as_one():
    cachebill.instrument()
    with cachebill.tags(app="shop"), mock.patch("aiohttp.ClientSession._request") as request:
        assert isinstance(request, mock.AsyncMock)
        assert isinstance(mock.MagicMock(spec=asyncio.Queue).get, mock.AsyncMock)
