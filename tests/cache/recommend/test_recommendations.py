"""Each recommendation is followed to the letter, and the traffic billed again by the reference cache."""

import json
import re
from calendar import monthrange
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from support.logs import exchange, write
from support.reference_cache import ANTHROPIC, OPENAI, OPENAI_OLD, bill, exchanges
from support.scenarios import conversation, questions
from support.tool_loops import UNUSED, Agent

import cachebill
from cachebill.app.auditing import sampling
from cachebill.catalog.hosts import host_named
from cachebill.core.money import to_usd

AGENT = Agent(steps=(130, 40), seed=21, pauses=0)
TENTH = Decimal("0.1")


def by_kind(*paths, **selection):
    return {one.kind: one for one in reversed(cachebill.audit(*paths, **selection).recommendations)}


def assert_came_true(recommendation, saving):
    assert recommendation.low_usd <= saving <= recommendation.high_usd
    assert recommendation.saving_usd == pytest.approx(saving, rel=TENTH)


@pytest.mark.parametrize("host", [ANTHROPIC, OPENAI], ids=lambda host: host.model)
def test_an_applications_context(home, host):
    agent = AGENT.but(host=host)
    found = by_kind(agent.write_bodies(home / "log"))
    limit, summary = (int(text.replace(",", "")) for text in re.findall(r"\d+,\d+", found["compact"].change))
    again = agent.but(compact_at=limit, summary=summary)  # it reads nothing again, unlike real agents
    assert found["compact"].low_usd < agent.bill - again.bill < found["compact"].high_usd
    assert agent.bill - found["compact"].saving_usd == pytest.approx(again.bill, rel=TENTH)
    assert str(limit) in json.dumps(found["compact"].settings)
    clear = found["clear_tool_results"]
    assert_came_true(clear, agent.bill - agent.but(clear_at=clear.tokens).bill)
    assert (clear.settings is not None) is (host is ANTHROPIC)
    assert all(one.changes_answers for one in found.values())


def test_a_chat_without_tools_reads_nothing_again(home):
    chat = Agent(steps=(300,), pauses=1, seconds=3600, tools=())
    compact = by_kind(chat.write_bodies(home / "log"))["compact"]
    assert_came_true(compact, chat.bill - chat.but(compact_at=compact.tokens, summary=5000).bill)


