"""A profile as tables, JSON or CSV."""

from collections.abc import Sequence

from cachebill.app.profile import Profile, Row, SizeBand
from cachebill.core.money import Money
from cachebill.views import figures
from cachebill.views.data import Record, money_text, write_csv
from cachebill.views.report import sums_record
from cachebill.views.terminal import bold, dim, notes, table

_ROWS, _LISTED = 15, 5  # without --all
_COLUMNS = ("cost_usd", "share", "tokens_added", "tokens_billed")


def _row_record(row: Row, currency: str) -> Record:
    keys = {f"tag:{key}" if key in _COLUMNS else key: value for key, value in row.keys.items()}
    values = (money_text(row.cost), row.share, row.tokens_added, row.tokens_billed)
    converted = {} if currency == "USD" else {"currency": currency, "cost": money_text(row.shown)}
    return keys | dict(zip(_COLUMNS, values, strict=True)) | converted


def profile_record(profile: Profile) -> Record:
    currency = profile.currency
    return {
        "total": sums_record(profile.sums, currency),
        "rows": [_row_record(row, currency) for row in profile.rows],
        "items": [
            {"part": item.part, "name": item.name or None, "conversation": item.conversation}
            | {
                "step": item.step,
                "tokens": item.tokens,
                "calls": item.calls,
                "cost_usd": money_text(item.cost),
            }
            for item in profile.items
        ],
        "unused_tools": [_row_record(row, currency) for row in profile.unused_tools],
        "repeats": [_row_record(row, currency) | {"count": row.count} for row in profile.repeats],
        "context_sizes": [
            {"above": band.above, "up_to": band.up_to, "calls": band.calls}
            | {"cost_usd": money_text(band.cost), "share": _share(profile, band.cost)}
            for band in profile.context_sizes
        ],
        "notes": profile.notes,
    }


def write_profile_csv(profile: Profile) -> None:
    blank = Row(dict.fromkeys(profile.by), None, None, None, 0, 0, 0)
    columns = list(_row_record(blank, profile.currency))
    write_csv(columns, (_row_record(row, profile.currency) for row in profile.rows))


def profile_lines(profile: Profile, in_full: bool = False) -> list[str]:
    total, currency = profile.sums.shown, profile.currency
    listed = None if in_full else _LISTED

    def amount(money: Money) -> str:
        return figures.amount(round(money * profile.rate))

    items = [
        [
            _label(item.part, item.name),
            item.conversation[:36],
            *map("{:,}".format, (item.step, item.tokens, item.calls)),
            amount(item.cost),
        ]
        for item in profile.items[:listed]
    ]
    sizes = [
        [_band(band), f"{band.calls:,}", amount(band.cost), figures.percent(_share(profile, band.cost))]
        for band in profile.context_sizes
    ]
    unused, repeats = profile.unused_tools, profile.repeats
    sections = {
        "": _table(profile.by, profile.rows, currency, None if in_full else _ROWS),
        "Costliest single items": items
        and table(["Item", "Conversation", "Step", "Tokens", "Calls", currency], items, 2),
        f"Tools that were never called: {_sum(unused, currency)}": unused
        and _table(["name"], unused, currency, listed),
        f"Sent again while still in the context: {_sum(repeats, currency)}": repeats
        and _table(["part", "name"], repeats, currency, listed),
        "By size of context": table(["Tokens", "Calls", currency, "Share"], sizes) if total.cost else [],
    }
    lines = [f"{bold(figures.money(total.known_cost, currency))} for {figures.plural(total.calls, 'call')}"]
    lines += notes(profile.notes)
    for title, section in sections.items():
        if section:
            lines += ["", *([bold(title)] if title else []), *section]
    return lines


def _table(keys: Sequence[str], rows: list[Row], currency: str, most: int | None) -> list[str]:
    cells = [
        [
            *(
                value or "" if key in ("name", "tool") else value or figures.UNKNOWN
                for key, value in row.keys.items()
            ),
            figures.amount(row.shown),
            figures.percent(row.share),
            *map(figures.count, (row.tokens_added, row.tokens_billed)),
        ]
        for row in rows[:most]
    ]
    header = [*map(str.capitalize, keys), currency, "Share", "Tokens added", "Tokens billed"]
    rest = rows[len(cells) :]
    more = [dim(f"{len(rest)} more, {_sum(rest, currency)}; --all shows them.")] if rest else []
    return [*table(header, cells, len(keys)), *more]


def _sum(rows: list[Row], currency: str) -> str:
    known = [row.shown for row in rows if row.shown is not None]
    return figures.money(sum(known) if known else None, currency)


def _share(profile: Profile, cost: Money) -> float | None:
    return cost / profile.total.cost if profile.total.cost else None


def _label(part: str, name: str) -> str:
    return f"{part} {name}".strip()


def _band(band: SizeBand) -> str:
    return f"above {band.above:,}" if band.up_to is None else f"up to {band.up_to:,}"
