"""Each `Meter` stands for one short-lived process."""

import json
import time
from datetime import UTC, datetime

import pytest
from support.ledgers import priced_call, prompt_of
from support.logs import MODEL, NOON, answer

from cachebill.core.call import Call, Exchange
from cachebill.core.prompt import PromptTree
from cachebill.core.query import Selection
from cachebill.core.usage import Tokens, Usage
from cachebill.ingest import storing
from cachebill.ledger.open import ledger_location, open_ledger
from cachebill.ledger.spool import Spool
from cachebill.live.runtime.meter import Job, Meter

RULES = "".join(f"Rule {number}: answer from the handbook. " for number in range(400))


def run_script(minute, opening=None, **counts):
    started = NOON.timestamp() + 60 * minute
    text = f"{opening or datetime.fromtimestamp(started, UTC).isoformat()}. {RULES}"
    request = {
        "model": MODEL,
        "system": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": f"Question {minute}"}],
    }
    exchange = Exchange(
        url="https://api.anthropic.com/v1/messages",
        started=started,
        request=json.dumps(request).encode(),
        response=json.dumps(answer(f"msg_{minute}", fresh=5, **(counts or {"write": 3700}))).encode(),
    )
    meter_once(exchange)


def meter_once(exchange):
    meter = Meter(ledger_location())
    meter.measure(Job(exchange, lambda call: None))
    # Twice, like `cachebill.flush`: a new host learns the server's key first, and then stores the call again.
    assert all(queue.flush(time.monotonic() + 20) for queue in (meter.outbox, meter.delivery.queue) * 2)


def causes(cli):
    return [json.loads(line)["cause"] for line in cli("calls", "--json").stdout.splitlines()]


@pytest.mark.parametrize("looks_in_between", [False, True])
def test_a_date_is_found_across_processes(cli, location, looks_in_between):
    for minute in range(4):
        run_script(minute)
        if looks_in_between:
            causes(cli)
    assert causes(cli) == [None, *["volatile_value"] * 3]
    (finding,) = json.loads(cli("audit", "--json").stdout)["findings"]
    assert finding["at"] == "system[0]"
    assert float(finding["saving_usd"]) == pytest.approx(float(finding["lost_usd"]), rel=0.2)


def waiting():
    with open_ledger() as ledger:
        return len(list(ledger.waiting(100)))


def test_totals_do_not_wait_for_the_diagnosis(cli, location):
    for minute in range(4):
        run_script(minute)
    before = json.loads(cli("report", "--json").stdout)["total"]
    assert (before["calls"], waiting()) == (4, 4)
    rows = json.loads(cli("report", "--by", "cause", "--json").stdout)["rows"]
    assert {row["cause"]: row["calls"] for row in rows} == {None: 1, "volatile_value": 3}
    assert json.loads(cli("report", "--json").stdout)["total"] == before


@pytest.mark.parametrize(("response_id", "left"), [("msg_other", 4), ("msg_3", 0)])
def test_an_agents_call_waits_for_the_backlog_only_if_it_was_metered_too(location, response_id, left):
    for minute in range(4):
        run_script(minute)
    call = Call("logged", NOON.timestamp() + 180, "anthropic", MODEL, Usage(Tokens(5, 0, 3700)))
    call.source, call.thread, call.response_id = "claude-code", "main", response_id
    with open_ledger() as ledger:
        storing.store(ledger, [call])
    assert waiting() == left


def test_a_reader_does_not_chase_writers_that_keep_writing(cli, monkeypatch):
    run_script(0)
    minutes, history_of = list(range(20, 0, -1)), storing.history_of

    def meanwhile_a_call_comes(*arguments):
        if minutes:
            run_script(minutes.pop())
        return history_of(*arguments)

    monkeypatch.setattr(storing, "history_of", meanwhile_a_call_comes)
    assert (len(causes(cli)), waiting()) == (2, 1)


@pytest.mark.parametrize(("calls", "notices"), [(2, 0), (3, 1)])
def test_a_long_catch_up_is_announced(cli, monkeypatch, caplog, calls, notices):
    monkeypatch.setattr(storing, "_NOTICEABLE_CALLS", 3)
    for minute in range(calls):
        run_script(minute)
    assert causes(cli) == causes(cli)
    assert caplog.text.count("diagnosing new calls") == notices


def test_processes_that_share_a_cache_have_no_finding(cli):
    run_script(0, "Welcome")
    for minute in (1, 2, 3):
        run_script(minute, "Welcome", read=3700)
    assert causes(cli) == [None] * 4


def test_an_uncounted_stream_reads_what_another_process_sent(cli, location):
    request = {"model": "gpt-4.1", "messages": [{"role": "user", "content": RULES}]}
    stream = b'data: {"choices": [{"delta": {"content": "Yes."}}]}\n\ndata: [DONE]\n\n'
    for minute in range(2):
        exchange = Exchange(
            url="https://api.openai.com/v1/chat/completions", started=NOON.timestamp() + 60 * minute
        )
        exchange.request, exchange.stream = json.dumps(request).encode(), stream
        meter_once(exchange)
    total = json.loads(cli("report", "--json").stdout)["total"]
    assert (total["estimated_calls"], total["hit_rate"]) == (2, pytest.approx(0.5, abs=0.03))


@pytest.mark.parametrize("sees_the_other", [True, False])
def test_a_late_copy_under_a_wrong_key_does_not_replace_its_correction(ledger, monkeypatch, sees_the_other):
    wrong, right = (priced_call("a", prompt=prompt_of(PromptTree(key), RULES)) for key in (b"x", ledger.key))
    Spool(ledger.name).put([wrong], "v1", is_provisional=True)

    def add_slowly(*batch):
        ledger.add([right], "v1")
        with monkeypatch.context() as patch:
            if not sees_the_other and "://" in ledger.name:  # a server has no transactions
                patch.setattr(ledger, "_find", lambda calls: [])
            ledger.add(*batch)

    Spool(ledger.name).drain(add_slowly)
    assert [call.prompt.tip.id for call in ledger.calls(Selection())] == [right.prompt.tip.id]
