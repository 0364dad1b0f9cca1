"""Scenarios against agents that are really run again, and billed by the reference cache."""

import json
import random
from dataclasses import replace
from decimal import Decimal
from statistics import median

import pytest
from support.logs import write
from support.reference_cache import ANTHROPIC, GEMINI, OPENAI, OPENAI_OLD, SONNET_5_5, bill, exchanges, words
from support.scenarios import questions
from support.tool_loops import UNUSED, Agent

AGENT = Agent(steps=(90, 30, 8))
LOGS = {
    "anthropic": (AGENT, Agent.write_bodies),
    "openai": (AGENT.but(host=OPENAI, seed=12), Agent.write_bodies),
    "automatic": (AGENT.but(host=OPENAI_OLD, seed=13), Agent.write_bodies),
    "gemini": (AGENT.but(host=GEMINI, seed=14), Agent.write_bodies),
    "transcripts": (AGENT.but(seed=15, seconds=3600), Agent.write_transcripts),
}
TENTH = Decimal("0.1")


@pytest.fixture
def scenario(cli):
    def run(log, *options):
        result = json.loads(cli("replay", log, "--policy", "as-sent", "--json", *options).stdout)
        row = result["policies"][-1]
        assert row["policy"] == "scenario"
        amounts = {key[:-4]: value and Decimal(value) for key, value in row.items() if key.endswith("_usd")}
        return amounts | {"notes": " ".join(result["notes"])}

    return run


@pytest.mark.parametrize("name", LOGS)
def test_clearing(home, scenario, name):
    agent, written = LOGS[name]
    forecast = scenario(written(agent, home / "log"), "--clear-at", "50k")
    assert forecast["saving"] == pytest.approx(agent.bill - agent.but(clear_at=50_000).bill, rel=TENTH)


@pytest.mark.parametrize("host", [ANTHROPIC, OPENAI_OLD], ids=lambda host: host.model)
def test_clearing_what_a_sliding_window_drops_later(home, scenario, host):
    agent = Agent(host, steps=(60,), pauses=0, window=20)
    forecast = scenario(agent.write_bodies(home / "log"), "--clear-at", "25k")
    assert forecast["saving"] == pytest.approx(agent.bill - agent.but(clear_at=25_000).bill, rel=TENTH)


@pytest.mark.parametrize("name", LOGS)
def test_compacting_earlier_follows_the_agents_own_compactions(home, scenario, name):
    agent, written = LOGS[name]
    agent = agent.but(compact_at=80_000)
    forecast = scenario(written(agent, home / "log"), "--compact-at", "40k")
    assert forecast["saving"] == pytest.approx(agent.bill - agent.but(compact_at=40_000).bill, rel=TENTH)
    assert "your own" in forecast["notes"]


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("habits", [{"summary": 2500}, {"summary": 7000, "rereads": 6000}], ids=str)
def test_without_own_compactions_the_range_holds_the_saving(home, scenario, name, habits):
    agent, written = LOGS[name]
    again = agent.but(compact_at=60_000, **habits)
    forecast = scenario(written(agent, home / "log"), "--compact-at", "60k")
    assert forecast["low"] < agent.bill - again.bill < forecast["high"]
    assert "defaults" in forecast["notes"]


def test_an_agent_that_reads_much_again_is_forecast_to(home, scenario):
    agent = AGENT.but(steps=(90,) * 5, compact_at=90_000, rereads=15_000)
    forecast = scenario(agent.write_transcripts(home / "log"), "--compact-at", "60k")
    saving = agent.bill - agent.but(compact_at=60_000).bill
    assert abs(forecast["saving"] - saving) < agent.bill / 20
    assert forecast["low"] < saving < forecast["high"]


def test_starting_afresh_after_the_cache_has_expired(home, scenario):
    agent = AGENT.but(summary=5000, pauses=0.06)
    forecast = scenario(agent.write_bodies(home / "log"), "--restart-at", "30k")
    again = agent.but(restart_at=30_000, rereads=2500)
    assert again.bill < agent.bill * Decimal("0.8")
    assert forecast["cost"] == pytest.approx(again.bill, rel=TENTH)


@pytest.mark.parametrize("name", list(LOGS)[:4])
def test_leaving_out_unused_tools(home, scenario, name):
    agent, written = LOGS[name]
    forecast = scenario(written(agent, home / "log"), "--drop-unused-tools")
    again = agent.but(tools=tuple(tool for tool in agent.tools if tool not in UNUSED))
    assert forecast["saving"] == pytest.approx(agent.bill - again.bill, rel=TENTH)


def test_a_limit_that_is_never_reached_saves_nothing(home, scenario):
    forecast = scenario(AGENT.write_bodies(home / "log"), "--compact-at", "900k", "--clear-at", "900k")
    assert (forecast["saving"], forecast["cost"]) == (0, AGENT.bill)


