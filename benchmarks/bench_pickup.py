"""`report` without a path, over transcripts that the ledger already knows, against ccusage."""

import subprocess
from collections.abc import Iterator

from benchmarks.bench_transcripts import PEER, ccusage_binary
from benchmarks.harness import CACHEBILL, Bench, Row, Timing, alternate, time_command
from benchmarks.transcripts import write_transcripts


def run(bench: Bench) -> Iterator[Row]:
    ccusage, folder = ccusage_binary(bench), bench.scratch / ".claude"
    write_transcripts(folder, bench.scale)
    files = sorted(folder.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    name = f"report, {sum(path.stat().st_size for path in files) / 1e6:,.0f} MB of transcripts"
    subprocess.run([*CACHEBILL, "prices", "gpt-5"], check=True, capture_output=True)  # compiles the catalog

    # A session of middling length is still going on: its last lines are held back.
    active = files[len(files) * 3 // 4]
    lines = active.read_bytes().splitlines(keepends=True)
    held_back = [b"".join(lines[-6 * turn :][:6]) for turn in range(1, 6)]
    active.write_bytes(b"".join(lines[:-30]))

    def report() -> Timing:
        return time_command([*CACHEBILL, "report", "--by", "day", "--json"])

    def report_after_a_turn() -> Timing:
        with active.open("ab") as file:
            file.write(held_back.pop())
        return report()

    first = report()
    repeat, grown, theirs = alternate(
        report, report_after_a_turn, lambda: time_command([ccusage, "claude", "daily", "--offline", "--json"])
    )
    for case, ours in (("first pick-up", first), ("repeated", repeat), ("after a new turn", grown)):
        yield Row(f"{name}, {case}: wall", "s", ours.wall, PEER, theirs.wall)
        yield Row(f"{name}, {case}: CPU", "s", ours.cpu, PEER, theirs.cpu)
