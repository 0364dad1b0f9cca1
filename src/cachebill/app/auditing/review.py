"""The findings and advice for a selection."""

from collections import defaultdict

from cachebill.app.auditing.memo import Memo, Reviewed, recall, remember, terms_of
from cachebill.cache.advise.split import Cell, cell_of
from cachebill.catalog.clients import client_of
from cachebill.core.cache_status import CacheStatus
from cachebill.core.call import Call
from cachebill.core.identity import record_key
from cachebill.core.miss import Finding, Weight
from cachebill.core.query import Group, Selection, Total, Traffic
from cachebill.ingest.repricing import PricedLedger


def review_traffic(traffic: Traffic, selection: Selection, totals: dict[str | None, Total]) -> Reviewed:
    """`totals` are the selection's, by miss group."""
    if not isinstance(traffic, PricedLedger):
        return _review(traffic, selection, totals, list(traffic.calls(selection)))
    by_cell = traffic.totals(selection, Cell._fields)
    if known := recall(traffic, selection, by_cell):
        return known
    from cachebill.app.auditing.sampling import sample, whole_selection

    terms, count = terms_of(traffic), sum(total.calls for total in totals.values())
    weights = keys = None
    if (calls := whole_selection(traffic, selection, count)) is None:
        calls, weights, keys = sample(traffic, selection)
    reviewed = _review(traffic, selection, totals, calls, weights, keys)
    if weights and (reviewed.saving is not None or reviewed.recommendations):
        reviewed.notes.insert(0, sampling_note(len(weights)))
    span, cells = (selection.since, selection.until), _cells(reviewed.findings, calls, keys or {})
    latest = (calls[-1].started or 0) if calls else 0
    remember(traffic, selection, Memo(reviewed, terms, span, list(by_cell.items()), cells, latest))
    return reviewed


def sampling_note(replayed: int) -> str:
    return f"Savings are estimated from a replay of {replayed:,} of the calls."


def _cells(findings: list[Finding], calls: list[Call], keys: dict[Cell, Cell]) -> list[set[Group]]:
    """Those of each finding's calls. A sampled call stands for all cells with its key."""
    alike = defaultdict(list)
    for cell, key in keys.items():
        alike[key].append(cell)
    by_id = {call.id: cell_of(call) for call in calls if call.miss}
    found = ({by_id[name] for name in finding.call_ids} for finding in findings)
    widened = (cells.union(*[alike[keys[cell]] for cell in cells if cell in keys]) for cells in found)
    return [{tuple([value or None for value in cell]) for cell in cells} for cells in widened]


def _agents_statuses(calls: list[Call]) -> list[CacheStatus]:
    seen = {(call.cache_status, bool(client_of(call))) for call in calls}
    return sorted(status for status, is_agent in seen if is_agent and (status, False) not in seen)


def _review(
    traffic: Traffic,
    selection: Selection,
    totals: dict[str | None, Total],
    calls: list[Call],
    weights: dict[str, Weight] | None = None,
    keys: dict[Cell, Cell] | None = None,
) -> Reviewed:
    from cachebill.app.auditing.advice import advise
    from cachebill.billing.gaps import find_gaps
    from cachebill.cache.advise.findings import review

    result = review(calls, weights, keys)
    bill = sum(total.cost for total in totals.values())
    advice = advise(traffic, selection, calls, weights, result, bill)
    reviewed = Reviewed(result.findings, result.saving, [], *advice, _agents_statuses(calls))
    priced = [
        call for call in calls if call.computed is not None and (not weights or record_key(call) in weights)
    ]
    if gaps := find_gaps(priced):
        differing, largest = sum(len(gap.call_ids) for gap in gaps), gaps[0]
        reviewed.notes.append(
            f"The stated cost, which is used, differs from ours for {'at least ' if weights else ''}"
            f"{differing:,} of the calls, the most for {largest.model} at {largest.provider}: "
            f"{largest.reason}. See `cachebill prices check`."
        )
    return reviewed
