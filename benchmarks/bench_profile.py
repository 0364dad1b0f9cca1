"""`profile` of Claude Code transcripts, against `codeburn optimize`, which needs Node.js 22.13 or later."""

import re
import shutil
import tarfile
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from benchmarks.harness import CACHEBILL, CORPUS, Bench, Row, Timing, alternate, time_command
from benchmarks.transcripts import write_transcripts

PEER = "codeburn@0.9.15"
_DAY = re.compile(rb'(?<="timestamp":")\d{4}-\d\d-\d\d')


def run(bench: Bench) -> Iterator[Row]:
    codeburn = bench.node_peer(PEER) / ".bin/codeburn"
    write_transcripts(bench.scratch / "synthetic", bench.scale)
    yield from _compare("synthetic", bench.scratch / "synthetic", codeburn)
    if bench.scale == 1 and (recorded := CORPUS / "logs/claude-code/claude-code.tar.gz").exists():
        with tarfile.open(recorded) as archive:
            archive.extractall(bench.scratch / "recorded", filter="data")
        yield from _compare("recorded", bench.scratch / "recorded", codeburn)


def _make_recent(folder: Path) -> None:
    """The peer reads only the last six months, so each file is moved to end two days ago."""
    for path in folder.rglob("*.jsonl"):
        content = path.read_bytes()
        if days := {text: date.fromisoformat(text.decode()) for text in _DAY.findall(content)}:
            shift = date.today() - timedelta(2) - max(days.values())
            moved = {text: str(day + shift).encode() for text, day in days.items()}
            path.write_bytes(_DAY.sub(lambda found, moved=moved: moved[found[0]], content))


def _compare(kind: str, folder: Path, codeburn: Path) -> Iterator[Row]:
    _make_recent(folder)
    memory = folder.with_name(f"{folder.name}-codeburn")

    def peer() -> Timing:
        command = [codeburn, "optimize", "--period", "all", "--provider", "claude"]
        return time_command(command, CLAUDE_CONFIG_DIR=str(folder), CODEBURN_CACHE_DIR=str(memory))

    def peer_afresh() -> Timing:
        shutil.rmtree(memory, ignore_errors=True)
        return peer()

    ours, first, again = alternate(lambda: time_command([*CACHEBILL, "profile", folder]), peer_afresh, peer)
    megabytes = sum(path.stat().st_size for path in folder.rglob("*.jsonl")) / 1e6
    name = f"profile, {megabytes:,.0f} MB of {kind} transcripts"
    for case, theirs in (("first run", first), ("with its cache", again)):
        yield Row(f"{name}: wall", "s", ours.wall, f"{PEER}, {case}", theirs.wall)
        yield Row(f"{name}: CPU", "s", ours.cpu, f"{PEER}, {case}", theirs.cpu)
