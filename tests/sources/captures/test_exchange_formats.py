import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.logs import MODEL, answer, assistant_line, exchange, write

from cachebill.core.call import Exchange
from cachebill.core.prompt import PromptTree
from cachebill.sources.captures.exchange_log import to_line
from cachebill.sources.io.problems import Problems
from cachebill.sources.read import read_calls, read_exchanges

REQUEST = {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}


def calls_of(folder, *files):
    return read_calls([write(folder / f"{n}.jsonl", *lines) for n, lines in enumerate(files)]).calls


def test_lines_are_one_call_only_when_id_time_and_url_agree(home):
    elsewhere = exchange("a", url="https://example.com/v1/messages")
    fuller = exchange("a", response=answer(output=500))
    calls = calls_of(home, [exchange("a"), exchange("a", 5), elsewhere], [fuller])
    assert [call.tokens.output for call in calls] == [500, 100, 100]


def test_equal_lines_without_ids_are_separate_calls_but_a_copied_file_adds_none(home):
    line = {"url": "https://api.anthropic.com/v1/messages", "response": answer(id=None)}
    assert len(calls_of(home, [line] * 3, [line] * 3)) == 3


def test_formats_share_a_call_when_response_id_and_input_agree(home):
    logged = [exchange(id, response=answer("redacted"), tags={"app": "shop"}) for id in "ab"]
    transcript = [assistant_line(answer("redacted", output=700)), assistant_line(answer("other"))]
    calls = calls_of(home, logged, transcript)
    assert [call.tokens.output for call in calls] == [700, 100, 100]
    assert (calls[0].tags, calls[0].project) == ({"app": "shop", "agent": "claude-code"}, "shop")


def test_calls_without_a_time_keep_their_place(home):
    lines = [exchange("c", 9), exchange("d", time=None), exchange("a", 1), exchange("b", time=None)]
    assert [call.id for call in calls_of(home, lines)] == list("abcd")


def test_tags_of_any_type_become_text(home):
    (call,) = calls_of(home, [exchange(7, tags={"customer": 42, "trial": True, "team": None})])
    assert (call.id, call.tags) == ("7", {"customer": "42", "trial": "true"})


@given(st.text(), st.binary(min_size=1).map(b"\0".__add__) | st.text(min_size=1).map(str.encode))
def test_a_written_exchange_reads_back(tmp_path_factory, text, stream):
    body = json.dumps({"z": text, "a": 1.50}, indent=2).encode()
    sent = Exchange(url="https://h/v1", id="i", started=1.8e9, request=body, stream=stream, tags={"t": text})
    path = tmp_path_factory.mktemp("log") / "log"
    path.write_bytes(to_line(sent))
    (back,) = read_exchanges([path], Problems())
    assert (back.id, back.started, back.stream, back.tags) == ("i", 1.8e9, stream, sent.tags)
    assert list(json.loads(bytes(back.request)).items()) == [("z", text), ("a", 1.5)]


def test_a_written_line_holds_no_credential():
    headers = {"Authorization": "SECRET", "x-goog-api-key": "SECRET", "anthropic-beta": "fast"}
    line = to_line(
        Exchange(url="https://me:SECRET@h/v1?key=SECRET", request_headers=headers, response=b"<html>")
    )
    assert json.loads(line) == {
        "url": "https://h/v1",
        "status": 200,
        "request_headers": {"anthropic-beta": "fast"},
    }


def test_a_bare_response_seen_twice_counts_once(home):
    calls = calls_of(home, [answer("m1"), answer("m2"), answer("m1"), answer("m2", output=5)])
    assert [(call.id, call.source) for call in calls] == [("m1", "response"), *[("m2", "response")] * 2]


def test_the_chunks_of_a_stream_are_one_call(home):
    chunks = [
        {
            "responseId": "r",
            "modelVersion": "gemini-2.5-pro",
            "candidates": [{"finishReason": reason}],
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": output},
        }
        for reason, output in ((None, 1), ("STOP", 8))
    ]
    events = [b"data: " + json.dumps(chunk).encode() + b"\n" for chunk in chunks]
    for lines in ([chunks], events):
        assert [call.tokens.output for call in calls_of(home, lines)] == [8]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (json.dumps(REQUEST, indent=1), [1]),
        (json.dumps([REQUEST] * 2), [1, 1]),
        (f"{json.dumps(REQUEST)}\n" * 2, [1, 2]),
    ],
    ids=["one", "array", "lines"],
)
def test_bare_requests_are_calls_without_usage_that_know_their_place(home, content, lines):
    (home / "requests").write_text(content)
    calls = read_calls(["requests"], PromptTree()).calls
    assert [(call.file, call.line) for call in calls] == [("requests", line) for line in lines]
    assert all(call.usage is None and call.source == "request" and call.prompt for call in calls)


CASSETTES = {
    "go-vcr-gemini.yaml": [38],
    "httpmock-xai.yaml": [199],
    "ruby-vcr-openrouter.yml": [14],
    "vcrpy-bedrock-eventstream.yaml": [70],
    "vcrpy-old-httpx.yaml": [2],
    "vcrpy-sse.yaml": [21],
}


def test_every_recorded_cassette_gives_calls_with_usage(corpus):
    for path in (corpus / "raw/cassettes").iterdir():
        reading = read_calls([path], PromptTree())
        prompts = [call.tokens.prompt for call in reading.calls]
        assert prompts and all(prompts) and not reading.problems.warnings(), path
        assert prompts == CASSETTES.get(path.name, prompts)


def test_a_cassette_in_yaml_or_json_skips_other_requests_and_reports_bad_ones(home):
    def interaction(method, body):
        request = {
            "method": method,
            "uri": "https://api.anthropic.com/v1/messages",
            "body": json.dumps(REQUEST),
        }
        return {"request": request, "response": {"status": {"code": 200}, "body": body}}

    good = {"string": json.dumps(answer())}
    items = [
        interaction("GET", good),
        interaction("POST", {"base64_string": "H4sIAAAA"}),
        interaction("POST", good),
    ]
    as_yaml = write(home / "c.yaml", b"interactions:", *(b"- " + json.dumps(item).encode() for item in items))
    for path, line in ((as_yaml, 4), (write(home / "c.json", {"interactions": items}), 1)):
        reading = read_calls([path])
        assert ([call.line for call in reading.calls], reading.problems.broken) == ([line], 1)


def test_the_claude_trace_capture_has_prompts_and_timings(corpus):
    calls = read_calls([corpus / "logs/claude-trace"], PromptTree()).calls
    assert (len(calls), sum("haiku" in call.model for call in calls)) == (64, 47)
    assert all(call.prompt and call.usage and call.first_byte_ms for call in calls)


def test_a_bare_request_whose_model_was_in_the_url_still_has_a_prompt(home):
    (call,) = read_calls([write(home / "r", {"contents": [{"parts": [{"text": "Hi"}]}]})], PromptTree()).calls
    assert (call.provider, call.prompt.tip.block.text) == ("gemini", b"Hi")


def test_a_call_whose_request_cannot_be_split_is_still_counted(home):
    request = REQUEST | {"messages": REQUEST["messages"] * 100_001}
    reading = read_calls([write(home / "log", exchange(request=request))], PromptTree())
    assert [(call.tokens.input, call.prompt) for call in reading.calls] == [(1000, None)]
    assert "its prompt, as the request has more than 100,000 blocks" in reading.problems.flaws[0]
