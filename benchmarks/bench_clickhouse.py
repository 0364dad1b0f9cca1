"""The ledger benchmark on a ClickHouse server that it starts on loopback."""

import sys
from collections.abc import Iterator

from benchmarks.bench_ledger import measure
from benchmarks.harness import Bench, Row
from tests.support import clickhouse

# Parts that a merge has replaced stay on disk for some minutes, and are left out.
_DISK = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active"


def run(bench: Bench) -> Iterator[Row]:
    if not clickhouse.BINARY:
        print("skipped: clickhouse-server is not installed", file=sys.stderr)
        return
    [server] = clickhouse.start_cluster(bench.scratch / "clickhouse", shards=1)
    try:
        yield from measure(
            bench, "ClickHouse", f"clickhouse://{server.address}", lambda: int(server.run(_DISK))
        )
    finally:
        server.kill()
