"""The dashboard over a ledger. The usual size is a million calls."""

import os
import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import parse_qsl
from zoneinfo import ZoneInfo

from benchmarks.bench_ledger import MODELS, SECONDS, START, made_up_calls
from benchmarks.harness import Bench, Row
from cachebill.app.auditing.memo import forget_findings
from cachebill.app.traffic import open_traffic
from cachebill.catalog.prices import catalog_version
from cachebill.core.call import Call
from cachebill.core.content import Item, Part
from cachebill.core.usage import Tokens, Usage
from cachebill.dashboard.pages.served import Pages, Source, Visit
from cachebill.dashboard.queries.feed import Feed
from cachebill.dashboard.queries.filters import Filters
from cachebill.ingest.steps import ingest
from cachebill.ledger.open import open_ledger

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.dashboard import CHROMIUM, running_dashboard

_OVERVIEWS = {
    "of two weeks": "?since=2026-10-05&until=2026-10-18",
    "in EUR": "?currency=EUR",
    "of one model": "?model=claude-opus-4-5",
    "of one customer": "?where=customer=customer-1",
}
_PAGES = ("savings", "profile", "compaction", "findings", "conversations", "policies", "compare")
_ZONE = "Europe/Berlin"


def run(bench: Bench) -> Iterator[Row]:
    count = round(1_000_000 * bench.scale)
    for kind, calls in {"single calls": made_up_calls, "agents' calls": agent_calls}.items():
        os.environ["CACHEBILL_LEDGER"] = str(bench.scratch / f"{calls.__name__}.sqlite")
        with open_ledger() as ledger:
            ledger.add(calls(count), catalog_version())
        name = f"Dashboard, {count:,} {kind}"
        yield from page_times(name)
        if not CHROMIUM:
            print("no Chromium is on PATH, so only the server was measured", file=sys.stderr)
            continue
        with running_dashboard("--timezone", _ZONE) as dashboard:
            yield Row(f"{name}: overview loaded in Chromium", "s", _seconds_in_chromium(dashboard.url))


def page_times(name: str) -> Iterator[Row]:
    """Each page as the first after the overview, and then all of them in a row, as a visitor opens them."""
    feed = Feed((), lambda warn: open_traffic(()))
    for page in _PAGES:
        pages = _after_a_start(feed)
        yield Row(f"{name}: {page}, opened first", "CPU-s", _draw(pages.analysed, page)[0])
    pages = _after_a_start(feed)
    for page in _PAGES:
        seconds, html = _draw(pages.analysed, page)
        yield Row(f"{name}: {page}, in turn", "CPU-s", seconds)
        if found := page == "conversations" and re.search(r"\?call=call-\w+", html):
            yield Row(
                f"{name}: a conversation, in turn",
                "CPU-s",
                _draw(pages.analysed, "conversation", found[0])[0],
            )
    for label, query in {"of all": "", **_OVERVIEWS}.items():
        yield Row(f"{name}: overview {label}", "CPU-s", _draw(pages.overview, "overview", query)[0])


def _after_a_start(feed: Feed) -> Pages:
    forget_findings()
    pages = Pages(feed, Source("Ledger"), Filters(currency="USD"), ZoneInfo(_ZONE))
    _draw(pages.overview, "overview")
    return pages


def _draw(draw: Callable[[Visit], str], page: str, query: str = "") -> tuple[float, str]:
    pairs, started = parse_qsl(query.removeprefix("?")), time.process_time()
    html = draw(Visit(page, Filters.from_query(pairs), dict(pairs)))
    return time.process_time() - started, html


def _seconds_in_chromium(url: str) -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto(url)
        return page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart") / 1000


def agent_calls(count: int) -> Iterator[Call]:
    """Coding agents' conversations of 5 to 150 steps, over 32 days."""
    choose, made = random.Random(1), 0
    while made < count:
        steps = min(choose.randint(5, 150), count - made)
        calls = list(_conversation(choose, START + made * SECONDS / count, steps))
        ingest(calls)
        yield from calls
        made += steps


def _conversation(choose: random.Random, started: float, steps: int) -> Iterator[Call]:
    thread, model, context = f"{choose.getrandbits(128):032x}", choose.choice(MODELS), 0
    shared = {
        "session": thread,
        "thread": thread,
        "labels": {"customer": f"customer-{choose.randrange(1000)}"},
    }
    for step in range(steps):
        is_late = choose.random() < 0.02
        started += choose.uniform(400, 2000) if is_late else choose.uniform(5, 60)
        growth = 1 + round(choose.expovariate(1 / 1200)) if step else 20_000
        read, context = 0 if is_late else context, context + growth
        usage = Usage(Tokens(3, read, context - read, 0, choose.getrandbits(9)))
        added = (Item(Part.TOOL_RESULT, 4 * growth, choose.choice(["Read", "Bash", "Grep"])),)
        yield Call(
            f"{thread}-{step}",
            started,
            "anthropic",
            model,
            usage,
            source="claude-code",
            added=added,
            **shared,
        )
