"""Remember a ledger's review, and carry it forward while the ledger has grown only a little."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec import DecodeError, Struct, json
from xxhash import xxh3_128_hexdigest

from cachebill.billing.totals import combined
from cachebill.cache.advise.split import Cell
from cachebill.catalog.files import replace_file
from cachebill.catalog.prices import catalog_version
from cachebill.catalog.settings import load_settings
from cachebill.core.cache_status import CacheStatus
from cachebill.core.content import Share
from cachebill.core.miss import Finding
from cachebill.core.money import Money
from cachebill.core.query import Group, Selection, Total, Traffic
from cachebill.core.recommendation import Recommendation
from cachebill.ingest.repricing import PricedLedger
from cachebill.ledger.rollups import HOUR

T = TypeVar("T")
QUICK_CALLS = 2000  # fewer are replayed after every change
# A review is carried forward until the calls or the bill, or else one finding, have grown by this share.
_MOST_GROWTH, _MOST_GROWTH_OF_A_FINDING = 0.01, 0.05


class Reviewed(Struct):
    findings: list[Finding]  # largest loss first
    saving: Money | None  # of all fixes that pay, replayed together
    notes: list[str]
    parts: list[Share] = []  # the largest of the bill
    recommendations: list[Recommendation] = []  # largest saving first
    agents_statuses: list[CacheStatus] = []  # those that only coding agents' calls have


class Memo(Struct):
    reviewed: Reviewed
    terms: str  # the release, prices and rules for which it holds
    span: tuple[float | None, float | None]
    totals: list[tuple[Group, Total]]  # by the fields of `Cell`
    cells: list[set[Group]]  # for each finding, those of its calls
    latest: float  # the start of the last call that was replayed


def terms_of(ledger: PricedLedger) -> str:
    rules = load_settings().section("cache_rules", object, None)
    installed = Path(__file__).stat().st_mtime_ns
    terms = installed, catalog_version(), rules, ledger.ledger.pruned_before()
    return xxh3_128_hexdigest(ascii(terms).encode())


def save(name: object, value: Struct) -> None:
    path = _path(name)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path, json.encode(value))


def load(name: object, shape: type[T]) -> T | None:
    try:
        return json.decode(_path(name).read_bytes(), type=shape)
    except (OSError, DecodeError):
        return None


def remember(ledger: PricedLedger, selection: Selection, memo: Memo) -> None:
    save(_name(ledger, selection), memo)


def recall(ledger: PricedLedger, selection: Selection, totals: dict[Group, Total]) -> Reviewed | None:
    """`totals` are the selection's, by `Cell`. Losses are always up to date; savings may lag."""
    memo = load(_name(ledger, selection), Memo)
    if memo is None or memo.terms != terms_of(ledger):
        return None
    if dict(memo.totals) == totals:
        return memo.reviewed
    is_same_span = memo.span == (selection.since, selection.until)
    return _carried_forward(memo, ledger, selection, totals) if is_same_span else None


def forget_findings() -> None:
    """Stored calls can gain prompts, and so savings, while all their sums stay the same."""
    from shutil import rmtree

    rmtree(_folder(), ignore_errors=True)


def _carried_forward(
    memo: Memo, traffic: Traffic, selection: Selection, totals: dict[Group, Total]
) -> Reviewed | None:
    old, reviewed = dict(memo.totals), memo.reviewed
    before, now = combined(old.values()), combined(totals.values())
    if before.calls < QUICK_CALLS or not _is_near(before, now, _MOST_GROWTH):
        return None
    changed = {cell for cell in old.keys() | totals.keys() if cell[0] and old.get(cell) != totals.get(cell)}
    if changed.difference(*memo.cells):
        return None  # a new kind of miss
    for finding, cells in zip(reviewed.findings, memo.cells, strict=True):
        if changed.isdisjoint(cells):
            continue
        was, is_now = (combined(sums.get(cell, Total()) for cell in cells) for sums in (old, totals))
        shares_cells = was.calls != finding.calls
        if shares_cells or not _is_near(was, is_now, _MOST_GROWTH_OF_A_FINDING, by_loss=True):
            return None
        if len(finding.call_ids) == finding.calls:  # a sample lists only some
            known = set(finding.call_ids)
            latest = _ids_since(traffic, selection, memo.latest - HOUR, cells)
            finding.call_ids += [one for one in latest if one not in known]
            if len(finding.call_ids) != is_now.calls:
                return None
        finding.calls, finding.lost = is_now.calls, is_now.lost or finding.lost
    _sort_findings(reviewed)
    if now.calls > before.calls:
        reviewed.notes.append(
            f"Savings and parts leave out the last {now.calls - before.calls:,} of the calls."
        )
    return reviewed


def _sort_findings(reviewed: Reviewed) -> None:
    ranked = sorted(enumerate(reviewed.findings), key=lambda pair: (-(pair[1].lost or 0), -pair[1].calls))
    places = {old: new for new, (old, _) in enumerate(ranked)}
    reviewed.findings = [finding for _, finding in ranked]
    for one in reviewed.recommendations:
        one.finding = None if one.finding is None else places[one.finding]


def _is_near(before: Total, now: Total, growth: float, by_loss: bool = False) -> bool:
    money = (before.lost, now.lost) if by_loss else (before.cost, now.cost)
    return all(0 <= new - old <= growth * old for old, new in ((before.calls, now.calls), money))


def _ids_since(traffic: Traffic, selection: Selection, since: float, cells: set[Group]) -> list[str]:
    recent = Selection(max(since, selection.since or since), selection.until, selection.where, selection.zone)
    for key, values in zip(Cell._fields, zip(*cells, strict=True), strict=True):
        recent = recent.narrowed(key, {value or "" for value in values})
    return [call.id for call in traffic.calls(recent)]


def _folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("cachebill", appauthor=False) / "findings"


def _name(ledger: PricedLedger, selection: Selection) -> object:
    # The times are left out, since `--since 7d` gives another on every run.
    return ledger.ledger.name, selection.where, selection.since is None, selection.until is None


def _path(name: object) -> Path:
    return _folder() / xxh3_128_hexdigest(ascii(name).encode())
