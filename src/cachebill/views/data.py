"""Results for programs: the documented JSON keys, and CSV that is safe in a spreadsheet."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from typing import IO, Any, TextIO, TypeAlias

import click
import msgspec

from cachebill.core.call import Call
from cachebill.core.miss import Finding
from cachebill.core.money import Money, to_usd_or_none
from cachebill.core.query import Total
from cachebill.views.text import printable

Record: TypeAlias = dict[str, Any]

_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[=+\-@]")


def decimal_text(amount: Decimal | None) -> str | None:
    return None if amount is None else format(amount, "f")


def money_text(money: Money | None) -> str | None:
    return decimal_text(to_usd_or_none(money))


def time_text(moment: float | None, zone: tzinfo = UTC) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, zone).isoformat(timespec="seconds")


def total_record(total: Total) -> Record:
    weighted = total.weighted_input_tokens
    return {
        "calls": total.calls,
        "unpriced_calls": total.unpriced_calls,
        "estimated_calls": total.estimated_calls,
        "lower_bound_calls": total.lower_bound_calls,
        "cost_usd": decimal_text(total.cost_usd),
        "tokens": msgspec.structs.asdict(total.tokens),
        "hit_rate": total.hit_rate,
        "weighted_input_tokens": int(weighted) if weighted == int(weighted) else float(weighted),
        "cache_saving_usd": money_text(total.if_rated(total.cache_saving)),
    }


def call_record(call: Call, zone: tzinfo = UTC) -> Record:
    return {
        "id": call.id,
        "time": call.time.astimezone(zone).isoformat() if call.time else None,
        "provider": call.provider,
        "model": call.model,
        "tokens": msgspec.structs.asdict(call.tokens),
        "tags": call.tags,
        "computed_usd": decimal_text(call.computed_usd),
        "reported_usd": decimal_text(call.reported_usd),
        "cost_usd": decimal_text(call.cost_usd),
        "expected_read": call.expected_read,
        "cause": call.cause,
        "at": call.miss.at or None if call.miss else None,
        "lost_usd": decimal_text(call.lost_usd),
        "estimated": call.estimated,
        "has_usage": call.usage is not None,
        "lower_bound": bool(call.usage and call.usage.lower_bound),
        "status": call.status,
        "first_byte_ms": call.first_byte_ms,
        **{
            name: getattr(call, name) or None
            for name in ("upstream", "effort", "session", "project", "source")
        },
        "site": call.call_site or None,
        "function": call.function or None,
        "trace_id": call.trace_id or None,
    }


def finding_record(finding: Finding) -> Record:
    return {
        "cause": finding.cause,
        "calls": finding.calls,
        "at": finding.at,
        "lost_usd": decimal_text(finding.lost_usd),
        "fix": finding.fix,
        "saving_usd": decimal_text(finding.saving_usd),
        "detail": finding.detail,
        "offset": finding.offset,
        "value_kind": finding.value_kind or None,
        "excerpt": finding.excerpt,
        "call_ids": finding.call_ids,
        "tags": finding.tags,
        "client": finding.client or None,
        "trigger": finding.trigger,
        "settings": finding.settings,
        "call_sites": finding.call_sites,
    }


def write_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)))


def write_json_lines(records: Iterable[Record], file: IO[bytes]) -> None:
    file.writelines(msgspec.json.encode(record) + b"\n" for record in records)
    file.flush()


def write_csv(columns: Sequence[str], records: Iterable[Record], file: TextIO | None = None) -> None:
    if file is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    writer = csv.writer(file or sys.stdout, lineterminator="\n")
    writer.writerow(map(csv_cell, columns))
    writer.writerows([csv_cell(record.get(column)) for column in columns] for record in records)
    (file or sys.stdout).flush()


def write_findings_csv(columns: Sequence[str], findings: list[Record]) -> None:
    """These columns, and then one for each tag."""
    tags = sorted({f"tag:{name}" for finding in findings for name in finding["tags"]})
    write_csv([*columns, *tags], map(flat, findings))


def flat(record: Record) -> Record:
    """For CSV: `tokens` becomes `input_tokens` and so on, and each tag a column `tag:NAME`."""
    cells: Record = {}
    for key, value in record.items():
        if key == "tokens" and isinstance(value, dict):
            cells |= {f"{kind}_tokens": number for kind, number in value.items()}
        elif key == "tags" and isinstance(value, dict):
            cells |= {f"tag:{name}": text for name, text in value.items()}
        else:
            cells[key] = value
    return cells


def csv_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    return ("'" if _FORMULA.match(value) else "") + printable(value, keep_lines=True)
