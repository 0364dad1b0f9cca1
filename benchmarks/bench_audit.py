"""Bare `cachebill` on a ledger of live calls: 10,000 at the tiny size, then 100,000 and a million.

Four processes meter the first 10,000. The rest are copies of those at later times, which are quicker to make.
"""

import os
from collections.abc import Callable, Iterator
from itertools import count
from multiprocessing import get_context
from shutil import rmtree

from benchmarks.harness import CACHEBILL, Bench, Row, Timing, alternate, time_command

_CALLS_AN_HOUR = 2000
_METERED = 10_000
_NEW_CALLS = 1000


def run(bench: Bench) -> Iterator[Row]:
    calls = max(round(100_000 * bench.scale), _METERED)
    folder = bench.scratch / "ledger"
    os.environ["CACHEBILL_LEDGER"] = str(folder / "ledger.sqlite")
    name = f"audit, ledger of {calls:,} live calls"
    _apart(_meter, _METERED, 0)
    first = time_command(CACHEBILL)
    _apart(_repeat, calls // _METERED)
    time_command(CACHEBILL)
    stored = sum(file.stat().st_size for file in folder.iterdir())
    hours = count(calls // _CALLS_AN_HOUR + 1)

    def catch_up() -> Timing:
        _apart(_meter, _NEW_CALLS, 3600 * next(hours))
        rmtree(bench.scratch / ".cache/cachebill/findings")  # or only the smaller ledgers would be replayed
        return time_command(CACHEBILL)

    up_to_date, behind = alternate(lambda: time_command(CACHEBILL), catch_up, rounds=3)
    cases = {
        f"first run, on {_METERED:,}": first,
        "up to date": up_to_date,
        f"after {_NEW_CALLS:,} new calls": behind,
    }
    for case, timing in cases.items():
        yield Row(f"{name}, {case}: wall", "s", timing.wall)
        yield Row(f"{name}, {case}: CPU", "s", timing.cpu)
        yield Row(f"{name}, {case}: peak memory", "MB", timing.peak_mb)
    yield Row(f"{name}: disk for each", "bytes", stored / calls)


def _apart(work: Callable[..., None], *arguments: int) -> None:
    """In a process of its own, because a command's peak memory counts that of its parent."""
    process = get_context("fork").Process(target=work, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError("the calls could not be stored")


def _meter(calls: int, start: int) -> None:
    from tests.support.traffic import mixed_calls
    from tests.support.workers import Workers

    with Workers() as workers:
        workers.deal(mixed_calls(calls, _CALLS_AN_HOUR, start))


def _repeat(times: int) -> None:
    from msgspec.structs import replace

    from cachebill.catalog.prices import catalog_version
    from cachebill.core.call import Call
    from cachebill.core.query import Selection
    from cachebill.ledger.open import open_ledger

    def moved(call: Call, number: int) -> Call:
        diagnosis = call.diagnosis
        if diagnosis and (miss := diagnosis.miss) and miss.earlier_id:
            diagnosis = replace(diagnosis, miss=replace(miss, earlier_id=f"{number} {miss.earlier_id}"))
        started = call.started + number * 3600 * _METERED / _CALLS_AN_HOUR
        return replace(
            call, id=f"{number} {call.id}", record="", response_id="", started=started, diagnosis=diagnosis
        )

    with open_ledger() as ledger:
        calls = list(ledger.calls(Selection()))
        for number in range(1, times):
            ledger.add((moved(call, number) for call in calls), catalog_version())