def test_the_limit_is_the_gentlest_that_gets_most_of_the_saving(home):
    limit = by_kind(AGENT.write_bodies(home / "log"))["clear_tool_results"].tokens
    savings = {size: AGENT.bill - AGENT.but(clear_at=size).bill for size in (limit // 2, limit, 2 * limit)}
    assert savings[2 * limit] < Decimal("0.8") * savings[limit // 2] < savings[limit]


def test_a_limit_still_pays_once_the_cache_is_fixed(home):
    fixed = AGENT.but(steps=(80, 30))
    agent = fixed.but(has_markers=False)
    found = by_kind(agent.write_bodies(home / "log"))
    assert_came_true(found["cache_fix"], agent.bill - fixed.bill)
    clear = found["clear_tool_results"]
    assert_came_true(clear, agent.bill - agent.but(clear_at=clear.tokens).bill)
    left = fixed.bill - fixed.but(clear_at=clear.tokens).bill
    assert to_usd(clear.after_fixes) == pytest.approx(left, rel=2 * TENTH)
    assert left > fixed.bill - fixed.but(clear_at=20_000).bill


def test_a_sample_does_not_prove_that_a_tool_is_unused(home, cli, monkeypatch):
    cli("import", AGENT.but(steps=(8,) * 6).write_bodies(home / "log"))
    monkeypatch.setattr(sampling, "_MOST_CALLS", 10)
    unused = by_kind()["unused_tools"]
    assert unused.settings is None
    assert "cachebill profile" in unused.change


def test_unused_tools(home):
    agent = AGENT.but(steps=(8,) * 6)
    found = by_kind(agent.write_bodies(home / "log"))
    assert found["unused_tools"].settings == {"remove_tools": list(UNUSED)}
    assert_came_true(found["unused_tools"], agent.bill - agent.but(tools=agent.tools[:4]).bill)
    assert "compact" not in found


def test_claude_code_gets_its_own_setting(home):
    agent = AGENT.but(steps=(220, 220), compact_at=200_000)
    compact = by_kind(agent.write_transcripts(home / "logs"))["compact"]
    assert compact.client == "claude-code"
    again = agent.but(compact_at=compact.settings["autoCompactWindow"] - 33_000)
    assert_came_true(compact, agent.bill - again.bill)


@pytest.mark.parametrize("written", [Agent.write_bodies, Agent.write_transcripts])
def test_a_lifetime_that_bridges_no_pause(home, written):
    agent = AGENT.but(steps=(20, 20), seconds=3600)
    lifetime = by_kind(written(agent, home / "log"))["lifetime"]
    assert_came_true(lifetime, agent.bill - agent.but(seconds=300).bill)
    assert not lifetime.changes_answers


def test_a_log_without_times_gets_no_advice_on_the_lifetime(home):
    lines = [line | {"time": None} for line in AGENT.but(steps=(20, 20), seconds=3600).exchanges()]
    assert "lifetime" not in by_kind(write(home / "log.jsonl", *lines))


def test_a_lifetime_that_pays_is_left_alone(home):
    agent = AGENT.but(steps=(40,), seconds=3600, pauses=0.2)
    assert agent.bill < agent.but(seconds=300).bill
    assert "lifetime" not in by_kind(agent.write_bodies(home / "log"))


def test_the_same_model_at_a_cheaper_host(home):
    dear = replace(
        OPENAI_OLD, url="https://api.groq.com/openai/v1/chat/completions", model="openai/gpt-oss-120b"
    )
    lines = list(exchanges(dear, conversation(dear, 30, size=2000)))
    before = cachebill.audit(write(home / "log.jsonl", *lines))
    (host,) = [one for one in before.recommendations if one.kind == "host"]
    assert "gpt-oss-120b" in host.settings["model"]
    for line in lines:
        line["url"] = f"https://{host_named(host.settings['host']).names[0]}/v1/chat/completions"
        line["request"]["model"] = line["response"]["model"] = host.settings["model"]
    after = cachebill.audit(write(home / "log.jsonl", *lines))
    assert host.low_usd <= before.total.cost_usd - after.total.cost_usd <= host.high_usd


def test_a_cost_that_no_price_explains_is_no_reason_to_move(home):
    router = replace(OPENAI_OLD, url="https://openrouter.ai/api/v1/chat/completions", model="openai/gpt-5.4")
    lines = list(exchanges(router, conversation(router, 10, size=2000)))
    for line in lines:
        line["response"]["usage"]["cost"] = 1
    result = cachebill.audit(write(home / "log.jsonl", *lines))
    assert result.total.cost_usd == 10
    assert "host" not in [one.kind for one in result.recommendations]


def test_a_closed_model_at_its_maker_gets_no_other_host_or_model(home):
    asks = questions(ANTHROPIC, 100)
    assert bill(ANTHROPIC, asks) > TENTH
    assert not by_kind(write(home / "log.jsonl", *exchanges(ANTHROPIC, asks)))


@pytest.mark.parametrize("written", [Agent.write_bodies, Agent.write_transcripts])
def test_the_ledger_recommends_what_the_files_do(home, cli, written):
    log = written(AGENT, home / "log")
    cli("import", log)
    assert by_kind() == by_kind(log) != {}


def test_the_audit_leads_with_parts_and_recommendations_on_one_screen(cli):
    lines = cli("audit", "--example").stdout.splitlines()
    starts = ("Largest parts", "To save", "Lost to cache misses")
    places = [next(n for n, line in enumerate(lines) if line.startswith(start)) for start in starts]
    assert places == sorted(places)
    assert len(lines) <= 40
    found = json.loads(cli("audit", "--example", "--json").stdout)["recommendations"]
    savings = [Decimal(one["saving_usd"]) for one in found]
    assert savings == sorted(savings, reverse=True)
    assert {one["changes_answers"] for one in found} == {True, False}


def test_a_running_month_gets_a_forecast(home, cli):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    days = [today - timedelta(back) for back in range(40)]
    log = write(home / "log.jsonl", *[exchange(str(day), time=day.isoformat()) for day in days])

    def forecast(*options):
        return json.loads(cli("audit", log, "--json", *options).stdout)["forecast_usd"]

    assert Decimal(forecast()) == monthrange(today.year, today.month)[1] * Decimal("0.0045")
    assert forecast("--until", "yesterday") is None
