"""Hard limits, with real SDKs. Each answer of the scripted provider costs 0.00165 USD."""

import asyncio
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import httpx
import pytest
from support.live import ASK, SDKS, Sdk, running_proxy, stored
from support.provider import Reply
from support.spenders import REQUEST, client_for, spend, spend_at

import cachebill
from cachebill.ledger.leases import Lease
from cachebill.live.runtime import allowance, budget_keeper

TEN_CALLS = "0.016"


@pytest.fixture
def attempts(monkeypatch):
    """One entry each time that a call asks for room."""
    seen, ask = [], allowance.Reservation._pauses
    monkeypatch.setattr(allowance.Reservation, "_pauses", lambda self: seen.append(self) or ask(self))
    return seen


@pytest.mark.parametrize("name", SDKS)
def test_each_sdk_raises_the_refusal_without_a_retry(name, connect, provider, attempts):
    sdk = connect(name, retries=2)
    with cachebill.budget(usd="0.00001", name="nightly"):
        sdk.ask()
        for call in (sdk.ask, sdk.stream):
            with pytest.raises(cachebill.BudgetExceeded, match="the budget 'nightly' is") as refusal:
                call()
    assert (len(attempts), len(provider.received), len(stored())) == (3, 1, 1)
    assert type(pickle.loads(pickle.dumps(refusal.value))) is cachebill.BudgetExceeded
    sdk.ask()


@pytest.mark.parametrize("name", ["anthropic", "chat-async", "google-async", "converse"])
def test_a_block_limits_a_client_that_nothing_else_meters(name, provider, attempts):
    sdk = Sdk(name, provider.url, retries=2)
    with cachebill.budget(usd="0.00001"):
        sdk.ask()
        with pytest.raises(cachebill.BudgetExceeded):
            sdk.ask()
    sdk.ask()
    sdk.close()
    assert (len(attempts), len(provider.received), len(stored())) == (2, 2, 1)


def test_as_decorators_budget_and_tags_cover_the_body_of_any_function(provider):
    client = client_for(provider.url)

    def decorated(function):
        return cachebill.tags(kind=function.__name__)(cachebill.budget(usd="0.002")(function))

    @decorated
    def plain():
        return spend(client, 5)

    @decorated
    async def coroutine():
        return spend(client, 5)

    @decorated
    def generator():
        yield spend(client, 5)

    @decorated
    async def async_generator():
        yield spend(client, 5)

    async def both():
        return [await coroutine(), *[count async for count in async_generator()]]

    assert [plain(), plain(), *generator(), *asyncio.run(both())] == [2] * 5
    kinds = [call.tags["kind"] for call in stored()]
    assert kinds[::2] == ["plain", "plain", "generator", "coroutine", "async_generator"]


def test_calls_in_flight_count_in_pools_and_threads(provider):
    provider.reply_to = lambda request: Reply(delay=0.05)
    client = client_for(provider.url)
    with ThreadPoolExecutor(8) as pool:
        with cachebill.budget(usd=TEN_CALLS):
            threads = [threading.Thread(target=spend, args=[client]) for _ in range(8)]
            for thread in threads:
                thread.start()
            list(pool.map(spend, [client] * 8))
        for thread in threads:
            thread.join()
        assert len(provider.received) == 10
        assert pool.submit(spend, client, 2).result() == 2  # its threads began in the block


def test_tasks_wait_for_each_other_rather_than_being_refused(provider):
    provider.reply_to = lambda request: Reply(delay=0.02)

    async def run():
        async with cachebill.wrap(httpx.AsyncClient(base_url=provider.url), provider="anthropic") as client:
            with cachebill.budget(usd=TEN_CALLS):
                calls = [client.post("/v1/messages", json=REQUEST | {"max_tokens": 500}) for _ in range(30)]
                return await asyncio.gather(*calls, return_exceptions=True)

    assert sum(isinstance(result, cachebill.BudgetExceeded) for result in asyncio.run(run())) == 20


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_block_holds_for_its_processes_together(provider, method):
    context = multiprocessing.get_context(method)
    with ProcessPoolExecutor(1, context) as pool, cachebill.budget(usd=TEN_CALLS):
        assert spend(client_for(provider.url), 3) == 3
        (child := context.Process(target=spend_at, args=[provider.url])).start()
        pool.submit(spend_at, provider.url).result()
        child.join()
        assert (child.exitcode, spend_at(provider.url), len(provider.received)) == (0, 0, 10)


def test_blocks_nest(provider):
    client = client_for(provider.url)
    with cachebill.budget(usd=TEN_CALLS):
        with cachebill.budget(usd="0.004"):
            assert spend(client) == 3
        with cachebill.budget(usd=1):
            assert spend(client) == 7


def test_an_open_stream_holds_its_money_until_it_is_closed(connect):
    client = connect("anthropic").client
    with cachebill.budget(usd="0.01"):
        stream = client.messages.create(**ASK | {"max_tokens": 1000}, stream=True)
        with stream, pytest.raises(cachebill.BudgetExceeded, match="in flight"):
            client.messages.create(**ASK)
        client.messages.create(**ASK)


