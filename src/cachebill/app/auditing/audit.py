"""The bill, what to change, what the cache lost, and alerts."""

from collections.abc import Mapping
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from math import inf
from pathlib import Path

from msgspec import Struct

from cachebill.app.applied_changes import read_history
from cachebill.app.auditing.alerts import find_alerts
from cachebill.app.auditing.coverage import COVERAGE_KEYS, Undiagnosed, explain_low_hits, find_undiagnosed
from cachebill.app.auditing.memo import Reviewed
from cachebill.app.auditing.outcomes import Outcome, outcomes, with_caveat
from cachebill.app.auditing.review import review_traffic
from cachebill.app.report import CAVEAT_KEYS, Breakdown, Sums, average_rate
from cachebill.app.selection import make_selection
from cachebill.app.traffic import open_traffic
from cachebill.billing.currency import Converter, converted
from cachebill.billing.forecast import month_end_forecast
from cachebill.core.alert import Alert
from cachebill.core.content import Share
from cachebill.core.errors import InputError
from cachebill.core.miss import Finding
from cachebill.core.money import Money, known_sum, to_usd_or_none
from cachebill.core.query import Selection, Total, Traffic
from cachebill.core.recommendation import Recommendation
from cachebill.sources.io.files import PathLike

EXAMPLE = Path(__file__).with_name("example.jsonl.xz")


class Shown(Struct):
    """An audit's amounts in the currency that was asked for."""

    currency: str
    total: Total
    findings: list[Finding]
    alerts: list[Alert]
    saving: Money | None
    recommendations: list[Recommendation]
    forecast: Money | None

    @property
    def lost(self) -> Money | None:
        return lost_in(self.total, self.findings)


def lost_in(total: Total, findings: list[Finding]) -> Money | None:
    """The loss. It is unknown if no call that missed has a price, even if other calls do."""
    return None if known_sum(finding.lost for finding in findings) is None else total.known_lost


class Audit(Struct):
    """Amounts are in US dollars, except under `shown`."""

    total: Total
    findings: list[Finding]  # largest first
    alerts: list[Alert]
    saving: Money | None  # of all fixes together, from one replay
    models: dict[str | None, Sums]  # the dearest first
    efforts: dict[str | None, Sums]
    days: list[str]  # that have calls, in order
    notes: list[str]  # caveats on the figures, and then `coverage_notes`
    shown: Shown
    parts: list[Share]  # the three largest of the bill
    recommendations: list[Recommendation]  # largest saving first
    forecast: Money | None  # of the running month's cost, where the selection holds all of it so far
    warnings: list[str] = []  # on what could not be read
    undiagnosed: list[Undiagnosed] = []  # the dearest first
    coverage_notes: list[str] = []  # `undiagnosed` in words, and other reasons for a low hit rate
    applied: list[Outcome] = []  # what came of the changes that `apply` made

    @property
    def undiagnosed_share(self) -> float | None:
        """Of the bill. None where only calls of unknown cost could not be diagnosed."""
        shares = [one.share for one in self.undiagnosed if one.share is not None]
        return sum(shares) if shares or not self.undiagnosed else None

    @property
    def saving_usd(self) -> Decimal | None:
        return to_usd_or_none(self.saving)


def audit(
    *paths: PathLike,
    since: str | date | None = None,
    until: str | date | None = None,
    timezone: str | None = None,
    where: Mapping[str, str] | None = None,
    currency: str = "USD",
) -> Audit:
    """What `cachebill audit` shows, for these files and folders or else for the ledger."""
    selection = make_selection(since, until, timezone, (where or {}).items())
    warnings: list[str] = []
    with closing(open_traffic(paths, warn=warnings.append)) as traffic:
        result = make_audit(traffic, selection, currency.upper())
        add_outcomes(result, traffic, selection)
    result.warnings = warnings
    return result


def make_audit(
    traffic: Traffic, selection: Selection, currency: str = "USD", reviewed: Reviewed | None = None
) -> Audit:
    """A caller that has `reviewed` the calls itself spares their replay."""
    converter = Converter(currency)
    keys = ("day", "effort", "miss_group", *CAVEAT_KEYS, *COVERAGE_KEYS)
    breakdown = Breakdown(traffic, selection, keys, converter)
    groups = {group: sums for (group,), sums in breakdown.by("miss_group").items()}
    reviewed = reviewed or review_traffic(
        traffic, selection, {group: sums.usd for group, sums in groups.items()}
    )
    alerts = find_alerts(traffic, selection)

    def rate_of(findings: list[Finding]) -> Fraction:
        """The average exchange rate of the days on which the losses occurred."""
        own = [groups[name] for finding in findings for name in finding.miss_groups if name in groups]
        return average_rate(own or [breakdown.total])

    days = {day: sums for (day,), sums in breakdown.by("day").items() if day}
    paying = [finding for finding in reviewed.findings if (finding.saving or 0) > 0]
    shown = Shown(
        currency,
        breakdown.total.shown,
        [converted(finding, rate_of([finding])) for finding in reviewed.findings],
        converted_alerts(alerts, converter),
        reviewed.saving and round(reviewed.saving * rate_of(paying)),
        [converted(one, breakdown.total.rate) for one in reviewed.recommendations],
        _forecast(selection, {day: sums.shown.cost for day, sums in days.items()}),
    )
    undiagnosed = find_undiagnosed(breakdown, reviewed.agents_statuses)
    coverage_notes = [*map(str, undiagnosed), *explain_low_hits(breakdown)]
    return Audit(
        total=breakdown.total.usd,
        findings=reviewed.findings,
        alerts=alerts,
        saving=reviewed.saving,
        models={model: sums for (model,), sums in breakdown.by("model").items()},
        efforts={effort: sums for (effort,), sums in breakdown.by("effort").items()},
        days=list(days),
        notes=[*breakdown.caveats(), *reviewed.notes, *converter.notes, *coverage_notes],
        shown=shown,
        parts=reviewed.parts,
        recommendations=reviewed.recommendations,
        forecast=_forecast(selection, {day: sums.usd.cost for day, sums in days.items()}),
        undiagnosed=undiagnosed,
        coverage_notes=coverage_notes,
    )


def add_outcomes(result: Audit, traffic: Traffic, selection: Selection) -> None:
    """They are of this user's own settings, so an audit that others see goes without them."""
    try:
        history = read_history()
    except InputError as error:
        result.notes.append(f"{error}.")
    else:
        result.applied = list(outcomes(traffic, selection, history, result.shown.currency))
        for figures in (result, result.shown):
            figures.recommendations = [with_caveat(one, result.applied) for one in figures.recommendations]


def _forecast(selection: Selection, costs: dict[str, Money]) -> Money | None:
    now = datetime.now(selection.zone)
    start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    is_cut = (selection.since or 0) > start.timestamp() or (selection.until or inf) < now.timestamp()
    by_day = {date.fromisoformat(day): cost for day, cost in costs.items()}
    if is_cut or not any(cost for day, cost in by_day.items() if start.date() <= day <= now.date()):
        return None
    return month_end_forecast(by_day, now.date())


def converted_alerts(alerts: list[Alert], converter: Converter) -> list[Alert]:
    return [converted(alert, converter.rate(alert.since)) for alert in alerts]
