"""Real processes that make metered calls, at the times and with the answers of an exchange log."""

import json
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from itertools import islice
from multiprocessing import get_context

import httpx

import cachebill

_CALLS_AT_ONCE = 200
clock = threading.local()


class Workers:
    """They take the caller's environment with each job, so they can serve one ledger after another."""

    def __init__(self, count=4):
        spawn = get_context("spawn")
        self._pools = [ProcessPoolExecutor(1, spawn, initializer=install_clock) for _ in range(count)]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for pool in self._pools:
            pool.shutdown()

    def deal(self, lines, **options):
        """Hand the calls to the workers in turn, and wait until all are stored. Options go to `wrap`."""
        count = len(self._pools)
        self.send(((number % count, line) for number, line in enumerate(lines)), **options)

    def send(self, addressed, **options):
        """The same for pairs of a worker's number and a call."""
        addressed, jobs = iter(addressed), []
        while batch := list(islice(addressed, _CALLS_AT_ONCE * len(self._pools))):
            for job in jobs:
                job.result()
            jobs = [
                pool.submit(_make_calls, own, dict(os.environ), options)
                for number, pool in enumerate(self._pools)
                if (own := [line for worker, line in batch if worker == number])
            ]
        for job in jobs:
            job.result()


def install_clock():
    """The one seam: during a call, its own thread reads a set time. Other threads keep the real one."""

    def settable(real):
        return lambda: getattr(clock, "now", None) or real()

    time.time, time.perf_counter = settable(time.time), settable(time.perf_counter)


def _make_calls(lines, environment, options):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(environment["HOME"])

    def answer(request):
        line = request.extensions["line"]
        clock.now += line["first_byte_ms"] / 1000
        return httpx.Response(200, json=line["response"])

    with cachebill.wrap(httpx.Client(transport=httpx.MockTransport(answer)), **options) as client:
        for line in lines:
            clock.now = datetime.fromisoformat(line["time"]).timestamp()
            with cachebill.tags(**line.get("tags", {})):
                client.post(line["url"], content=json.dumps(line["request"]), extensions={"line": line})
    clock.now = None
    assert cachebill.flush(60)