def test_calls_that_cost_nothing_hold_nothing_and_other_requests_pass(provider):
    provider.will(Reply(307, headers={"location": "/elsewhere"}), Reply(500))
    client = client_for(provider.url)
    with socket.socket() as closed, cachebill.budget(usd="0.001"):
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(httpx.ConnectError):
            client.post(f"http://127.0.0.1:{closed.getsockname()[1]}/v1/messages", json=REQUEST)
        assert spend(client) == 3
        for path in ("/v1/messages/count_tokens", "/v1/files"):
            assert client.post(path, json=REQUEST).status_code == 200


def test_a_model_without_a_price_is_reported(provider, expected_faults):
    expected_faults.add("budgets")
    with cachebill.budget(usd=1):
        client_for(provider.url).post("/v1/messages", json=REQUEST | {"model": "our-own"})


@pytest.mark.parametrize("usd", [-1, "nan", "much", None, float("inf")])
def test_a_wrong_amount_is_refused(usd):
    with pytest.raises(cachebill.CachebillError, match="usd must be"), cachebill.budget(usd=usd):
        pass


def test_rows_hold_for_each_value_and_count_earlier_calls(provider, configure):
    with cachebill.tags(customer="a"):
        spend(client_for(provider.url), 4)
    cachebill.flush()
    configure(
        f"""budgets = [
            {{tag = "customer", daily_usd = {TEN_CALLS}, enforce = true}},
            {{tag = "customer=free", daily_usd = 0.001}},
            {{tag = "customer=small", monthly_usd = 0.004, enforce = true}},
        ]"""
    )
    client, answered = client_for(provider.url), {}
    for customer in ("a", "b", "free", "small", None):
        with cachebill.tags(customer=customer):
            answered[customer] = spend(client, 12)
    assert answered == {"a": 6, "b": 10, "free": 12, "small": 3, None: 12}
    with cachebill.tags(customer="b"), pytest.raises(cachebill.BudgetExceeded) as refusal:
        client.post("/v1/messages", json=REQUEST)
    assert "the daily budget for customer=b is 0.0160 USD, of which 0.0165 USD is spent" in str(refusal.value)


def test_a_row_for_a_model_counts_its_dated_name(provider, configure):
    configure('budgets = [{tag = "model=claude-sonnet-4-6", daily_usd = 0.001, enforce = true}]')
    body = b'{"model": "claude-sonnet-4-6-20260217", "usage": {"input_tokens": 200, "output_tokens": 1}}'
    provider.reply_to = lambda request: Reply(body=body)
    assert spend_at(provider.url) == 2


@pytest.mark.parametrize("hangs", [False, True])
def test_without_the_ledger_rows_let_calls_through_and_blocks_hold(provider, configure, hangs):
    script = f"""
from support.spenders import *
client = client_for({provider.url!r})
print(spend(client, 5))
with cachebill.budget(usd="0.004"):
    print(spend(client), flush=True)
import os; os.kill(os.getpid(), 9)
"""
    configure("budgets = [{daily_usd = 0.001, enforce = true}]")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hangs:
            server.listen()
        ledger = {"CACHEBILL_LEDGER": f"clickhouse://127.0.0.1:{server.getsockname()[1]}"}
        environment = os.environ | ledger | {"PYTHONPATH": os.pathsep.join(sys.path)}
        result = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, timeout=30
        )
    assert result.stdout.split() == [b"5", b"3"] and b"budgets are not enforced" in result.stderr


def test_a_slow_ledger_is_not_away_while_it_answers(provider, configure, monkeypatch):
    def slow(step):
        return lambda *args: time.sleep(1.1) or step(*args)

    monkeypatch.setattr(budget_keeper, "_AWAY_SECONDS", 2)
    for name in ("write", "others"):
        monkeypatch.setattr(Lease, name, slow(getattr(Lease, name)))
    configure("budgets = [{daily_usd = 0.001, enforce = true}]")
    assert spend(client_for(provider.url), 5) == 1


def test_the_proxy_refuses_in_a_way_that_no_sdk_retries(provider, configure, home):
    configure("budgets = [{monthly_usd = 0, enforce = true}]")
    with running_proxy(home, f"--upstream=up={provider.url}") as proxy:
        configure("")  # the clients are metered only to count their attempts
        for name in ("anthropic", "chat", "responses-async", "google", "mistral", "converse"):
            sdk = Sdk(name, f"{proxy.url}/up", retries=2)
            before = len(stored())
            cachebill.wrap(sdk.client)
            with pytest.raises(Exception, match="the monthly budget for all calls"):
                sdk.ask()
            assert [call.status for call in stored()[before:]] == [402]
            sdk.close()
    assert not provider.received


def test_a_metered_client_behind_the_proxy_does_not_wait_for_itself(provider, configure, home):
    configure(f"budgets = [{{monthly_usd = {TEN_CALLS}, enforce = true}}]")
    with running_proxy(home, f"--upstream=anthropic={provider.url}") as proxy:
        assert spend_at(f"{proxy.url}/anthropic") == len(provider.received) == 10
