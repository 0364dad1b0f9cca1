import json
import random
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.reference_cache import ANTHROPIC, OPENAI, bill, tool, write_log
from support.requests import meaning
from support.scenarios import conversation, questions

from cachebill.billing.price import price
from cachebill.cache.model.prompt_cache import PromptCache
from cachebill.cache.model.request import TokenEstimator
from cachebill.cache.simulate.floor import floor_cost
from cachebill.cache.simulate.policies import POLICIES
from cachebill.cache.simulate.run import Scenario, simulate
from cachebill.core.call import Call
from cachebill.core.prompt import Level, Lifetime, Marker, MarkerPlan, Prompt, PromptTree
from cachebill.core.usage import Tokens, Usage

_requests = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 200, 400, 2000, 4000, 50_000]),
        st.lists(st.integers(0, 1), min_size=1, max_size=6),
        st.dictionaries(st.integers(0, 5), st.sampled_from(Lifetime), max_size=4),
    ),
    max_size=25,
)


def traffic(provider, model, drawn):
    tree, estimator, now = PromptTree(), TokenEstimator(), 1.8e9
    for pause, choices, lifetimes in drawn:
        now, tip = now + pause, None
        for depth, choice in enumerate(choices):
            level = Level.MESSAGES if depth else Level.SYSTEM
            block = tree.block(bytes([depth, choice]), 2000 + 3000 * choice, level, "user", "text", True)
            tip = tree.node(tip, block, "messages", depth, 0)
        markers = tuple(Marker(*one) for one in sorted(lifetimes.items()) if one[0] < len(choices))
        call = Call("", now, provider, model, Usage(Tokens(tip.end // 4)), first_byte_ms=500)
        call.prompt = Prompt(
            tip, MarkerPlan(markers), "anthropic" if provider == "anthropic" else "responses"
        )
        price(call)
        yield estimator.request(call)


@given(st.sampled_from([("anthropic", "claude-sonnet-5"), ("openai", "gpt-6.1-sol")]), _requests)
def test_no_marker_only_policy_beats_the_floor(target, drawn):
    floor = floor_cost(simulate(traffic(*target, drawn)), lambda money, _: money)
    for make in POLICIES.values():
        assert (
            sum(one.input_cost for one in simulate(traffic(*target, drawn), Scenario(policy=make))) >= floor
        )


@given(_requests)
def test_the_model_bills_every_token_once(drawn):
    cache = PromptCache()
    for request in traffic("anthropic", "claude-sonnet-5", drawn):
        tokens = cache.serve(request)
        assert tokens.prompt == request.total
        assert min(tokens.input, tokens.cache_read, tokens.cache_write_short, tokens.cache_write_long) >= 0


@pytest.fixture
def replay(cli, tmp_path):
    def run(host, asks, *options):
        result = json.loads(
            cli("replay", write_log(tmp_path / "log.jsonl", host, asks), "--json", *options).stdout
        )
        return {row["policy"]: float(row["input_cost_usd"]) for row in result["policies"]} | result

    return run


@pytest.mark.parametrize("host", [ANTHROPIC, OPENAI], ids=lambda host: host.model)
def test_recipes_cost_what_the_reference_cache_bills(replay, host):
    costs = replay(host, conversation(host, marks={}))
    assert abs(costs["model_error"]) < 0.001
    assert costs["both"] == pytest.approx(float(bill(host, conversation(host))), rel=0.01)
    assert costs["floor"] <= costs["autopilot"] <= 1.1 * costs["floor"] < costs["no-cache"]


def test_autopilot_learns_the_long_lifetime_from_pauses(replay):
    costs = replay(ANTHROPIC, questions(ANTHROPIC, 120, gap=900))
    assert costs["autopilot"] < 1.3 * costs["system-long"] < costs["as-sent"] / 3


def test_autopilot_stops_marking_what_never_comes_back_in_time(replay):
    costs = replay(ANTHROPIC, questions(ANTHROPIC, 120, gap=9000))
    assert costs["autopilot"] < 1.05 * costs["no-cache"] < costs["as-sent"]


def test_autopilot_on_several_workers_shares_what_it_learns(replay):
    asks = questions(ANTHROPIC, 40, gap=900, marks={})
    one, many = (replay(ANTHROPIC, asks, "--workers", count)["autopilot"] for count in ("1", "16"))
    assert many == pytest.approx(one, rel=0.01)


@pytest.mark.parametrize("host", [ANTHROPIC, OPENAI], ids=lambda host: host.model)
def test_autopilot_on_several_workers_does_not_spoil_good_markers(replay, host):
    costs = replay(host, conversation(host, 30), "--workers", "8")
    assert costs["autopilot"] <= 1.001 * costs["as-sent"]


def test_only_a_workers_own_parallel_calls_are_held(replay):
    asks = questions(ANTHROPIC, 8, gap=0.05, marks={0: 300})
    one, many = (replay(ANTHROPIC, asks, "--workers", count) for count in ("1", "16"))
    assert 2 * one["autopilot"] < many["autopilot"] <= many["as-sent"]


def test_keep_warm_can_go_below_the_floor(replay):
    costs = replay(ANTHROPIC, questions(ANTHROPIC, 30, gap=5000, marks={0: 3600}))
    assert costs["keep-warm"] < costs["floor"] / 2


def test_stable_tools_help_every_policy_but_as_sent(replay):
    tools = [tool(name) for name in "abcdef"]
    asks = questions(ANTHROPIC, 12, tools=tuple(tools))
    shuffled = [ask.but(tools=tuple(random.Random(n).sample(tools, 6))) for n, ask in enumerate(asks)]
    costs = replay(ANTHROPIC, shuffled, "--stable-tools")
    assert costs["as-sent"] == pytest.approx(float(bill(ANTHROPIC, shuffled)), rel=0.001)
    assert costs["system"] == pytest.approx(float(bill(ANTHROPIC, asks)), rel=0.01)


def test_emit_keeps_order_and_meaning_and_holds_parallel_calls(cli, tmp_path):
    log = write_log(tmp_path / "log.jsonl", ANTHROPIC, questions(ANTHROPIC, 4, gap=0.1, marks={}))
    log.write_text("".join(reversed(log.read_text().splitlines(keepends=True))))
    assert cli("replay", log, "--policy", "autopilot", "--emit", tmp_path / "out.jsonl").exit_code == 0
    before, after = (
        [*map(json.loads, path.read_text().splitlines())] for path in (log, tmp_path / "out.jsonl")
    )
    assert [(x["id"], meaning(x["request"])) for x in after] == [
        (x["id"], meaning(x["request"])) for x in before
    ]
    assert all("cache_control" in line["request"]["system"][0] for line in after)
    assert {line["time"][17:21] for line in after[:3]} == {"00.8"}


@pytest.mark.parametrize("policy", ["top-level", "both"])
def test_emit_marks_the_last_block_where_the_api_has_no_top_level_marker(cli, tmp_path, policy):
    line = {
        "url": "https://bedrock-runtime.us-east-1.amazonaws.com/model/anthropic.claude-haiku-4-5/converse",
        "request": {"messages": [{"role": "user", "content": [{"text": "word " * 6000}]}]},
        "response": {"usage": {"inputTokens": 6000, "outputTokens": 1}, "stopReason": "end_turn"},
    }
    (log := tmp_path / "log.jsonl").write_text(json.dumps(line) + "\n")
    assert cli("replay", log, "--policy", policy, "--emit", tmp_path / "out.jsonl").exit_code == 0
    emitted = json.loads((tmp_path / "out.jsonl").read_text())
    assert "cachePoint" in emitted["request"]["messages"][0]["content"][-1]


def test_emit_refuses_to_overwrite_its_input(cli, tmp_path):
    log = write_log(tmp_path / "log.jsonl", ANTHROPIC, questions(ANTHROPIC, 2))
    before = log.read_bytes()
    assert cli("replay", log, "--policy", "system", "--emit", log).exit_code == 2
    assert log.read_bytes() == before


def test_counters_compare_lifetimes_and_keep_warm(cli, unpacked):
    result = json.loads(cli("replay", unpacked("claude-code"), "--json").stdout)
    savings = {row["policy"]: Decimal(row["saving_usd"]) for row in result["policies"]}
    assert savings["keep-warm"] > savings["as-sent"] == 0 > savings["short-lifetime"] > savings["no-cache"]
    assert "autopilot" not in savings


def test_autopilot_writes_no_question_for_the_sake_of_instructions_that_take_no_marker():
    tree, estimator, policy = PromptTree(), TokenEstimator(), POLICIES["autopilot"]()
    rules = tree.block(b"rules", 20_000, Level.SYSTEM, "system", "text", False)
    written = []
    for n in range(30):
        question = tree.block(bytes([n]), 80, Level.MESSAGES, "user", "text", True)
        tip = tree.node(tree.node(None, rules, "instructions", 0, -1), question, "input", 0, 0)
        call = Call("", 1.8e9 + 300 * n, "openai", OPENAI.model, Usage(Tokens(5020)))
        call.prompt = Prompt(tip, MarkerPlan(), "responses")
        price(call)
        written.append(policy.serve(estimator.request(call)).written)
    assert written[0] and written[15:].count(0) >= 12
