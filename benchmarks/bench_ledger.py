"""Grouped totals from the ledger. The usual size is a million calls, and the large one ten million."""

import os
import random
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from benchmarks.harness import CACHEBILL, Bench, Row, alternate, time_command
from cachebill.app.selection import make_selection
from cachebill.billing.price import price
from cachebill.catalog.prices import catalog_version
from cachebill.core.call import Call
from cachebill.core.miss import ENGINE, Cause, Diagnosis, Evidence, Miss
from cachebill.core.usage import Tokens, Usage
from cachebill.dashboard.queries.overview import make_overview
from cachebill.ledger.open import open_ledger

MODELS = ("claude-sonnet-4-5", "claude-opus-4-5", "claude-haiku-4-5")
_MONTH = "2026-10"
START = datetime(2026, 9, 30, 12, tzinfo=UTC).timestamp()
SECONDS = 32 * 86400
_CUSTOMERS = 1000
_ZONES = ("UTC", "Europe/Berlin", "Asia/Kolkata")


def run(bench: Bench) -> Iterator[Row]:
    folder = bench.scratch / "sqlite"
    return measure(
        bench,
        "SQLite",
        str(folder / "ledger.sqlite"),
        lambda: sum(file.stat().st_size for file in folder.iterdir()),
    )


def measure(bench: Bench, kind: str, location: str, disk_bytes: Callable[[], int]) -> Iterator[Row]:
    count = round(1_000_000 * bench.scale)
    os.environ["CACHEBILL_LEDGER"] = location
    name = f"{kind} ledger, {count:,} calls"
    with open_ledger() as ledger:
        started = time.process_time()
        ledger.add(made_up_calls(count), catalog_version())
        yield Row(f"{name}: making and storing them", "calls/CPU-s", count / (time.process_time() - started))
        yield Row(f"{name}: first read", "s", _seconds(lambda: ledger.totals(make_selection(), [])))
        for zone in _ZONES:
            yield Row(
                f"{name}: overview in {zone}",
                "s",
                min(_seconds(make_overview, ledger, make_selection(timezone=zone)) for _ in range(3)),
            )
    for zone in _ZONES:
        month = ["--since", _MONTH, "--until", _MONTH, "--timezone", zone]
        command = [*CACHEBILL, "report", "--by", "customer", "--json", *month]
        [timing] = alternate(lambda command=command: time_command(command))
        yield Row(f"{name}: `report` of a month by customer in {zone}", "s", timing.wall)
    yield Row(f"{name}: disk for each", "bytes", disk_bytes() / count)


def made_up_calls(count: int) -> Iterator[Call]:
    choose = random.Random(1)
    for number in range(count):
        bits = choose.getrandbits
        missed = choose.random() < 0.1
        tokens = Tokens(bits(8), 0 if missed else bits(16), bits(16 if missed else 10), 0, bits(10))
        call = Call(
            f"{bits(128):032x}",
            START + number * SECONDS / count,
            "anthropic",
            choose.choice(MODELS),
            Usage(tokens),
            source="live",
            response_id=f"msg_{bits(96):024x}",
            first_byte_ms=300 + 900 * choose.random(),
            labels={"app": f"app-{bits(2)}", "customer": f"customer-{choose.randrange(_CUSTOMERS)}"},
            diagnosis=Diagnosis(
                Evidence.COUNTERS, miss=Miss(choose.choice(list(Cause)[:4]), 1000, bits(44)), engine=ENGINE
            )
            if missed
            else None,
        )
        price(call)
        yield call


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started
