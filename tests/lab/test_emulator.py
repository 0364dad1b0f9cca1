"""The emulator, as the providers' own SDKs see it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
from google import genai
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cachebill.core.errors import InputError
from cachebill.lab.emulator.provider import ANSWER

pytestmark = pytest.mark.filterwarnings("ignore:Inheritance class")

MANUAL = "All goods leave the harbour on Mondays. " * 500  # 5,000 tokens
MARKED = [{"type": "text", "text": MANUAL, "cache_control": {"type": "ephemeral"}}]
QUESTION = [{"role": "user", "content": "When?"}]
CLAUDE = {"model": "claude-sonnet-5-5", "max_tokens": 2000, "system": MARKED, "messages": QUESTION}
CHAT = {"model": "gpt-oss-120b", "messages": [{"role": "system", "content": MANUAL}, *QUESTION]}


@pytest.fixture
def claude(emulator):
    with anthropic.Anthropic(
        base_url=emulator.url, api_key="dummy", _strict_response_validation=True
    ) as client:
        yield client.messages


@pytest.fixture
def gpt(emulator):
    with openai.OpenAI(
        base_url=f"{emulator.url}/v1", api_key="dummy", _strict_response_validation=True
    ) as client:
        yield client


@pytest.fixture
def http(emulator):
    with httpx.Client(base_url=emulator.url, verify=False) as client:
        yield client


def cached(message):
    return message.usage.cache_creation_input_tokens, message.usage.cache_read_input_tokens


def test_a_hit_renews_an_entry_and_a_pause_ends_it(emulator, claude):
    assert cached(claude.create(**CLAUDE)) == (5000, 0)
    for _ in range(2):
        emulator.advance(290)
        assert cached(claude.create(**CLAUDE)) == (0, 5000)
    emulator.advance(310)
    assert cached(claude.create(**CLAUDE)) == (5000, 0)
    assert [call.cause for call in emulator.calls] == [None, None, None, "expired"]


def test_a_prefix_has_one_size_whatever_follows(claude):
    claude.create(**CLAUDE)
    longer = CLAUDE | {"messages": [{"role": "user", "content": "Why? " * 999}]}
    answer = claude.create(**longer)
    assert cached(answer) == (0, 5000)
    del longer["max_tokens"]
    assert claude.count_tokens(**longer).input_tokens == 5000 + answer.usage.input_tokens


def test_anthropic_streams_thinking_and_text(claude):
    with claude.stream(**CLAUDE, thinking={"type": "adaptive"}, output_config={"effort": "high"}) as stream:
        assert "".join(stream.text_stream) == ANSWER
        message = stream.get_final_message()
    assert [block.type for block in message.content] == ["thinking", "text"]
    assert message.content[0].signature and message.usage.output_tokens > 300
    assert cached(message) == (5000, 0)


def test_a_prewarm_writes_and_bills_no_output(claude):
    answer = claude.create(**CLAUDE | {"max_tokens": 0})
    assert (answer.content, answer.usage.output_tokens, cached(answer)) == ([], 0, (5000, 0))


def test_chat_streams_usage_only_when_asked(gpt):
    request = CHAT | {"model": "gpt-5-mini"}
    assert gpt.chat.completions.create(**request).choices[0].message.content == ANSWER
    chunks = list(gpt.chat.completions.create(**request, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER
    assert not any(chunk.usage for chunk in chunks)
    with gpt.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        assert stream.get_final_completion().usage.prompt_tokens_details.cached_tokens == 4992


def test_responses_write_unasked_and_stream(gpt):
    request = {"model": "gpt-6.1-sol", "instructions": MANUAL, "input": "When?"}
    request["reasoning"] = {"effort": "low", "summary": "auto"}
    first = gpt.responses.create(**request)
    assert (first.output_text, first.usage.input_tokens_details.cache_write_tokens) == (ANSWER, 5002)
    with gpt.responses.stream(**request) as stream:
        assert "".join(one.delta for one in stream if one.type == "response.output_text.delta") == ANSWER
        assert stream.get_final_response().usage.input_tokens_details.cached_tokens == 5002
    assert gpt.responses.input_tokens.count(**request).input_tokens == first.usage.input_tokens


def test_gemini_answers_streams_and_counts(emulator):
    with genai.Client(api_key="dummy", http_options={"base_url": emulator.url}) as client:
        config = {
            "system_instruction": MANUAL,
            "thinking_config": {"thinking_level": "low", "include_thoughts": True},
        }
        request = {"model": "gemini-3.8-flash", "contents": "When?"}
        assert client.models.generate_content(**request, config=config).text == ANSWER
        chunks = list(client.models.generate_content_stream(**request, config=config))
        assert "".join(chunk.text or "" for chunk in chunks) == ANSWER
        assert chunks[-1].usage_metadata.cached_content_token_count == 5002 - 2035
        assert client.models.count_tokens(**request).total_tokens == 5
        with pytest.raises(genai.errors.ClientError, match="minimal"):
            client.models.generate_content(
                **request, config={"thinking_config": {"thinking_level": "minimal"}}
            )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"system": MARKED * 5}, "at most 4"),
        ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, "1h marker after a 5m"),
        ({"output_config": {"effort": "minimal"}}, "does not take the effort"),
        ({"output_config": {"effort": "max"}, "thinking": {"type": "disabled"}}, "needs thinking"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "not a thinking budget"),
        ({"max_tokens": 0, "stream": True}, "cannot be combined"),
        ({"messages": []}, "messages"),
    ],
)
def test_it_rejects_what_the_provider_would(claude, change, message):
    with pytest.raises(anthropic.BadRequestError, match=message):
        claude.create(**CLAUDE | change)


def test_parallel_first_calls_all_write(emulator, http):
    emulator.latency = 0.5
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: http.post("/v1/messages", json=CLAUDE).json(), range(3)))
    assert [answer["usage"]["cache_creation_input_tokens"] for answer in answers] == [5000] * 3


def test_each_key_has_its_own_cache_and_none_is_logged(emulator, http):
    keys = ["secret-one", "secret-two", "secret-one"]
    answers = [http.post("/v1/messages", json=CLAUDE, headers={"x-api-key": key}).json() for key in keys]
    assert [answer["usage"]["cache_read_input_tokens"] for answer in answers] == [0, 0, 5000]
    assert "secret" not in emulator.log.read_text()


def test_a_router_rotates_unless_pinned_and_bills_by_upstream(emulator, http):
    emulator.plant(upstreams={"cheap": 1, "dear": 2})
    for pin in ({}, {}, {"allowed_providers": ["dear"]}):
        http.post("/cortecs/v1/chat/completions", json=CHAT | pin)
    calls = emulator.calls
    assert [(call.upstream, call.tokens.cache_read) for call in calls] == [
        ("cheap", 0),
        ("dear", 0),
        ("dear", 4992),
    ]
    assert [round(call.reported / call.computed, 2) for call in calls] == [1, 2, 2]


def test_it_is_controlled_over_http(http):
    began = http.get("/_emulator").json()["time"]
    assert http.post("/_emulator/advance", json={"seconds": 3600}).json()["time"] >= began + 3600
    assert http.post("/_emulator/plant", json={"minimum": 9}).json()["faults"]["minimum"] == 9
    assert http.post("/_emulator/reset").json()["faults"]["minimum"] is None
    for action, body in [
        ("advance", {"seconds": -1}),
        ("advance", {"seconds": 1e99}),
        ("plant", {"typo": 1}),
    ]:
        assert http.post(f"/_emulator/{action}", json=body).status_code == 400
    assert http.get("/v1/messages").status_code == 404


def test_a_wrong_fault_is_named(emulator):
    with pytest.raises(InputError, match="lifetime"):
        emulator.plant(lifetime=0)
    assert emulator.calls == []


NAMES = """model messages system tools input contents content role type text parts cache_control ttl thinking
effort output_config reasoning reasoning_effort provider only session_id prompt_cache_options
generationConfig"""
FIELDS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 2000) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=6,
)
ENDPOINTS = {
    "/v1/messages": CLAUDE | {"system": "Be brief."},
    "/openrouter/chat/completions": {"model": "claude-sonnet-5", "messages": QUESTION},
    "/v1/responses": {"model": "gpt-6.1-sol", "input": "When?"},
    "/v1beta/models/gemini-3.8-flash:generateContent": {"contents": [{"parts": [{"text": "When?"}]}]},
}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(changes=st.dictionaries(FIELDS, VALUES, min_size=1, max_size=2))
def test_any_body_is_answered_or_refused(http, changes):
    for path, body in ENDPOINTS.items():
        assert http.post(path, json=body | changes).status_code in (200, 400)


@pytest.mark.parametrize("body", [b"", b"[1]", b"\xff", b'{"messages":' + b"[" * 100_000], ids=range(4))
def test_a_body_that_is_no_request_is_refused(http, body):
    assert {http.post(path, content=body).status_code for path in ENDPOINTS} == {400}


def test_the_command_serves_its_faults_until_it_is_stopped():
    options = ["--port", "0", "--provider", "cortecs", "--swap-model", "other", "--upstream", "ovh=2"]
    with subprocess.Popen(
        [sys.executable, "-m", "cachebill", "emulate", *options], stderr=subprocess.PIPE
    ) as server:
        try:
            url = server.stderr.readline().decode().split()[2]
            answer = httpx.post(f"{url}/v1/chat/completions", json=CHAT, verify=False)
        finally:
            server.terminate()
    assert (answer.headers["x-cortecs-provider"], answer.headers["x-cortecs-model"]) == ("ovh", "other")
    assert (answer.json()["model"], server.returncode) == ("gpt-oss-120b", 0)


def test_loading_the_pytest_plugin_imports_nothing_else_of_ours():
    code = "import json, sys, cachebill.lab.pytest_plugin; print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    heavy = {name for name in modules if name.startswith(("cachebill", "aiohttp", "msgspec"))}
    assert heavy == {"cachebill", "cachebill.lab", "cachebill.lab.pytest_plugin"}
