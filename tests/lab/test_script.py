"""The emulator follows a script, as the providers' own SDKs see it."""

import json

import anthropic
import httpx
import openai
import pytest
from google import genai

from cachebill.lab.emulator.provider import ANSWER

pytestmark = pytest.mark.filterwarnings("ignore:Inheritance class")

SCRIPT = {"steps": [{"tool": "read", "input": {"file": "f{n}"}, "tokens": 500, "repeat": 2}, {"tokens": 50}]}
SCHEMA = {"type": "object", "properties": {"file": {"type": "string"}}}
GO = [{"role": "user", "content": "Go."}]


def ask_claude(url, messages=GO, tools=({"name": "read", "input_schema": SCHEMA},), limit=4000):
    client = anthropic.Anthropic(base_url=url, api_key="dummy")
    asked = {"model": "claude-sonnet-5-5", "max_tokens": limit, "messages": messages, "tools": list(tools)}
    with client, client.messages.stream(**asked) as stream:
        return stream.get_final_message()


def messages_calls(url):
    return [(block.name, block.input) for block in ask_claude(url).content if block.type == "tool_use"]


def responses_calls(url):
    tools = [{"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}]
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy")
    with client, client.responses.stream(model="gpt-5.5", input=GO, tools=tools) as stream:
        output = stream.get_final_response().output
    return [(item.name, json.loads(item.arguments)) for item in output if item.type == "function_call"]


def chat_calls(url):
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA, "strict": True}}]
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy")
    with client, client.chat.completions.stream(model="gpt-5.5", messages=GO, tools=tools) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def gemini_calls(url):
    config = {"tools": [{"function_declarations": [{"name": "read", "parameters_json_schema": SCHEMA}]}]}
    with genai.Client(api_key="dummy", http_options={"base_url": url}) as client:
        chunks = client.models.generate_content_stream(model="gemini-2.5-pro", contents="Go.", config=config)
        return [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or []]


@pytest.mark.parametrize("calls", [messages_calls, responses_calls, chat_calls, gemini_calls])
def test_steps_come_in_order_and_with_their_size(emulator, calls):
    emulator.follow(SCRIPT)
    answers = [calls(emulator.url) for _ in range(4)]
    assert answers == [[("read", {"file": "f1"})], [("read", {"file": "f2"})], [], []]
    assert [call.tokens.output for call in emulator.calls] == pytest.approx([504, 504, 50, 7], abs=1)
    assert emulator.bill_usd == sum(call.cost_usd for call in emulator.calls) > 0


def test_summaries_and_side_requests_take_no_step(emulator):
    emulator.follow(SCRIPT | {"summary_tokens": 300})
    summary = ask_claude(emulator.url, [{"role": "user", "content": "Write a detailed summary."}])
    assert (summary.usage.output_tokens, summary.stop_reason) == (pytest.approx(300, abs=3), "end_turn")
    assert ask_claude(emulator.url, tools=()).content[0].text == ANSWER
    assert emulator.progress == {"steps": 0, "summaries": 1}


def test_the_output_limit_cuts_a_step_before_its_tool_call(emulator):
    emulator.follow(SCRIPT)
    answer = ask_claude(emulator.url, limit=100)
    assert (answer.usage.output_tokens, answer.stop_reason, len(answer.content)) == (100, "max_tokens", 1)


def test_a_bad_script_is_refused(emulator, cli, home):
    answer = httpx.post(f"{emulator.url}/_emulator/follow", json={"steps": [{"repeat": 0}]}, verify=False)
    assert answer.status_code == 400 and "steps[0].repeat" in answer.text
    (home / "script.json").write_text("steps:")
    result = cli("emulate", "--port", 0, "--script", "script.json")
    assert result.exit_code == 2 and "script.json: not a script" in result.stderr
