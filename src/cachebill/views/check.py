"""The result of `check` for a terminal, for programs and as GitHub annotations."""

from collections.abc import Iterator

import click

from cachebill.app.check import Check, Rejection
from cachebill.billing.currency import Converter, converted
from cachebill.cache.check.baseline import BaselineComparison
from cachebill.core.call import Call
from cachebill.core.money import Money
from cachebill.views import figures
from cachebill.views.data import Record, finding_record, money_text, total_record
from cachebill.views.findings import finding_lines, place
from cachebill.views.terminal import dim, paragraph

_MOST_REJECTIONS = 10
_MOST_ANNOTATED_SITES = 3  # of one finding, since GitHub shows only ten errors for a step
_CHANGES = {
    "no_break": "The change keeps the cache.",
    "one_time_rewrite": "The change rewrites the cache once.",
    "every_call": "The change breaks the cache on every call.",
}


def check_lines(check: Check, converter: Converter) -> list[str]:
    total = check.total
    simulated = f" ({check.simulated:,} simulated)" if check.simulated else ""
    calls = figures.plural(total.calls, "call")
    lines = [f"Checked {calls}{simulated}: hit rate {figures.percent(total.hit_rate)}."]
    for rejection in check.rejections[:_MOST_REJECTIONS]:
        lines += paragraph(f"{rejection.call.id}: {_rejected(rejection)}")
    if len(check.rejections) > _MOST_REJECTIONS:
        lines.append(f"and {len(check.rejections) - _MOST_REJECTIONS:,} more rejected markers.")
    for number, verdict in enumerate(check.verdicts, 1):
        title, *rest = finding_lines(converted(verdict.finding, converter.rate()), number, converter.currency)
        lines += ["", title + ("" if verdict.fails else dim(" (accepted)")), *rest]
    if check.comparison:
        lines += ["", *paragraph(_comparison(check.comparison, converter))]
        lines += paragraph(_rise(check.comparison))
    if check.hit_rate_too_low:
        lines += ["", _too_low(check)]
    if check.passed:
        return [*lines, "", click.style("Passed.", fg="green")]
    failing = next((verdict.finding for verdict in check.verdicts if verdict.fails), None)
    accept = f" To accept a finding, add --ignore {failing.cause} (ignore= in Python)." if failing else ""
    if check.costs_too_much:
        accept += " To accept the cost, raise --tolerance (tolerance= in Python)."
    return [*lines, "", click.style("Failed.", fg="red") + accept]


def _rejected(rejection: Rejection) -> str:
    return f"the API would reject {rejection.reason}{place(rejection.at, None, '')}."


def _too_low(check: Check) -> str:
    return f"The hit rate is below the required {figures.percent(check.min_hit_rate)}."


def _rise(comparison: BaselineComparison) -> str:
    measure = "cache-weighted input" if comparison.per_call is None else "input cost"
    change = f"A call's {measure} changes by {comparison.rise:+.1%}"
    tolerance = f"the tolerance of {figures.percent(comparison.tolerance)}"
    if comparison.fails:
        return f"{change}, which is past {tolerance}."
    if comparison.rise > comparison.tolerance:
        return f"{change}, but these calls are too few or too unlike the baseline's to show a lasting rise."
    return f"{change}, which is within {tolerance}." if comparison.rise > 0 else f"{change}."


def _comparison(comparison: BaselineComparison, converter: Converter) -> str:
    def amount(money: Money) -> str:
        return figures.money(converter.convert(abs(money)), converter.currency)

    text = _CHANGES[comparison.kind]
    if comparison.per_call is None:
        return text
    if comparison.one_time:
        text += f" That costs {amount(comparison.one_time)}."
    direction = "less" if comparison.per_call < 0 else "more"
    text += f" A call's input costs {amount(comparison.per_call)} {direction} than in the baseline"
    if comparison.per_month is None:
        return f"{text}; add --calls-per-day for the monthly amount."
    monthly = amount(comparison.per_month)
    return f"{text}: {monthly} a month at {comparison.calls_per_day:,} calls a day."


def verdict_records(check: Check, converter: Converter) -> list[Record]:
    return [
        finding_record(one.finding)
        | {"fails": one.fails}
        | _in_currency(converter, lost=one.finding.lost, saving=one.finding.saving)
        for one in check.verdicts
    ]


def _in_currency(converter: Converter, **amounts: Money | None) -> Record:
    if converter.currency == "USD":
        return {}
    shown = {key: money_text(money and converter.convert(money)) for key, money in amounts.items()}
    return {"currency": converter.currency, **shown}


def check_record(check: Check, converter: Converter) -> Record:
    comparison = check.comparison
    return {
        "passed": check.passed,
        "total": total_record(check.total),
        "simulated_calls": check.simulated,
        "findings": verdict_records(check, converter),
        "rejections": [
            {"id": one.call.id, "at": one.at or None, "reason": one.reason} for one in check.rejections
        ],
        "alerts": [],
        "baseline": comparison
        and {
            "change": comparison.kind,
            "fails": comparison.fails,
            "rise": comparison.rise,
            "tolerance": comparison.tolerance,
            "one_time_usd": money_text(comparison.one_time),
            "per_call_usd": money_text(comparison.per_call),
            "calls_per_day": comparison.calls_per_day,
            "monthly_usd": money_text(comparison.per_month),
            **_in_currency(
                converter,
                one_time=comparison.one_time,
                per_call=comparison.per_call,
                monthly=comparison.per_month,
            ),
        },
    }


def annotations(check: Check) -> Iterator[str]:
    for rejection in check.rejections:
        yield _annotation("error", _place_of(rejection.call), "invalid marker", _rejected(rejection))
    for verdict in check.verdicts:
        finding = verdict.finding
        title = f"{finding.cause}{place(finding.at, finding.offset, finding.value_kind)}"
        for site in finding.call_sites[:_MOST_ANNOTATED_SITES] or [_place_of(verdict.call)]:
            yield _annotation(
                "error" if verdict.fails else "notice", site, title, f"{finding.detail} {finding.fix}"
            )
    if check.hit_rate_too_low:
        yield f"::error title=hit rate::{_escaped(_too_low(check))}"
    if check.comparison and check.comparison.fails:
        yield f"::error title=cost::{_escaped(_rise(check.comparison))}"


def _place_of(call: Call) -> str:
    return call.call_site or f"{call.file}:{max(call.line, 1)}"


def _annotation(level: str, site: str, title: str, message: str) -> str:
    file, _, line = site.rpartition(":")
    properties = {"file": file, "line": line, "title": title}
    listed = ",".join(f"{name}={_escaped(value, ':,')}" for name, value in properties.items())
    return f"::{level} {listed}::{_escaped(message)}"


def _escaped(text: str, also: str = "") -> str:
    return "".join(
        f"%{ord(letter):02X}" if letter < " " or letter in f"%{also}" else letter for letter in text
    )
