"""The dashboard over a ledger. The usual size is a million calls."""

import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

from benchmarks.bench_ledger import made_up_calls
from benchmarks.harness import Bench, Row
from cachebill.catalog.prices import catalog_version
from cachebill.ledger.open import open_ledger

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.dashboard import CHROMIUM, running_dashboard

_OVERVIEWS = {
    "again": "",
    "of two weeks": "?since=2026-10-05&until=2026-10-18",
    "in EUR": "?currency=EUR",
    "of one model": "?model=claude-opus-4-5",
    "of one customer": "?where=customer=customer-1",
}
_ROUNDS = 3


def run(bench: Bench) -> Iterator[Row]:
    count = round(1_000_000 * bench.scale)
    with open_ledger() as ledger:
        ledger.add(made_up_calls(count), catalog_version())
    name = f"Dashboard, {count:,} calls"
    with running_dashboard("--timezone", "Europe/Berlin") as dashboard, ThreadPoolExecutor(1) as pool:
        url = dashboard.url
        yield Row(f"{name}: the first overview", "s", _seconds(url))
        for label, query in _OVERVIEWS.items():
            times = [_seconds(url + query) for _ in range(_ROUNDS)]
            yield Row(f"{name}: overview {label}", "s", statistics.median(times))
        replay = pool.submit(_seconds, f"{url}findings")
        yield Row(f"{name}: overview during a replay", "s", _seconds(url))
        yield Row(f"{name}: findings of the newest calls, meanwhile", "s", replay.result())
        if CHROMIUM:
            yield Row(f"{name}: overview loaded in Chromium", "s", _seconds_in_chromium(url))
        else:
            print("no Chromium is on PATH, so only the server was measured", file=sys.stderr)


def _seconds(url: str) -> float:
    started = time.perf_counter()
    with urlopen(url) as response:
        response.read()
    return time.perf_counter() - started


def _seconds_in_chromium(url: str) -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto(url)
        return page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart") / 1000
