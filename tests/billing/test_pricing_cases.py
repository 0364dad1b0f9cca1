"""Small calls whose right answer is worked out in the case itself."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

import cachebill
from cachebill.core.usage import TOKEN_KINDS

CASES = [
    json.loads(line) for line in Path(__file__).with_name("pricing_cases.jsonl").read_text().splitlines()
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_is_priced_exactly(case):
    call = cachebill.cost(
        case.get("response") or case["stream"], case["request"], case["url"], time=case["time"]
    )
    expected = case["expect"]
    assert {kind: getattr(call.tokens, kind) for kind in TOKEN_KINDS} == {k: expected[k] for k in TOKEN_KINDS}
    assert call.cost_usd == (expected["cost_usd"] and Decimal(expected["cost_usd"]))
    assert not call.estimated
    assert call.usage.lower_bound == (case["name"] == "anthropic-stream-cut-short")
