"""An audit on one screen, or as JSON or CSV."""

from msgspec import structs

from cachebill.app.auditing.audit import Audit, lost_in
from cachebill.app.report import Sums
from cachebill.billing.totals import combined
from cachebill.core.money import known_sum
from cachebill.core.query import Total
from cachebill.core.usage import TOKEN_KINDS
from cachebill.views import figures
from cachebill.views.data import Record, finding_record, money_text, write_findings_csv
from cachebill.views.findings import finding_lines, loss
from cachebill.views.outcomes import applied_lines, outcome_records
from cachebill.views.recommendations import part_lines, recommendation_lines, recommendation_record
from cachebill.views.report import first_byte, sums_record
from cachebill.views.terminal import bold, dim, notes, paragraph, side_by_side, table

_SCREEN = 40  # lines
_MODELS, _RECOMMENDATIONS, _FINDINGS, _ALERTS = 6, 4, 4, 2  # at most, without --all
_CSV_COLUMNS = ("cause", "calls", "at", "offset", "lost_usd", "saving_usd", "fix", "detail")


def audit_record(audit: Audit) -> Record:
    currency, if_rated = audit.shown.currency, audit.total.if_rated
    total = sums_record(Sums(audit.total, audit.shown.total), currency)
    total["lost_usd"] = money_text(lost_in(audit.total, audit.findings))
    return {
        "total": total | {"autopilot_saving_usd": money_text(if_rated(audit.total.autopilot_saving))},
        "forecast_usd": money_text(audit.forecast),
        "parts": [
            {"part": one.part, "name": one.name or None, "cost_usd": money_text(one.cost)}
            for one in audit.parts
        ],
        "recommendations": _recommendation_records(audit),
        "applied": [record for outcome in audit.applied for record in outcome_records(outcome)],
        "findings": _finding_records(audit),
        "saving_usd": money_text(audit.saving),
        "alerts": [alert.as_record() for alert in audit.alerts],
        "cost_by_kind_usd": {
            kind: money_text(if_rated(getattr(audit.total, f"{kind}_cost"))) for kind in TOKEN_KINDS
        },
        "models": [{"model": model} | sums_record(sums, currency) for model, sums in audit.models.items()],
        "efforts": [
            {"effort": effort, "reasoning_usd": money_text(sums.usd.if_rated(sums.usd.reasoning_cost))}
            | sums_record(sums, currency)
            for effort, sums in audit.efforts.items()
        ],
        "undiagnosed_share": audit.undiagnosed_share,
        "undiagnosed": [
            {"reason": one.reason, "calls": one.calls, "cost_usd": money_text(one.cost)}
            | {"share": one.share, "why": one.why, "remedy": one.remedy}
            for one in audit.undiagnosed
        ],
        "notes": audit.notes,
    }


def _recommendation_records(audit: Audit) -> list[Record]:
    records = [recommendation_record(one, audit.total.cost) for one in audit.recommendations]
    if (currency := audit.shown.currency) != "USD":
        for record, shown in zip(records, audit.shown.recommendations, strict=True):
            amounts = {name: money_text(getattr(shown, name)) for name in ("saving", "low", "high")}
            record.update(amounts, currency=currency)
    return records


def _finding_records(audit: Audit) -> list[Record]:
    records = [finding_record(finding) for finding in audit.findings]
    if (currency := audit.shown.currency) != "USD":
        for record, shown in zip(records, audit.shown.findings, strict=True):
            record.update(currency=currency, lost=money_text(shown.lost), saving=money_text(shown.saving))
    return records


def write_audit_csv(audit: Audit) -> None:
    converted = () if audit.shown.currency == "USD" else ("currency", "lost", "saving")
    write_findings_csv([*_CSV_COLUMNS, *converted], _finding_records(audit))


def audit_lines(audit: Audit, in_full: bool = False, apply_options: str = "") -> list[str]:
    total, currency = audit.shown.total, audit.shown.currency
    span = " to ".join(dict.fromkeys(audit.days[:1] + audit.days[-1:]))
    cost = "Unknown cost" if total.cost_usd is None else figures.money(total.cost, currency)
    forecast = audit.shown.forecast
    month = f"; this month will come to about {figures.money(forecast, currency)}" if forecast else ""
    advice = audit.shown.recommendations[: None if in_full else _RECOMMENDATIONS]
    left_out = len(audit.recommendations) - len(advice)
    top = [
        f"{bold(cost)} for {figures.plural(total.calls, 'call')}{span and f', {span}'}{month}",
        *notes([note for note in audit.notes if note not in audit.coverage_notes]),
        *part_lines(audit.parts, audit.total.cost),
        *(["", *recommendation_lines(advice, left_out, total.cost, currency)] if advice else []),
        *applied_lines(audit.applied, advice, apply_options),
        "",
        *side_by_side(_kind_table(total, currency), _model_table(audit, in_full)),
        *(line for sentence in _summary(audit) for line in paragraph(sentence)),
        "",
    ]
    bottom = [*(line for note in audit.coverage_notes for line in paragraph(note)), *_alerts(audit, in_full)]
    room = None if in_full else _SCREEN - len(top) - len(bottom)
    return [*top, *_findings(audit, room, {one.finding for one in advice}), *bottom]


