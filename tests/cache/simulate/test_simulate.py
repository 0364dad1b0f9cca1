import json
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.logs import answer, assistant_line, write
from support.reference_cache import ANTHROPIC, bill, serve, write_log
from support.scenarios import conversation, interleaved
from support.tool_loops import Agent

import cachebill
from cachebill.app.traffic import open_traffic
from cachebill.billing.price import price, reprice
from cachebill.cache.simulate import run
from cachebill.cache.simulate.run import Recording, Scenario, simulate
from cachebill.cache.simulate.threads import condensed
from cachebill.core.call import Call
from cachebill.core.money import USD
from cachebill.core.prompt import Lifetime
from cachebill.core.query import Selection
from cachebill.core.usage import Tokens, Usage
from cachebill.ingest.steps import ingest

_SIZES = st.sampled_from([0, 0, 100, 3000, 5000, 8000, 40_000])
_HOSTS = [
    ("anthropic", "claude-sonnet-5"),
    ("openai", "gpt-6.1-sol"),
    ("openai", "gpt-5.4"),
    ("google", "gemini-3.8-flash"),
    ("ionos", "llama"),
]
_steps = st.tuples(
    st.sampled_from([0, 10, 290, 400, 2000, 4000, 50_000, None]),
    st.sampled_from("ab"),
    st.sampled_from(["", "low", "high"]),
    st.builds(Tokens, st.integers(1, 9000), _SIZES, _SIZES, _SIZES, st.just(20)),
)


@given(st.sampled_from(_HOSTS), st.lists(_steps, max_size=20))
def test_counters_as_sent_are_billed_as_recorded(host, steps):
    calls, now = [], 1.8e9
    for number, (pause, thread, effort, tokens) in enumerate(steps):
        now += pause or 0
        started = None if pause is None else now
        calls.append(Call(str(number), started, *host, Usage(tokens), thread=thread, effort=effort))
    ingest(calls)
    results = list(simulate(Recording(calls).requests()))
    assert [one.tokens + Tokens(output=20) for one in results] == [call.tokens for call in calls]
    assert [one.cost for one in results] == [call.cost or 0 for call in calls]


def conversations(seed, seconds):
    """Conversations under one system prompt, with pauses on both sides of both lifetimes."""
    rng, streams = random.Random(seed), []
    for number in range(8):
        now, asks = rng.uniform(0, 12_000), []
        for ask in conversation(ANTHROPIC, 12, name=f"{seed} {number}", marks={0: seconds, -1: seconds}):
            now += rng.choice([20, 20, 40, 60, 90, 350, 500, 900, 2500, 5000]) + rng.random()
            asks.append(ask.but(at=now))
        streams.append(asks)
    return interleaved(*streams)


def both_logs(folder, asks):
    """The same calls with their request bodies, and as transcripts with counters only."""
    threads = {}
    for number, (ask, (fresh, read, short, long)) in enumerate(
        zip(asks, serve(ANTHROPIC, asks), strict=True)
    ):
        split = {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long}
        counts = {"fresh": fresh, "read": read, "write": short + long, "cache_creation": split}
        line = assistant_line(answer(f"m{number}", ANTHROPIC.model, **counts), ask.at + 224 * 86_400)
        threads.setdefault(ask.turns[0], []).append(line)
    for number, lines in enumerate(threads.values()):
        write(folder / "counters" / f"{number}.jsonl", *lines)
    return write_log(folder / "prompts.jsonl", ANTHROPIC, asks), folder / "counters"


def replayed_saving(cli, log, policy):
    return float(
        json.loads(cli("replay", log, "--json", "--policy", policy).stdout)["policies"][1]["saving_usd"]
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("old", "new", "policy"), [(300, 3600, "long-lifetime"), (3600, 300, "short-lifetime")]
)
def test_another_lifetime_saves_what_a_rerun_does(cli, tmp_path, seed, old, new, policy):
    asks = conversations(seed, old)
    saving = float(bill(ANTHROPIC, asks) - bill(ANTHROPIC, conversations(seed, new)))
    for log in both_logs(tmp_path, asks):
        assert replayed_saving(cli, log, policy) == pytest.approx(saving, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_keep_warm_saves_what_a_rerun_with_its_pings_does(cli, tmp_path, monkeypatch, seed):
    asks, pings, ping_request = conversations(seed, 300), [], run.ping_request
    prompts, counters = both_logs(tmp_path, asks)
    from_counters = replayed_saving(cli, counters, "keep-warm")

    def noted(request, mark, time):
        ask = asks[int(request.call.id.removeprefix("call-"))]
        marks = {0: 300, mark.depth: 300}
        pings.append(ask.but(at=ask.at + time - request.time, turns=ask.turns[: mark.depth], marks=marks))
        return ping_request(request, mark, time)

    monkeypatch.setattr(run, "ping_request", noted)
    from_prompts = replayed_saving(cli, prompts, "keep-warm")
    saving = float(bill(ANTHROPIC, asks) - bill(ANTHROPIC, interleaved(asks, pings)))
    assert (from_prompts, from_counters) == pytest.approx((saving, saving), rel=0.02)
    assert saving > 0.1


def test_audit_replay_and_a_rerun_agree_on_the_long_lifetime(cli, home):
    agent = Agent(steps=(40, 30), pauses=0.2)
    logs = agent.write_transcripts(home / "logs")
    (expired,) = (one for one in cachebill.audit(logs).findings if "promptCacheTtl" in one.fix)
    assert float(expired.saving_usd) == replayed_saving(cli, logs, "long-lifetime")
    assert float(expired.saving_usd) == pytest.approx(
        float(agent.bill - agent.but(seconds=3600).bill), rel=0.1
    )


@pytest.mark.parametrize("scenario", [Scenario(lifetime=one) for one in Lifetime] + [Scenario(keep_warm=USD)])
def test_condensed_calls_change_the_bill_by_as_much(tmp_path, scenario):
    recording = Recording(open_traffic([both_logs(tmp_path, conversations(4, 300))[1]]).calls(Selection()))
    fewer, changes = condensed(recording.calls), Counter()
    for calls in (recording.calls, fewer):
        for one in simulate(recording.requests(calls), scenario):
            changes[len(calls)] += one.cost + one.ping_cost - one.request.call.cost
    assert len(fewer) < len(recording.calls)
    assert changes[len(fewer)] == changes[len(recording.calls)]


def test_holding_the_effort_saves_the_loss_of_changing_it(tmp_path):
    lines = [
        assistant_line(answer("m1", write=50_000), 0, effort="high"),
        assistant_line(answer("m2", write=52_000), 20, effort="low"),
    ]
    (finding,) = cachebill.audit(write(tmp_path / "log.jsonl", *lines)).findings
    assert (finding.cause, finding.saving) == ("effort_changed", finding.lost)


@pytest.mark.parametrize(("size", "other"), [(150_000, 300_000), (300_000, 150_000), (1000, 2000)])
def test_a_prompt_of_another_size_is_billed_across_the_cliff_with_its_output(size, other):
    call, rerun = (
        Call("", 1.8e9, "openai", "gpt-5.4", Usage(Tokens(count, output=5000))) for count in (size, other)
    )
    price(call)
    price(rerun)
    assert (call.rates.output != rerun.rates.output) == (size > 1000)
    assert reprice(call, call.tokens, Tokens(other)) == (other * rerun.rates.input, rerun.cost)
