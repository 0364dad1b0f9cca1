"""`report` over the recorded Codex rollouts, against ccusage's native binary."""

import tarfile
from collections.abc import Iterator

from benchmarks.bench_transcripts import PEER, ccusage_binary
from benchmarks.harness import CACHEBILL, CORPUS, Bench, Row, alternate, time_command


def run(bench: Bench) -> Iterator[Row]:
    if not (recorded := CORPUS / "logs/codex/codex.tar.gz").exists():
        return
    with tarfile.open(recorded) as archive:
        archive.extractall(folder := bench.scratch / "codex", filter="data")
    peer = [ccusage_binary(bench), "codex", "daily", "--offline", "--json"]
    ours, theirs = alternate(
        lambda: time_command([*CACHEBILL, "report", folder, "--by", "day", "--json"]),
        lambda: time_command(peer, CODEX_HOME=str(folder)),
    )
    yield Row("report, recorded Codex rollouts: wall", "s", ours.wall, PEER, theirs.wall)
    yield Row("report, recorded Codex rollouts: CPU", "s", ours.cpu, PEER, theirs.cpu)
