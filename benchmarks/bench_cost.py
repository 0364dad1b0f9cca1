"""`cachebill.cost()` on a parsed answer, against genai-prices' extract and price."""

from collections.abc import Iterator
from functools import partial

import genai_prices

import cachebill
from benchmarks.harness import Bench, Row, cpu_microseconds
from cachebill.billing.price import price

# Name, URL, the peer's name for the dialect, and the answer.
ANSWERS = [
    (
        "Anthropic",
        "https://api.anthropic.com/v1/messages",
        "default",
        {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "claude-sonnet-5-5",
            "content": [{"type": "text", "text": "Hi."}],
            "stop_reason": "end_turn",
            "usage": {
                "input_tokens": 14,
                "cache_read_input_tokens": 30_000,
                "cache_creation_input_tokens": 900,
                "cache_creation": {"ephemeral_5m_input_tokens": 900, "ephemeral_1h_input_tokens": 0},
                "output_tokens": 420,
                "service_tier": "standard",
            },
        },
    ),
    (
        "OpenAI Chat",
        "https://api.openai.com/v1/chat/completions",
        "chat",
        {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "model": "gpt-5.4-mini-2026-03-17",
            "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hi."}}],
            "usage": {
                "prompt_tokens": 12_000,
                "completion_tokens": 900,
                "total_tokens": 12_900,
                "prompt_tokens_details": {"cached_tokens": 10_240},
                "completion_tokens_details": {"reasoning_tokens": 640},
            },
        },
    ),
    (
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta/models/gemini-3.5-flash:generateContent",
        "default",
        {
            "candidates": [{"content": {"role": "model", "parts": [{"text": "Hi."}]}}],
            "modelVersion": "gemini-3.5-flash",
            "usageMetadata": {
                "promptTokenCount": 20_000,
                "cachedContentTokenCount": 16_000,
                "candidatesTokenCount": 150,
                "thoughtsTokenCount": 1850,
                "totalTokenCount": 22_000,
            },
        },
    ),
]


def run(bench: Bench) -> Iterator[Row]:
    repeats = max(20, int(1000 * bench.scale))
    for name, url, flavor, answer in ANSWERS:
        ours, theirs = partial(cachebill.cost, answer, url=url), partial(_peer_cost, answer, url, flavor)
        if ours().cost_usd != theirs():
            raise RuntimeError(f"{name}: the two prices differ")
        timings = cpu_microseconds(ours, 10 * repeats), cpu_microseconds(theirs, repeats)
        yield Row(f"cost(), {name}", "µs", timings[0], "genai-prices", timings[1])
    call = cachebill.cost(ANSWERS[0][-1])
    yield Row("pricing a call already read", "µs", cpu_microseconds(partial(price, call), 10 * repeats))


def _peer_cost(answer: dict[str, object], url: str, flavor: str) -> object:
    return (
        genai_prices.extract_usage(answer, provider_api_url=url, api_flavor=flavor).calc_price().total_price
    )