def test_another_model_has_its_own_minimum_and_prices(home, scenario):
    asks = [ask.but(system=(words(700, "rules"),)) for ask in questions(ANTHROPIC)]
    log = write(home / "log.jsonl", *exchanges(ANTHROPIC, asks))
    assert bill(SONNET_5_5, asks) < bill(ANTHROPIC, asks) / 2
    forecast = scenario(log, "--model", SONNET_5_5.model)
    assert forecast["input_cost"] == pytest.approx(bill(SONNET_5_5, asks), rel=TENTH)


def test_another_maker_has_its_own_tokenizer_and_cache(home, scenario):
    asks = [ask.but(at=ask.at * 20) for ask in questions(ANTHROPIC)]  # ten minutes apart
    forecast = scenario(write(home / "log.jsonl", *exchanges(ANTHROPIC, asks)), "--model", OPENAI.model)
    assert forecast["input_cost"] == pytest.approx(bill(OPENAI, asks) * 4568 / 7229, rel=Decimal("0.02"))
    assert "0.63 tokens for each" in forecast["notes"]


def test_another_tokenizer_can_pass_a_price_cliff(home, scenario):
    def cost(tokens):
        asks = [questions(ANTHROPIC)[0].but(system=(words(tokens, "rules"),))]
        log = write(home / "log.jsonl", *exchanges(replace(ANTHROPIC, model="claude-sonnet-5"), asks))
        return scenario(log, "--model", "gemini-2.5-pro")["input_cost"] / tokens

    assert cost(250_000) == pytest.approx(2 * cost(230_000), rel=Decimal("0.01"))


@pytest.mark.parametrize(
    ("option", "factor"), [(("--tier", "batch"), "0.5"), (("--provider", "vertex"), "1")]
)
def test_another_tier_or_host(home, scenario, option, factor):
    agent = AGENT.but(steps=(20,))
    forecast = scenario(agent.write_bodies(home / "log"), *option)
    assert forecast["cost"] == pytest.approx(agent.bill * Decimal(factor), rel=Decimal("0.01"))


@pytest.mark.parametrize("option", [("--model", "no-such"), ("--provider", "openai"), ("--tier", "gold")])
def test_an_unknown_target_is_an_error(home, cli, option):
    result = cli("replay", AGENT.but(steps=(3,)).write_bodies(home / "log"), *option)
    assert result.exit_code == 2
    assert option[1] in result.stderr


def test_effort_takes_the_reasoning_seen_at_that_level_or_is_unknown(home, scenario):
    asks = [ask.but(effort=("low", "high")[n > 3], at=n * 4000) for n, ask in enumerate(questions(OPENAI))]
    lines = list(exchanges(OPENAI, asks))
    for ask, line in zip(asks, lines, strict=True):
        thought = 100 if ask.effort == "low" else 1100
        line["response"]["usage"] |= {"output_tokens": 20 + thought}
        line["response"]["usage"]["output_tokens_details"] = {"reasoning_tokens": thought}
    log = write(home / "log.jsonl", *lines)
    assert scenario(log, "--effort", "low")["saving"] == Decimal(4 * 1000 * 10) / 10**6
    unknown = scenario(log, "--effort", "medium")
    assert unknown["saving"] is None
    assert "unknown" in unknown["notes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "recorded_at"), [("clear_at", 0), ("compact_at", 0), ("compact_at", 100_000)]
)
def test_random_agents(home, scenario, policy, recorded_at):
    """Run it with `-s` for the figures of docs/measurements.md."""
    choose, bills, savings, in_range = random.Random(2027), [], [], 0
    for number, (agent, written) in enumerate([*LOGS.values()] * 3):
        agent = agent.but(seed=2000 + number, steps=(choose.randint(110, 150), choose.randint(60, 110), 20))
        agent = agent.but(pauses=choose.choice([0, 0.02, 0.05]), compact_at=recorded_at)
        agent = agent.but(summary=choose.randint(2000, 7000), rereads=choose.choice([0, 3000, 8000]))
        again = agent.but(**{policy: (limit := choose.choice([50_000, 60_000, 70_000]))})
        forecast = scenario(written(agent, home / str(number)), f"--{policy.replace('_', '-')}", limit)
        saving = agent.bill - again.bill
        bills.append(abs(forecast["saving"] - saving) / again.bill)
        savings.append(abs(forecast["saving"] / saving - 1))
        in_range += forecast["low"] <= saving <= forecast["high"]
    errors = [f"{pick(one):.1%}" for one in (bills, savings) for pick in (median, max)]
    print(
        f"\n{policy}, own at {recorded_at}: bill and saving, median and worst {errors}; {in_range} in range"
    )
    assert median(bills) < TENTH / 2
    assert in_range >= 12
