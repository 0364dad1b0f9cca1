"""Each remedy for an expiry is followed to the letter and billed by the reference cache."""

from dataclasses import replace

import pytest
from support.logs import answer, assistant_line, write
from support.reference_cache import ANTHROPIC, OPENAI, OPENAI_OLD, ROUTER, bill, exchanges, words, write_log
from support.scenarios import RULES, conversation, interleaved, questions

import cachebill


@pytest.fixture
def expiry(home):
    def audit(host, asks):
        findings = cachebill.audit(write_log(home / "log", host, asks)).findings
        return next(finding for finding in findings if finding.cause == "expired")

    return audit


def assert_saves(finding, host, before, after):
    assert float(finding.saving_usd) == pytest.approx(float(bill(host, before) - bill(host, after)), rel=0.1)


def test_the_long_lifetime_is_paid_on_every_call_and_agrees_with_replay(expiry, cli, home):
    brisk = [conversation(ROUTER, 3, name=n, start=n, system=(words(1500, n),)) for n in range(5)]
    asks = interleaved(conversation(ROUTER, gap=1500, size=2000), *brisk)
    finding = expiry(ROUTER, asks)
    assert finding.fix == 'Set "ttl": "1h" in every cache_control.'
    assert_saves(finding, ROUTER, asks, [ask.but(marks=dict.fromkeys(ask.marks, 3600)) for ask in asks])
    replayed = cli("replay", home / "log", "--policy", "long-lifetime", "--json").stdout
    assert str(finding.saving_usd) in replayed


def test_instructions_alone_get_the_long_lifetime_where_conversations_are_brisk(expiry):
    asks = interleaved(*(conversation(ROUTER, 3, name=n, start=2000 * n, size=2000) for n in range(5)))
    finding = expiry(ROUTER, asks)
    assert "Leave later ones as they are" in finding.fix
    assert_saves(finding, ROUTER, asks, [ask.but(marks={0: 3600, -1: 300}) for ask in asks])


def test_pings_bridge_a_few_slow_tools(expiry):
    asks = [ask.but(at=ask.at + 400 * (n // 5)) for n, ask in enumerate(conversation(ANTHROPIC, 12))]
    finding = expiry(ANTHROPIC, asks)
    assert "--keep-warm" in finding.fix
    # One ping renews the conversation, and one the instructions.
    pings = [asks[n].but(at=asks[n].at + 270) for n in (4, 9)]
    pings += [ping.but(turns=("ping",), marks={0: 300}) for ping in pings]
    assert_saves(finding, ANTHROPIC, asks, interleaved(asks, pings))
    assert "warm" not in expiry(ROUTER, asks).fix


def test_openai_is_advised_in_its_own_words(expiry):
    asks = questions(OPENAI, gap=4000)
    finding = expiry(OPENAI, asks)
    assert '"ttl": "12h"' in finding.fix
    assert "prompt_cache_" in finding.fix
    assert_saves(finding, OPENAI, asks, [ask.but(marks={0: 43200}) for ask in asks])


def test_nothing_is_cached_after_the_instructions_where_nothing_after_them_is_read(expiry):
    asks = [
        ask.but(turns=(words(3000, ask.at),)) for ask in questions(ROUTER, gap=900, marks={0: 300, 1: 300})
    ]
    finding = expiry(ROUTER, asks)
    assert "cache nothing after it" in finding.fix
    assert_saves(finding, ROUTER, asks, [ask.but(marks={0: 3600}) for ask in asks])


def test_instructions_and_conversations_both_get_the_long_lifetime(expiry):
    chats = (conversation(ROUTER, 4, 900, n, 4000 * n, size=1500, marks={0: 300}) for n in range(3))
    asks = interleaved(*chats)
    finding = expiry(ROUTER, asks)
    assert "give the last block the same lifetime" in finding.fix
    assert_saves(finding, ROUTER, asks, [ask.but(marks={0: 3600, -1: 3600}) for ask in asks])


@pytest.mark.parametrize(
    ("model", "retention", "gap", "is_advised"),
    [
        ("gpt-5.4", "in_memory", 900, True),
        ("gpt-5.4", "24h", 2400, False),
        ("gpt-4o", "in_memory", 900, False),
    ],
)
def test_extended_retention_is_advised_where_it_is_off(home, model, retention, gap, is_advised):
    host = replace(OPENAI_OLD, model=model)
    asks = questions(host, gap=gap)
    lines = list(exchanges(host, asks))
    for line in lines:
        usage = {"input_tokens": line["response"]["usage"]["prompt_tokens"], "output_tokens": 20}
        line["url"], line["request"] = OPENAI.url, {"model": model, "input": line["request"]["messages"]}
        line["response"] = {"object": "response", "status": "completed", "model": model, "usage": usage}
        line["response"]["prompt_cache_retention"] = retention
    (finding,) = cachebill.audit(write(home / "log", *lines)).findings
    assert (finding.cause, "prompt_cache_retention" in finding.fix) == ("expired", is_advised)
    if is_advised:
        saving = bill(host, asks) - bill(replace(host, seconds=1800), asks)
        assert float(finding.saving_usd) == pytest.approx(float(saving), rel=0.1)


def test_pings_on_top_of_the_long_lifetime_mend_one_fault(expiry):
    asks = questions(ANTHROPIC, gap=9000)
    finding, long = expiry(ANTHROPIC, asks), [ask.but(marks={0: 3600}) for ask in asks]
    pings = [ask.but(at=ask.at + wait, turns=("ping",)) for ask in long[:-1] for wait in (3240, 6480)]
    assert_saves(finding, ANTHROPIC, asks, interleaved(long, pings))
    assert ('"1h"' in finding.fix, "--keep-warm" in finding.fix) == (True, True)
    assert finding.detail.count("ran out") == 1


def test_a_log_with_requests_and_no_times_is_asked_for_times(home):
    lines = [line | {"time": None} for line in exchanges(ANTHROPIC, questions(ANTHROPIC, gap=900))]
    (finding,) = cachebill.audit(write(home / "log", *lines)).findings
    assert (finding.cause, finding.fix[:8]) == ("unknown", "Log when")


def test_a_lifetime_that_is_on_is_not_advised(expiry):
    assert '"ttl"' not in expiry(ROUTER, questions(ROUTER, gap=4000, marks={0: 3600})).fix


def test_a_coding_agent_gets_its_own_setting_and_no_pings(expiry, home):
    asks = conversation(ANTHROPIC, gap=400, system=(f"You are Claude Code. {RULES}",))
    assert expiry(ANTHROPIC, asks).fix == 'Set "promptCacheTtl": "1h" in Claude Code\'s settings.json.'
    lines = [assistant_line(answer(f"m{n}", write=90_000), 4000 * n) for n in range(3)]
    for line in lines:
        line["message"]["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": 90_000}
    (finding,) = cachebill.audit(write(home / "transcript", *lines)).findings
    assert (finding.cause, finding.saving, finding.settings) == ("expired", None, None)
    assert "no setting of Claude Code" in finding.fix


def test_the_pause_counts_from_the_last_use_of_the_entry(expiry):
    first, unmarked, late = questions(ROUTER, 3, gap=240)
    finding = expiry(ROUTER, [first, unmarked.but(marks={}), late])
    assert "call-2 came 8 min after its last use, by call-0" in finding.detail
