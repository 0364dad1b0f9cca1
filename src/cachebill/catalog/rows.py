"""Rule tables: rows that each hold for some hosts, models and dates. Later rows override earlier ones."""

import re
import tomllib
from datetime import date
from typing import Any, TypeVar

import msgspec

from cachebill.catalog.files import DATA
from cachebill.catalog.hosts import host_id
from cachebill.catalog.settings import load_settings
from cachebill.core.errors import SettingsError

T = TypeVar("T")

_VERSION_FIRST = re.compile(r"claude-(\d(?:-\d)?)-([a-z]+)")


class Origin(msgspec.Struct, frozen=True):
    """Where a row applies, and who says so."""

    hosts: tuple[str, ...] = ()  # none: all
    models: str = ""  # a regular expression, searched in `plain_name(model)`
    since: date = date.min
    source: str = "cachebill.toml"
    checked: date | None = None


class RuleRow(msgspec.Struct, frozen=True):
    origin: Origin
    models: re.Pattern[str]
    values: dict[str, Any]


def plain_name(model: str) -> str:
    """One spelling for `Claude-4.6-Sonnet` and `claude-sonnet-4-6`."""
    return _VERSION_FIRST.sub(r"claude-\2-\1", model.lower().replace(".", "-"))


def read_rows(table: str, shape: type, own: list[dict[str, Any]] | None = None) -> list[RuleRow]:
    """The shipped rows of `data/<table>.toml`, then `own` or the user's `[[table]]` rows."""
    shipped = tomllib.loads((DATA / f"{table}.toml").read_text("utf-8"))[table]
    settings = load_settings()
    rows = []
    for entry in [*shipped, *(settings.section(table, list[dict[str, Any]], []) if own is None else own)]:
        values = {name: value for name, value in entry.items() if name not in Origin.__struct_fields__}
        try:
            msgspec.convert(values, shape)
            origin = msgspec.convert(entry, Origin)
            hosts = tuple(host_id(name.lower()) for name in origin.hosts)
            rows.append(
                RuleRow(msgspec.structs.replace(origin, hosts=hosts), re.compile(origin.models), values)
            )
        except (msgspec.ValidationError, re.error, OverflowError) as error:
            raise SettingsError(f"{settings.path}: in [[{table}]]: {error}") from None
    return rows


def merge_rows(
    rows: list[RuleRow], shape: type[T], host: str, model: str, day: date
) -> tuple[T, dict[str, Origin]]:
    """The values in force, and the origin of each."""
    name = plain_name(model)
    values: dict[str, Any] = {}
    origins = {}
    for row in rows:
        origin = row.origin
        if (not origin.hosts or host in origin.hosts) and origin.since <= day and row.models.search(name):
            for field, value in row.values.items():
                values[field] = values.get(field, {}) | value if isinstance(value, dict) else value
                origins[field] = origin
    return msgspec.convert(values, shape), origins
