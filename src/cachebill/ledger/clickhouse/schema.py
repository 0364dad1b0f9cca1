"""The tables, in SQL that ClickHouse has understood from 18.16 until today."""

import os
from datetime import UTC, datetime
from typing import NamedTuple

from cachebill.core.errors import LedgerError
from cachebill.core.query import FIELDS
from cachebill.ledger.clickhouse.client import Client, NoSuchTable, literal
from cachebill.ledger.entry import is_untimed
from cachebill.ledger.measures import MEASURES
from cachebill.ledger.private_files import KEY_BYTES
from cachebill.ledger.store import SCHEMA_VERSION, newer_schema

NEVER = 999912  # the month of calls without a time
_MEASURES = ", ".join(f"{name} Int64" for name in MEASURES)
# Columns, engine and sharding key. Every revision of a call has the same `record`, and so the same shard.
_TABLES = {
    "calls": (
        f"""month Int32, hour Int64, quarter Int64, micros Int64, serial Int64, revision Int64,
        record Int64, response Int64, {", ".join(f"{name} String" for name in FIELDS)},
        tag_keys Array(String), tag_values Array(String), {_MEASURES}, entry String""",
        "ReplacingMergeTree(revision) PARTITION BY month ORDER BY (hour, record)",
        "intHash64(record)",
    ),
    "parts": (
        "month Int32, id Int64, body String",
        "ReplacingMergeTree() PARTITION BY month ORDER BY id SETTINGS index_granularity = 512",
        "intHash64(id)",
    ),
    "rollups": (
        f"month Int32, hour Int64, build Int64, cube_name String, cell Array(String), {_MEASURES}",
        "MergeTree() PARTITION BY month ORDER BY (cube_name, hour, build)",
        "intHash64(hour)",
    ),
    "builds": ("hour Int64, state UInt64, build Int64", "MergeTree() ORDER BY hour", "intHash64(hour)"),
    "notes": (
        "name String, value String, revision Int64",
        "ReplacingMergeTree(revision) ORDER BY name",
        "cityHash64(name)",
    ),
}


class About(NamedTuple):
    version: int
    cluster: str
    key: str  # in hex; empty where hosts bring their own


def month_of(moment: float) -> int:
    if is_untimed(moment):
        return NEVER
    time = datetime.fromtimestamp(moment, UTC)
    return time.year * 100 + time.month


def stored_in(table: str, cluster: str) -> str:
    """The table that holds one server's rows."""
    return f"{table}_shard" if cluster else table


def column(key: str) -> str:
    return key if key in FIELDS else f"tag_values[indexOf(tag_keys, {literal(key)})]"


def ensure_schema(client: Client, keep_key: bool) -> About:
    try:
        about = _about(client)
    except NoSuchTable:
        about = _create(client, os.urandom(KEY_BYTES).hex() if keep_key else "")
    if about.version > SCHEMA_VERSION:
        raise LedgerError(newer_schema(client.address.name, about.version))
    return about


def check_hosts(client: Client, cluster: str) -> None:
    """Changing tables needs each server's HTTP port, and the cluster's own list has only the native ones."""
    if cluster:
        [[servers]] = client.rows(f"SELECT count() FROM system.clusters WHERE cluster = {literal(cluster)}")
        if servers != len(client.address.hosts):
            raise LedgerError(
                f"the cluster {cluster} has {servers} servers. List them all in CACHEBILL_LEDGER, "
                f"as in clickhouse://one:8123,two:8123/{client.address.database}?cluster={cluster}"
            )


def _about(client: Client) -> About:
    return About(*client.rows(f"SELECT version, cluster, key FROM {client.table('about')}")[0])


def _create(client: Client, key: str) -> About:
    database, cluster = client.address.database, client.address.cluster
    check_hosts(client, cluster)
    statements = [f"CREATE DATABASE IF NOT EXISTS `{database}`"]
    for name, (columns, engine, sharding) in _TABLES.items():
        engines = {stored_in(name, cluster): engine}
        engines.setdefault(name, f"Distributed('{cluster}', '{database}', '{name}_shard', {sharding})")
        for table, kind in engines.items():
            statements.append(f"CREATE TABLE IF NOT EXISTS {client.table(table)} ({columns}) ENGINE = {kind}")
    for host in client.address.hosts:
        for statement in statements:
            client.run(statement, host)
    # Creating a view is atomic, so hosts that start together agree on one key: the first server's.
    about = About(SCHEMA_VERSION, cluster, key)
    for host in client.address.hosts:
        values = ", ".join(f"{literal(value)} AS {name}" for name, value in about._asdict().items())
        client.run(f"CREATE VIEW IF NOT EXISTS {client.table('about')} AS SELECT {values}", host)
        about = _about(client)
    return about
