"""Our prices against other people's recorded calls."""

from support.answers import recorded

from cachebill.billing.gaps import why_costs_differ
from cachebill.core.money import USD
from cachebill.core.usage import NO_TOKENS


def test_most_answers_with_usage_get_a_cost(corpus):
    calls = recorded(corpus / "exchanges/usage.jsonl.gz")
    assert sum(call.tokens != NO_TOKENS and call.cost is not None for call in calls) >= 0.88 * 1528


def test_openrouter_and_xai_bills_are_matched_or_marked_estimated(corpus):
    calls = [c for c in recorded(corpus / "exchanges/billed.jsonl.gz") if c.provider in ("openrouter", "xai")]
    wrong = [c for c in calls if c.computed is None or abs(c.computed - c.reported) * 200 > c.reported]
    assert len(wrong) < 0.1 * len(calls)
    assert all(call.computed is None or call.estimated for call in wrong)


def test_perplexitys_bills_are_matched_within_its_rounding(corpus):
    calls = [c for c in recorded(corpus / "exchanges/billed.jsonl.gz") if c.provider == "perplexity"]
    assert len(calls) > 100
    assert not any(map(why_costs_differ, calls))


def test_evantos_stated_costs_are_matched_or_explained_by_the_upstream(corpus):
    calls = [call for call in recorded(corpus / "evanto/exchanges.jsonl.gz") if call.reported is not None]
    assert len(calls) > 20
    for call in calls:
        if reason := why_costs_differ(call):
            assert call.estimated
            assert (
                "listed price of" if call.provider == "cortecs" else f"price at {call.upstream}"
            ) in reason
        else:
            assert abs(call.computed - call.reported) < 3 * USD // 10**6
