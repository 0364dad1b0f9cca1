"""The findings and advice for a selection. A ledger's are remembered until its calls or prices change."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct, json
from xxhash import xxh3_128_hexdigest

from cachebill.catalog.files import replace_file
from cachebill.catalog.prices import catalog_version
from cachebill.catalog.settings import load_settings
from cachebill.core.call import Call
from cachebill.core.content import Share
from cachebill.core.identity import record_key
from cachebill.core.miss import Finding, Weight
from cachebill.core.money import Money
from cachebill.core.query import Selection, Total, Traffic
from cachebill.core.recommendation import Recommendation
from cachebill.ingest.repricing import PricedLedger

if TYPE_CHECKING:
    from cachebill.cache.advise.split import Cell


class Reviewed(Struct):
    findings: list[Finding]  # largest loss first
    saving: Money | None  # of all fixes that pay, replayed together
    notes: list[str]
    parts: list[Share] = []  # the largest of the bill
    recommendations: list[Recommendation] = []  # largest saving first
    state: str = ""  # a hash of the totals and settings for which this result is valid


def review_traffic(traffic: Traffic, selection: Selection, totals: dict[str | None, Total]) -> Reviewed:
    """`totals` are the selection's, by miss group."""
    if not isinstance(traffic, PricedLedger):
        return _review(traffic, selection, totals, list(traffic.calls(selection)))
    path = _memo_path(traffic.ledger.name, selection)
    rules = load_settings().section("cache_rules", object, None)
    installed = Path(__file__).stat().st_mtime_ns
    state = xxh3_128_hexdigest(ascii((installed, catalog_version(), rules, totals)).encode())
    with suppress(OSError, msgspec.DecodeError):
        if (known := json.decode(path.read_bytes(), type=Reviewed)).state == state:
            return known
    reviewed = _review_ledger(traffic, selection, totals)
    reviewed.state = state
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path, json.encode(reviewed))
    return reviewed


def forget_findings() -> None:
    """Stored calls can gain prompts, and so savings, while all their sums stay the same."""
    from shutil import rmtree

    rmtree(_memo_folder(), ignore_errors=True)


def _memo_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("cachebill", appauthor=False) / "findings"


def _memo_path(ledger: str, selection: Selection) -> Path:
    # The times are left out, since `--since 7d` gives another on every run.
    name = ascii((ledger, selection.where, selection.since is None, selection.until is None))
    return _memo_folder() / xxh3_128_hexdigest(name.encode())


def _review_ledger(ledger: PricedLedger, selection: Selection, totals: dict[str | None, Total]) -> Reviewed:
    from cachebill.app.auditing.sampling import sample, whole_selection

    count = sum(total.calls for total in totals.values())
    if (calls := whole_selection(ledger, selection, count)) is not None:
        return _review(ledger, selection, totals, calls)
    calls, weights, keys = sample(ledger, selection)
    reviewed = _review(ledger, selection, totals, calls, weights, keys)
    if reviewed.saving is not None or reviewed.recommendations:
        reviewed.notes.insert(0, f"Savings are estimated from a replay of {len(weights):,} of the calls.")
    return reviewed


def _review(
    traffic: Traffic,
    selection: Selection,
    totals: dict[str | None, Total],
    calls: list[Call],
    weights: dict[str, Weight] | None = None,
    keys: "dict[Cell, Cell] | None" = None,
) -> Reviewed:
    from cachebill.app.auditing.advice import advise
    from cachebill.billing.gaps import find_gaps
    from cachebill.cache.advise.findings import review

    result = review(calls, weights, keys)
    bill = sum(total.cost for total in totals.values())
    advice = advise(traffic, selection, calls, weights, result.findings, bill)
    reviewed = Reviewed(result.findings, result.saving, [], *advice)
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
