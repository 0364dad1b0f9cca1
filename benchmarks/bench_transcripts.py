"""`report` over Claude Code transcripts, against ccusage's native binary."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import CACHEBILL, CORPUS, Bench, Row, alternate, time_command
from benchmarks.transcripts import write_transcripts

PEER = "ccusage@20.0.24"
_COPIES_IN_A_GIGABYTE = 7
_ID_PREFIX = re.compile(rb'"(msg|req)_')


def ccusage_binary(bench: Bench) -> Path:
    # The Node launcher only starts this binary, and would add to the peer's time.
    ccusage = next(bench.node_peer(PEER).glob("@ccusage/*/bin/ccusage"))
    ccusage.chmod(0o755)
    return ccusage


def run(bench: Bench) -> Iterator[Row]:
    ccusage = ccusage_binary(bench)
    write_transcripts(bench.scratch / "synthetic", bench.scale)
    yield from _compare("synthetic", bench.scratch / "synthetic", ccusage)
    write_transcripts(bench.scratch / "one", bench.scale / 2, as_one_session=True)
    yield from _compare("one session's synthetic", bench.scratch / "one", ccusage)
    if (recorded := CORPUS / "logs/claude-code/claude-code.tar.gz").exists():
        with tarfile.open(recorded) as archive:
            archive.extractall(bench.scratch / "recorded", filter="data")
        yield from _compare("recorded", bench.scratch / "recorded", ccusage)
        if copies := round(_COPIES_IN_A_GIGABYTE * bench.scale):
            _multiply(bench.scratch / "recorded", bench.scratch / "multiplied", copies)
            yield from _compare("multiplied recorded", bench.scratch / "multiplied", ccusage)


def _multiply(source: Path, target: Path, copies: int) -> None:
    """Each copy has ids of its own, so that its calls count."""
    for path in (projects := source / "projects").rglob("*.jsonl"):
        project, *rest = path.relative_to(projects).parts
        content = path.read_bytes()
        for number in range(copies):
            copy = target.joinpath("projects", f"{project}-{number}", *rest)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(_ID_PREFIX.sub(rb"\g<0>%d_" % number, content))


def _compare(kind: str, folder: Path, ccusage: Path) -> Iterator[Row]:
    ours, theirs = alternate(
        lambda: time_command([*CACHEBILL, "report", folder, "--by", "day", "--json"]),
        lambda: time_command(
            [ccusage, "claude", "daily", "--offline", "--json"], CLAUDE_CONFIG_DIR=str(folder)
        ),
    )
    megabytes = sum(path.stat().st_size for path in folder.rglob("*.jsonl")) / 1e6
    name = f"report, {megabytes:,.0f} MB of {kind} transcripts"
    yield Row(f"{name}: wall", "s", ours.wall, PEER, theirs.wall)
    yield Row(f"{name}: CPU", "s", ours.cpu, PEER, theirs.cpu)
    yield Row(f"{name}: memory", "MB", ours.peak_mb, PEER, theirs.peak_mb)
