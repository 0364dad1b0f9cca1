"""A report as a table, JSON or CSV."""

from collections.abc import Callable

from cachebill.app.report import Report, Sums
from cachebill.core.query import Total
from cachebill.views import figures
from cachebill.views.data import Record, flat, money_text, total_record, write_csv
from cachebill.views.terminal import bold, notes, table


def sums_record(sums: Sums, currency: str, with_loss: bool = False) -> Record:
    total = sums.usd
    record = total_record(total) | {
        "billed_usd": money_text(total.billed) if total.listed else None,
        "listed_usd": money_text(total.listed or None),
        "hit_first_byte_ms": _mean(total.hit_first_byte_ms, total.timed_hits),
        "miss_first_byte_ms": _mean(total.miss_first_byte_ms, total.timed_misses),
    }
    if with_loss:
        record["lost_usd"] = money_text(total.known_lost)
    if currency != "USD":
        record |= {"currency": currency, "cost": money_text(sums.shown.known_cost)}
    return record


def report_record(report: Report) -> Record:
    with_loss = "cause" in report.by
    total = sums_record(report.total, report.currency, with_loss)
    rows = [
        dict(zip(_key_names(report, total), group, strict=True))
        | sums_record(sums, report.currency, with_loss)
        for group, sums in report.rows.items()
    ]
    values = [
        {
            "month": value.month,
            "agent": value.agent or None,
            "value_usd": money_text(value.total.known_cost),
            "fee_usd": money_text(value.fee),
            "multiple": value.multiple,
        }
        for value in report.subscriptions
    ]
    return {"total": total, "rows": rows, "notes": report.notes} | (
        {"subscriptions": values} if values else {}
    )


def _key_names(report: Report, total: Record) -> list[str]:
    """The column names of the group keys. A tag named like one of our columns gets the prefix `tag:`."""
    return [f"tag:{key}" if key in total or key in flat(total) else key for key in report.by]


def write_report_csv(report: Report) -> None:
    record = report_record(report)
    write_csv([*_key_names(report, record["total"]), *flat(record["total"])], map(flat, record["rows"]))


def report_lines(report: Report) -> list[str]:
    columns = _columns(report)
    rows = [
        [*(value or figures.UNKNOWN for value in group), *(cell(sums.shown) for cell in columns.values())]
        for group, sums in report.rows.items()
    ]
    padding = [""] * (len(report.by) - 1)
    rows.append(["Total", *padding, *(cell(report.total.shown) for cell in columns.values())])
    *lines, last = table([*(key.capitalize() for key in report.by), *columns], rows, labels=len(report.by))
    return [*lines, bold(last), *_subscription_lines(report), *notes(report.notes)]


def _subscription_lines(report: Report) -> list[str]:
    rest = "other agents" if any(value.agent for value in report.subscriptions) else "all agents"
    rows = [
        [
            value.month,
            value.agent or rest,
            figures.amount(value.total.known_cost),
            figures.amount(value.fee),
            figures.UNKNOWN if value.multiple is None else f"{value.multiple:,.2f}×",
        ]
        for value in report.subscriptions
    ]
    header = ["Month", "Subscription", "List price, USD", "Fee, USD", "Value"]
    return ["", *table(header, rows, labels=2)] if rows else []


def _columns(report: Report) -> dict[str, Callable[[Total], str]]:
    columns: dict[str, Callable[[Total], str]] = {
        "Calls": lambda total: f"{total.calls:,}",
        "Fresh input": lambda total: figures.count(total.tokens.input),
        "Cache read": lambda total: figures.count(total.tokens.cache_read),
        "Cache write": lambda total: figures.count(total.tokens.written),
        "All output": lambda total: figures.count(total.tokens.output + total.tokens.reasoning),
        "Hit rate": lambda total: figures.percent(total.hit_rate),
        report.currency: lambda total: figures.amount(total.known_cost),
    }
    if "cause" in report.by:
        columns["Lost"] = lambda total: figures.amount(total.known_lost)
    if "upstream" in report.by:
        columns["Billed"] = lambda total: figures.amount(total.billed if total.listed else None)
        columns["Listed"] = lambda total: figures.amount(total.listed or None)
        columns["Above list"] = _above_list
    if report.total.usd.timed_hits or report.total.usd.timed_misses:
        columns["First byte hit/miss"] = first_byte
    return columns


def _above_list(total: Total) -> str:
    return f"{total.billed / total.listed - 1:+.1%}" if total.listed else figures.UNKNOWN


def first_byte(total: Total) -> str:
    means = (
        _mean(total.hit_first_byte_ms, total.timed_hits),
        _mean(total.miss_first_byte_ms, total.timed_misses),
    )
    return " / ".join(figures.UNKNOWN if mean is None else f"{mean:,.0f} ms" for mean in means)


def _mean(milliseconds: float, calls: int) -> float | None:
    return round(milliseconds / calls, 1) if calls else None
