"""What compactions cost, and how a request asks for a shorter context. See `data/context.toml`."""

import re
from datetime import date
from functools import cache
from string import Template
from typing import Any

from msgspec import Struct, convert, json

from cachebill.catalog.files import read_shipped
from cachebill.catalog.rows import plain_name


class Compaction(Struct, frozen=True):
    summary: int
    kept: int
    regrowth: int
    opening_read: float = 1  # the share of the opening that the next call finds in the cache
    summary_reads: bool = True  # whether the summary call reads the conversation from the cache
    most_regrown: float = 0.25  # the share of the dropped tokens that `regrowth` stays within

    def regrowth_after(self, dropped: int) -> int:
        return min(self.regrowth, int(dropped * self.most_regrown))


class Compactions(Struct, frozen=True):
    cheap: Compaction
    usual: Compaction
    dear: Compaction
    seen: int = 0  # how many of the user's own they rest on


class ContextEdit(Struct, frozen=True, forbid_unknown_fields=True):
    kind: str
    hosts: tuple[str, ...]
    dialect: str
    models: str
    fields: str
    source: str
    checked: date
    least: int = 0  # the lowest limit that it takes
    beta: str = ""  # the value of the `anthropic-beta` header that it needs

    def settings(self, **numbers: int) -> dict[str, Any]:
        return json.decode(Template(self.fields).substitute(numbers), type=dict[str, Any])


class _File(Struct):
    compaction: Compactions
    edits: list[ContextEdit]


@cache
def _load() -> _File:
    return convert(read_shipped("context.toml"), _File)


def default_compactions() -> Compactions:
    return _load().compaction


def context_edit(kind: str, provider: str, model: str, dialect: str) -> ContextEdit | None:
    rows = (row for row in _load().edits if (row.kind, row.dialect) == (kind, dialect))
    return next(
        (row for row in rows if provider in row.hosts and re.search(row.models, plain_name(model))), None
    )