def _kind_table(total: Total, currency: str) -> list[str]:
    *costs, rest = total.cost_by_kind.values()
    rows = [
        [label, figures.count(tokens), figures.amount(total.if_rated(cost))]
        for (kind, label), cost in zip(figures.TOKEN_LABELS.items(), costs, strict=True)
        if (tokens := getattr(total.tokens, kind))
    ]
    if rest:
        rows.append(["fees and other", "", figures.amount(rest)])
    return table(["Kind", "Tokens", currency], rows)


def _model_table(audit: Audit, in_full: bool) -> list[str]:
    models = [(model or figures.UNKNOWN, sums.shown) for model, sums in audit.models.items()]
    if len(models) > _MODELS and not in_full:
        rest = models[_MODELS - 1 :]
        models[_MODELS - 1 :] = [(f"{len(rest)} others", combined(total for _, total in rest))]
    rows = [
        [model, f"{total.calls:,}", figures.percent(total.hit_rate), figures.amount(total.known_cost)]
        for model, total in models
    ]
    return table(["Model", "Calls", "Hit rate", audit.shown.currency], rows)


def _summary(audit: Audit) -> list[str]:
    total, currency = audit.shown.total, audit.shown.currency
    sentences = [
        f"Hit rate {figures.percent(total.hit_rate)} of {figures.count(total.tokens.prompt)} input tokens; "
        f"cache-weighted input {figures.count(round(total.weighted_input_tokens))}."
    ]
    if total.uncached_input_cost:
        saving = figures.money(abs(total.cache_saving), currency)
        effect = f"saved {saving} against" if total.cache_saving >= 0 else f"cost {saving} more than"
        sentences[0] += f" Caching {effect} no cache."
    if total.autopilot_saving:
        amount = figures.money(abs(total.autopilot_saving), currency)
        is_loss = total.autopilot_saving < 0
        sentences.append(
            f"Autopilot lost {amount} against the requests as written."
            if is_loss
            else f"Autopilot saved {amount}."
        )
    if total.reasoning_cost:
        levels = [
            f"{effort or 'not stated'} {figures.money(sums.shown.reasoning_cost, currency)}"
            for effort, sums in sorted(audit.efforts.items(), key=lambda item: -item[1].usd.reasoning_cost)
            if sums.usd.reasoning_cost
        ]
        sentences.append(f"Reasoning by effort level: {', '.join(levels[:_MODELS])}.")
    if total.timed_hits and total.timed_misses:
        sentences.append(f"Mean time to first byte on hits / misses: {first_byte(total)}.")
    return sentences


def without_findings(audit: Audit) -> str:
    """It says "No findings" only if every call was diagnosed."""
    if not audit.undiagnosed:
        return "No findings: no cache miss was found that cost money."
    if sum(one.calls for one in audit.undiagnosed) == audit.total.calls:
        return "This log cannot show whether the cache works as it should."
    return "The calls that could be diagnosed show no cache miss that cost money."


def _findings(audit: Audit, room: int | None, recommended: set[int | None]) -> list[str]:
    """As many as fit into `room` lines, and at least one. A fix that is recommended is not said twice."""
    shown = audit.shown
    if not shown.findings:
        return [without_findings(audit)]
    heading = f"Lost to cache misses: {figures.money(shown.lost, shown.currency)}."
    if shown.saving and shown.saving > 0:
        heading += f" The fixes together save {figures.money(shown.saving, shown.currency)}."
    lines = [bold(heading)]
    rest = list(shown.findings)
    for at, finding in enumerate(shown.findings):
        own = finding_lines(finding, at + 1, shown.currency, with_fix=at not in recommended)
        if at and room is not None and (at == _FINDINGS or len(lines) + len(own) + (len(rest) > 1) > room):
            break
        lines, rest = lines + own, rest[1:]
    if rest:
        lost = known_sum(finding.lost for finding in rest)
        lines.append(dim(f"{len(rest)} more, {loss(lost, shown.currency)}; --all shows them."))
    return lines


def _alerts(audit: Audit, in_full: bool) -> list[str]:
    alerts = audit.shown.alerts
    lines = ["", bold("Alerts")] if alerts else []
    for alert in alerts[: None if in_full else _ALERTS]:
        daily = ""
        if alert.per_day:
            verb = "Costs" if alert.per_day > 0 else "Saves"
            daily = f" {verb} {figures.money(abs(alert.per_day), audit.shown.currency)} a day."
        lines += paragraph(f"{structs.replace(alert, per_day=None)}{daily}", label="!  ")
    if len(alerts) > _ALERTS and not in_full:
        lines.append(dim(f"{len(alerts) - _ALERTS} more; --all shows them."))
    return lines
