"""`ledger` is each kind of ledger in turn, so one set of tests holds them all to the same behaviour."""

from uuid import uuid4

import pytest
from support import clickhouse

from cachebill.ledger.open import open_ledger


@pytest.fixture(scope="session")
def start_servers(tmp_path_factory):
    if not clickhouse.BINARY:
        pytest.skip("clickhouse-server is not installed; run scripts/install-clickhouse")
    started = []

    def start(shards):
        started.extend(servers := clickhouse.start_cluster(tmp_path_factory.mktemp("clickhouse"), shards))
        return servers

    yield start
    for server in started:
        server.kill()


@pytest.fixture(scope="session")
def shards(start_servers):
    return start_servers(2)


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    pytest.importorskip("chdb", reason="chdb is not installed; run scripts/install-clickhouse")
    server = clickhouse.Embedded(tmp_path_factory.mktemp("chdb"))
    yield server
    server.kill()


@pytest.fixture(params=["sqlite", "clickhouse", "two-shards", "chdb"])
def location(request, home, monkeypatch):
    database = f"test_{uuid4().hex}"
    if request.param == "sqlite":
        place = str(home / "ledger.sqlite")
    elif request.param == "chdb":
        place = f"clickhouse://{request.getfixturevalue('embedded').address}/{database}"
    else:
        one, two = (server.address for server in request.getfixturevalue("shards"))
        place = f"clickhouse://billing:{clickhouse.PASSWORD}@{one}/{database}"
        if request.param == "two-shards":
            place = f"clickhouse://{one},{two}/{database}?cluster={clickhouse.CLUSTER}"
    monkeypatch.setenv("CACHEBILL_LEDGER", place)
    return place


@pytest.fixture
def ledger(location):
    with open_ledger() as opened:
        yield opened
