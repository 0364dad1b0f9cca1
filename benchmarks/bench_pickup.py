"""Bare `cachebill` and `report` on the transcripts in Claude Code's own folder, against ccusage."""

import subprocess
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.bench_transcripts import PEER, ccusage_binary
from benchmarks.harness import CACHEBILL, Bench, Row, Timing, alternate, time_command
from benchmarks.transcripts import write_transcripts


def run(bench: Bench) -> Iterator[Row]:
    ccusage, folder = ccusage_binary(bench), bench.scratch / ".claude"
    write_transcripts(folder, bench.scale)
    files = sorted(folder.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    name = f"{sum(path.stat().st_size for path in files) / 1e6:,.0f} MB of transcripts"
    subprocess.run([*CACHEBILL, "prices", "gpt-5"], check=True, capture_output=True)  # compiles the catalog

    # A session of middling length is still going on: its last lines are held back.
    active = files[len(files) * 3 // 4]
    lines = active.read_bytes().splitlines(keepends=True)
    held_back = [b"".join(lines[-6 * turn :][:6]) for turn in range(1, 11)]
    active.write_bytes(b"".join(lines[:-60]))
    peer = partial(time_command, [ccusage, "claude", "daily", "--offline", "--json"])

    for command, arguments in {"cachebill": [], "report": ["report", "--by", "day", "--json"]}.items():
        ours = partial(time_command, [*CACHEBILL, *arguments], CACHEBILL_LEDGER=str(bench.scratch / command))

        def after_a_turn(ours: Callable[[], Timing] = ours) -> Timing:
            with active.open("ab") as file:
                file.write(held_back.pop())
            return ours()

        first = ours()
        repeat, grown, theirs = alternate(ours, after_a_turn, peer)
        for case, timing in (("first run", first), ("repeated", repeat), ("after a new turn", grown)):
            yield Row(f"{command}, {name}, {case}: wall", "s", timing.wall, PEER, theirs.wall)
            yield Row(f"{command}, {name}, {case}: CPU", "s", timing.cpu, PEER, theirs.cpu)
