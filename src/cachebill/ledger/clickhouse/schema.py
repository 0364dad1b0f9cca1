"""The tables, in SQL that ClickHouse has understood from 18.16 until today."""

import os
from datetime import UTC, datetime
from typing import NamedTuple

from cachebill.core.errors import LedgerError
from cachebill.core.query import FIELDS
from cachebill.ledger.clickhouse.client import Client, SchemaDiffers, literal
from cachebill.ledger.entry import FORMAT, INTEGER_COLUMNS, TEXT_COLUMNS, is_untimed
from cachebill.ledger.measures import MEASURES
from cachebill.ledger.private_files import KEY_BYTES
from cachebill.ledger.store import newer_schema

NEVER = 999912  # the month of calls without a time
_MEASURES = dict.fromkeys(MEASURES, "Int64")
_PLACE = {"month": "Int32"} | dict.fromkeys(("hour", "quarter", "micros", "revision"), "Int64")
# Columns, engine and sharding key. Every revision of a call has the same `record`, and so the same shard.
_TABLES = {
    "calls": (
        _PLACE
        | dict.fromkeys(INTEGER_COLUMNS, "Int64")
        | dict.fromkeys(TEXT_COLUMNS, "String")
        | dict.fromkeys(("tag_keys", "tag_values"), "Array(String)")
        | _MEASURES,
        "ReplacingMergeTree(revision) PARTITION BY month ORDER BY (hour, record)",
        "intHash64(record)",
    ),
    "prompts": (
        {"month": "Int32", "id": "Int64", "body": "String"},
        "ReplacingMergeTree() PARTITION BY month ORDER BY id SETTINGS index_granularity = 512",
        "intHash64(id)",
    ),
    "anchors": (
        {"month": "Int32", "anchor": "Int64", "micros": "Int64", "record": "Int64"},
        "ReplacingMergeTree() PARTITION BY month ORDER BY (anchor, micros, record)",
        "intHash64(anchor)",
    ),
    "rollups": (
        {"month": "Int32", "hour": "Int64", "build": "Int64", "cube_name": "String", "cell": "Array(String)"}
        | _MEASURES,
        "MergeTree() PARTITION BY month ORDER BY (cube_name, hour, build)",
        "intHash64(hour)",
    ),
    "builds": (
        {"hour": "Int64", "state": "UInt64", "build": "Int64"},
        "MergeTree() ORDER BY hour",
        "intHash64(hour)",
    ),
    "notes": (
        {"name": "String", "value": "String", "revision": "Int64"},
        "ReplacingMergeTree(revision) ORDER BY name",
        "cityHash64(name)",
    ),
    "journal": (
        {"day": "Int32", "stamp": "Int64", "message": "String"},
        "MergeTree() PARTITION BY day ORDER BY stamp SETTINGS index_granularity = 64",
        "intHash64(stamp)",
    ),
}
# A view cannot be replaced in one step, so a migration first makes this copy of what `about` is to say.
_NEXT_ABOUT = f"about_{FORMAT}"


def table_with_columns(table: str) -> str:
    """Name the columns for an insert, since a migrated table has them in another order than a new one."""
    return f"{table} ({', '.join(_TABLES[table][0])})"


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
    if not (about := _about(client, "about")):
        new = About(FORMAT, client.address.cluster, os.urandom(KEY_BYTES).hex() if keep_key else "")
        about = _about(client, _NEXT_ABOUT) or new
        lay_out(client, about.cluster)
        about = _publish(client, "about", about)
    if about.version > FORMAT:
        raise LedgerError(newer_schema(client.address.name, about.version))
    return about


def finish_migration(client: Client, old: About) -> None:
    about = _publish(client, _NEXT_ABOUT, old._replace(version=FORMAT))
    for host in reversed(client.address.hosts):  # readers ask the first host, so it is done last
        client.run(f"DROP TABLE IF EXISTS {client.table('about')}", host)
        _create_view(client, "about", about, host)
    for host in client.address.hosts:
        for table in ("parts", "parts_shard"):
            client.run(f"DROP TABLE IF EXISTS {client.table(table)}", host)


def check_hosts(client: Client, cluster: str) -> None:
    """Changing tables needs each server's HTTP port, and the cluster's own list has only the native ones."""
    if cluster:
        [[servers]] = client.rows(f"SELECT count() FROM system.clusters WHERE cluster = {literal(cluster)}")
        if servers != len(client.address.hosts):
            raise LedgerError(
                f"the cluster {cluster} has {servers} servers. List them all in CACHEBILL_LEDGER, "
                f"as in clickhouse://one:8123,two:8123/{client.address.database}?cluster={cluster}"
            )


def lay_out(client: Client, cluster: str) -> None:
    """Create the tables, and add the columns that those of an older format lack."""
    database = client.address.database
    check_hosts(client, cluster)
    for host in client.address.hosts:
        client.run(f"CREATE DATABASE IF NOT EXISTS `{database}`", host)
        listed = f"SELECT table, name FROM system.columns WHERE database = {literal(database)}"
        present = set(map(tuple, client.rows(listed, host)))
        for name, (columns, engine, sharding) in _TABLES.items():
            engines = {stored_in(name, cluster): engine}
            engines.setdefault(name, f"Distributed('{cluster}', '{database}', '{name}_shard', {sharding})")
            for table, kind in engines.items():
                missing = [f"{one} {type_}" for one, type_ in columns.items() if (table, one) not in present]
                if len(missing) == len(columns):
                    definition = f"{client.table(table)} ({', '.join(missing)}) ENGINE = {kind}"
                    client.run(f"CREATE TABLE IF NOT EXISTS {definition}", host)
                elif missing:
                    client.run(
                        f"ALTER TABLE {client.table(table)} ADD COLUMN {', ADD COLUMN '.join(missing)}", host
                    )


def _about(client: Client, view: str) -> About | None:
    try:
        return About(*client.rows(f"SELECT version, cluster, key FROM {client.table(view)}")[0])
    except SchemaDiffers:
        return None


def _publish(client: Client, view: str, about: About) -> About:
    """Creating a view is atomic, so hosts that start together agree on one key: the first server's."""
    for host in client.address.hosts:
        _create_view(client, view, about, host)
        about = _about(client, view) or about
    return about


def _create_view(client: Client, view: str, about: About, host: tuple[str, int]) -> None:
    values = ", ".join(f"{literal(value)} AS {name}" for name, value in about._asdict().items())
    client.run(f"CREATE VIEW IF NOT EXISTS {client.table(view)} AS SELECT {values}", host)
