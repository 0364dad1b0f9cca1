"""Real worker processes with autopilot on, behind a random balancer, answered by the reference cache."""

import json
import os
import random
from multiprocessing import get_context

import httpx

import cachebill
import cachebill.live.wrap
from cachebill.billing.price import rates_for
from cachebill.catalog.cache_rules import load_rule_rows
from cachebill.catalog.efforts import load_effort_rows
from cachebill.core.money import USD
from cachebill.core.query import Selection
from cachebill.ledger.open import open_ledger

from .reference_bill import FIRST_BYTE_MS, MODEL, Provider
from .reference_cache import ANTHROPIC, START
from .workers import clock, install_clock


class _Worker:
    def __init__(self, home, ledger, waits, switches):
        self._pipe, other_end = get_context("fork").Pipe()
        self._process = get_context("fork").Process(
            target=_work, args=(other_end, home, ledger, waits, switches)
        )
        self._process.start()
        other_end.close()

    def call(self, at, body, provider):
        self._pipe.send((at, json.dumps(MODEL | body)))
        self._pipe.send(provider.answer(at, json.loads(self._pipe.recv())))
        self._pipe.recv()

    def stop(self):
        self._pipe.send(None)
        self._process.join()
        assert self._process.exitcode == 0


def _work(pipe, home, ledger, waits, switches):
    def answer(request):
        pipe.send(request.content)
        clock.now += FIRST_BYTE_MS / 1000
        return httpx.Response(200, content=pipe.recv(), headers={"content-type": "application/json"})

    os.environ.update(HOME=str(home), CACHEBILL_LEDGER=ledger)
    install_clock()
    client = cachebill.wrap(httpx.Client(transport=httpx.MockTransport(answer)), optimize=True, **switches)
    while job := pipe.recv():
        if waits:
            cachebill.flush(60)
        clock.now = START.timestamp() + job[0]
        client.post(ANTHROPIC.url, content=job[1])
        clock.now = None
        if waits:
            cachebill.flush(60)
        pipe.send(None)
    assert cachebill.flush(60)


def run_workers(traffic, folder, workers=1, sharing="fresh", ledger="", **switches):
    """The bill, and the saving that the ledger reports. With 0 workers, each call starts a process.

    Hours of traffic pass in seconds. With `fresh` sharing, a worker catches up with the ledger around each
    call, as it would in a real pause. With `stale` it does not, and with `none` it has a ledger of its own.
    With a server's `ledger`, each worker is a host with its own files.
    """

    def start(number):
        home = folder / str(number if ledger or sharing == "none" else 0)
        home.mkdir(parents=True, exist_ok=True)
        ledgers.add(location := ledger or str(home / "ledger.sqlite"))
        return _Worker(home, location, sharing == "fresh" and workers > 1, switches)

    rates_for("anthropic", ANTHROPIC.model, None), load_rule_rows(), load_effort_rows()  # before the forks
    ledgers, provider, balancer, saving = set(), Provider(), random.Random(0), 0
    fleet = [start(number) for number in range(workers)]
    try:
        for number, (at, body) in enumerate(traffic):
            worker = balancer.choice(fleet) if fleet else start(number)
            worker.call(at, body, provider)
            if not fleet:
                worker.stop()
    finally:
        for worker in fleet:
            worker.stop()
    calls = 0
    for location in ledgers:
        with open_ledger(location) as opened:
            for total in opened.totals(Selection(), []).values():
                calls, saving = calls + total.calls, saving + total.autopilot_saving
    assert calls == len(traffic)
    return provider.bill, saving / USD
