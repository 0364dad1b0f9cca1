"""Five-hour blocks as a table, JSON or CSV."""

from datetime import datetime, tzinfo

from cachebill.app.blocks import Blocks, Row
from cachebill.core.agents import RateLimit
from cachebill.views import figures
from cachebill.views.data import Record, flat, money_text, time_text, total_record, write_csv
from cachebill.views.terminal import notes, paragraph, table


def blocks_record(blocks: Blocks, zone: tzinfo) -> Record:
    return {"blocks": [_record(row, blocks.currency, zone) for row in blocks.rows], "notes": blocks.notes}


def _record(row: Row, currency: str, zone: tzinfo) -> Record:
    block, cost = row.block, row.sums.usd.known_cost
    record = {
        "agent": block.agent,
        "start": time_text(block.start, zone),
        "end": time_text(block.end, zone),
        "is_active": row.seconds_left is not None,
        **total_record(row.sums.usd),
        "tokens_per_minute": row.tokens_per_minute,
        "usd_per_hour": money_text(row.per_hour(cost)),
        "projected_usd": money_text(row.projected(cost)),
        "rate_limits": [
            {
                "window_minutes": limit.minutes or None,
                "name": limit.name or None,
                "used_percent": limit.used_percent,
                "resets": time_text(limit.resets, zone),
            }
            for limit in block.limits
        ],
    }
    shown = {"currency": currency, "cost": money_text(row.sums.shown.known_cost)}
    return record if currency == "USD" else record | shown


def write_blocks_csv(blocks: Blocks, zone: tzinfo) -> None:
    records = [flat(_record(row, blocks.currency, zone)) | {"rate_limits": _used(row)} for row in blocks.rows]
    write_csv(list(records[0]) if records else ["agent", "start", "end"], records)


def blocks_lines(blocks: Blocks, zone: tzinfo) -> list[str]:
    currency = blocks.currency
    header = ["Start", "Agent", "Calls", "Tokens/min", currency, f"{currency}/hour", "Limits used"]
    rows = [
        [
            _clock(row.block.start, zone),
            row.block.agent or figures.UNKNOWN,
            f"{row.sums.usd.calls:,}",
            figures.count(row.tokens_per_minute) if row.tokens_per_minute else figures.UNKNOWN,
            figures.amount(row.sums.shown.known_cost),
            figures.amount(row.per_hour(row.sums.shown.known_cost)),
            _used(row) or figures.UNKNOWN,
        ]
        for row in blocks.rows
    ]
    width = len(header) if any(map(_used, blocks.rows)) else -1
    lines = table(header[:width], [row[:width] for row in rows], labels=2)
    for row in blocks.rows:
        if row.seconds_left is not None:
            lines += paragraph(_outlook(row, currency, zone))
    return [*lines, *notes(blocks.notes)]


def _outlook(row: Row, currency: str, zone: tzinfo) -> str:
    hours, minutes = divmod(int(row.seconds_left or 0) // 60, 60)
    text = f"The current block of {row.block.agent or 'other calls'} ends in {hours} h {minutes} min"
    if (projected := row.projected(row.sums.shown.known_cost)) is not None:
        text += f", at {figures.money(projected, currency)} if this rate holds"
    resets = [
        f" The {_window(each)} limit resets {_clock(each.resets, zone)}."
        for each in row.block.limits
        if each.resets
    ]
    return f"{text}.{''.join(resets)}"


def _used(row: Row) -> str:
    known = [limit for limit in row.block.limits if limit.used_percent is not None]
    return ", ".join(f"{_window(limit)} {limit.used_percent:.0f}%" for limit in known)


def _window(limit: RateLimit) -> str:
    length = f"{limit.minutes / 1440:.3g}d" if limit.minutes >= 1440 else f"{limit.minutes / 60:.2g}h"
    return f"{limit.name} {length if limit.minutes else ''}".strip() or "usage"


def _clock(moment: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(moment, zone).strftime("%Y-%m-%d %H:%M")
