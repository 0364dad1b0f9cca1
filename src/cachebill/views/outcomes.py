"""Applied changes in an audit: the forecast, and what came of it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from cachebill.app.applied_changes import can_be_applied
from cachebill.app.auditing.outcomes import Outcome, outdated_by
from cachebill.catalog.clients import client_named
from cachebill.core.recommendation import Recommendation
from cachebill.views.compare import verdict
from cachebill.views.data import Record, money_text
from cachebill.views.terminal import paragraph
from cachebill.views.text import printable


def outcome_records(outcome: Outcome) -> Iterator[Record]:
    result = outcome.comparison
    low, high = (result and result.interval) or (None, None)
    for one in outcome.changes:
        forecast = one.forecast
        yield {
            "kind": forecast.kind,
            "client": forecast.client,
            "time": datetime.fromtimestamp(one.time, UTC).isoformat(),
            "settings": forecast.settings,
            "forecast_usd": money_text(forecast.saving),
            "forecast_share": one.share,
            "measured_with": [other.forecast.kind for other in outcome.changes if other is not one],
            "calls": result.after.calls if result else 0,
            "saved_usd": money_text(result.saving if result else None),
            "saved_share": outcome.saved_share,
            "low_usd": money_text(low),
            "high_usd": money_text(high),
        }


def applied_lines(outcomes: Sequence[Outcome], advice: Sequence[Recommendation], options: str) -> list[str]:
    """`options` make `apply` judge the audit's calls."""
    open_advice = (one for one in advice if can_be_applied(one) and not outdated_by(one, outcomes))
    kinds = " ".join(dict.fromkeys(one.kind for one in open_advice))
    # It is not wrapped, so that the command can be copied.
    hint = printable(f"`cachebill apply {kinds}{options}` shows the change to your settings, and asks.")
    lines = [line for outcome in outcomes for line in paragraph(outcome_text(outcome))]
    return [hint, *lines] if kinds else lines


def outcome_text(outcome: Outcome) -> str:
    first = outcome.changes[0]
    kinds = " and ".join(f"{one.forecast.kind} (forecast to save {one.share:.0%})" for one in outcome.changes)
    result = verdict(outcome.comparison) if outcome.comparison else "There are no calls to compare yet."
    name, day = client_named(first.forecast.client).name, datetime.fromtimestamp(first.time).date()
    return f"Applied to {name} on {day}: {kinds}. {result}"
