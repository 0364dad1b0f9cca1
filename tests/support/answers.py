"""Small answers of each dialect, and the recorded exchanges as priced calls."""

import json

import cachebill
from cachebill.billing.price import price
from cachebill.sources.read import read_calls

DAY = "2026-10-19T12:00:00Z"
ANTHROPIC = "https://api.anthropic.com/v1/messages"
OPENAI = "https://api.openai.com/v1/chat/completions"
OPENROUTER = "https://openrouter.ai/api/v1/chat/completions"
CORTECS = "https://api.cortecs.ai/v1/chat/completions"


def message(model="claude-sonnet-5-5", fresh=1000, output=100, **usage):
    return {
        "type": "message",
        "model": model,
        "usage": {"input_tokens": fresh, "output_tokens": output, **usage},
    }


def completion(model="gpt-5.4", prompt=1000, output=100, **usage):
    return {"model": model, "usage": {"prompt_tokens": prompt, "completion_tokens": output, **usage}}


def events(*payloads):
    return "".join(f"data: {json.dumps(payload)}\n\n" for payload in payloads)


def priced(answer, url=None, time=DAY, **options):
    return cachebill.cost(answer, url=url, time=time, **options)


def usd(answer, url=None, time=DAY, **options):
    """The computed cost as text, or None."""
    amount = priced(answer, url, time, **options).computed_usd
    return None if amount is None else f"{amount:f}"


def recorded(path):
    reading = read_calls([path])
    assert not reading.problems.warnings()
    for call in reading.calls:
        price(call)
    return reading.calls
