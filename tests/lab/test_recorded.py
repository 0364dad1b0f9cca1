"""Verdicts on Evanto's recorded calls, against the figures that the study published."""

import json

import pytest

from cachebill.lab.claims.register import judge_archives

# Target, model, claim, status, and a figure of results.md (or of the data's README) that the verdict shows.
PUBLISHED = [
    ("anthropic", "claude-sonnet-5-5", "long_lifetime", "confirmed", "3,331 s"),
    ("anthropic", "claude-sonnet-5-5", "renewal", "confirmed", "3,663 s"),
    ("anthropic", "claude-sonnet-5-5", "minimum", "confirmed", "549"),
    (
        "anthropic",
        "claude-sonnet-5",
        "effort_change",
        "confirmed",
        "read 0 of 7,237 tokens; the control read 7,224",
    ),
    ("cortecs", "claude-sonnet-5", "model_served", "refuted", "claude-4-6-sonnet"),
    ("cortecs", "claude-sonnet-5", "pinned_routing", "confirmed", "amazon_ireland"),
    ("cortecs", "claude-sonnet-5", "stated_cost", "confirmed", "3 of 3"),
    ("cortecs", "gpt-oss-120b", "caching", "confirmed", "4,624"),
    ("cortecs", "gpt-oss-120b", "effort_change", "unmeasurable", "no hit"),
    ("cortecs", "gpt-oss-120b", "list_price", "deviates", "median +67.2%, from +65.5% to +172.7%"),
    ("cortecs", "gpt-oss-120b", "stated_cost", "deviates", "billed at the listed price of"),
    ("cortecs", "qwen3.8-27b", "caching", "refuted", "read 0"),
    ("cortecs", "qwen3.8-27b", "list_price", "deviates", "+33.2%"),
    ("eurouter", "claude-sonnet-5", "list_price", "confirmed", "+0.0%"),
    ("eurouter", "gpt-oss-120b", "caching", "unmeasurable", "another upstream"),
    ("eurouter", "gpt-oss-120b", "list_price", "deviates", "+148.7%"),
    ("gemini", "gemini-3.8-flash", "caching", "confirmed", "3,935"),
    ("gemini", "gemini-3.8-flash", "minimum", "confirmed", "3,684 tokens were not cached; 4,508"),
    ("ionos", "openai/gpt-oss-120b", "caching", "confirmed", "read 0"),
    ("mistral", "magistral-medium-latest", "caching", "confirmed", "5,760"),
    ("openai-chat", "gpt-5.6-luna", "caching", "confirmed", "4,574"),
    ("openai-responses", "gpt-5.6-luna", "effort_change", "confirmed", "the control read 4,572"),
    ("openai-responses", "gpt-6.1-sol", "minimum", "confirmed", "929"),
    ("openrouter", "anthropic/claude-sonnet-5", "pinned_routing", "confirmed", "Anthropic"),
    ("openrouter", "qwen/qwen3.8-27b", "caching", "confirmed", "6,016"),
    ("openrouter", "qwen/qwen3.8-27b", "list_price", "deviates", "+57.6%"),
    ("requesty", "fireworks/gpt-oss-120b", "caching", "confirmed", "4,639"),
    ("requesty", "anthropic/claude-sonnet-5", "list_price", "confirmed", "+0.0%"),
    ("xai", "grok-4.7", "effort_change", "confirmed", "read 1,152 of 5,809 tokens; the control read 5,760"),
    ("xai", "grok-4.7", "stated_cost", "confirmed", "5 of 5"),
]


@pytest.fixture
def register(corpus):
    claims = judge_archives([corpus / "evanto/exchanges.jsonl.gz"])
    return {(claim.target, claim.model, claim.name): claim for claim in claims}


def test_verdicts_agree_with_the_published_results(register):
    for *key, status, figure in PUBLISHED:
        claim = register[tuple(key)]
        assert claim.status == status and figure in claim.detail, claim


def test_the_answer_without_usage_is_no_evidence(register):
    assert not any("openai-responses-M4-002" in id_ for claim in register.values() for id_ in claim.call_ids)


def test_every_verdict_names_its_calls(register):
    assert all(bool(claim.call_ids) == (claim.status != "not_measured") for claim in register.values())


def test_a_log_that_no_experiment_made_can_be_judged(corpus, cli):
    claims = json.loads(cli("probe", "--from", corpus / "exchanges/sequences.jsonl.gz", "--json").stdout)[
        "claims"
    ]
    statuses = {
        claim["status"] for claim in claims if (claim["target"], claim["name"]) == ("anthropic", "caching")
    }
    assert "confirmed" in statuses and "refuted" not in statuses


def test_a_file_without_requests_is_refused(cli, home):
    (home / "notes.txt").write_text("nothing here")
    result = cli("probe", "--from", "notes.txt")
    assert result.exit_code == 2 and "found no calls" in result.stderr


def pair(size, reads, number, served="gpt-4o-2024-08-06"):
    """The same request twice, a second apart."""
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": f"{number} " * 2 * size}]}
    for step, read in enumerate(reads):
        usage = {
            "prompt_tokens": size,
            "completion_tokens": 1,
            "prompt_tokens_details": {"cached_tokens": read},
        }
        line = {
            "url": "https://api.openai.com/v1/chat/completions",
            "time": 1_790_000_000 + 9 * number + step,
        }
        yield json.dumps(line | {"request": request, "response": {"model": served, "usage": usage}})


def judged(home, *lines):
    (home / "log.jsonl").write_text("\n".join(lines))
    return {claim.name: claim for claim in judge_archives([home / "log.jsonl"])}


def test_one_miss_beside_a_hit_of_its_size_moves_no_minimum(home):
    assert judged(home, *pair(3000, (0, 0), 1), *pair(3020, (0, 2944), 2))["minimum"].status == "not_measured"
    assert judged(home, *pair(1500, (0, 0), 1), *pair(3020, (0, 2944), 2))["minimum"].measured == 2048


@pytest.mark.parametrize(("served", "status"), [("gpt-4o-0806", "confirmed"), ("gpt-4o-mini", "refuted")])
def test_a_release_of_the_model_is_no_swap(home, served, status):
    assert judged(home, *pair(2000, (0, 1920), 1, served))["model_served"].status == status
