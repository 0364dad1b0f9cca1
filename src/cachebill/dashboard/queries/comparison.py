"""Before against after, for the page's form."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from cachebill.app.compare import Comparison, compare, split_at, with_conditions
from cachebill.app.selection import make_selection
from cachebill.app.traffic import FileTraffic
from cachebill.core.errors import InputError
from cachebill.core.query import Selection, Traffic
from cachebill.dashboard.queries.sample import MOST_REPLAYED, newest

_SIDE_CALLS = 3000  # where a ledger has too many


@dataclass(frozen=True)
class BeforeAndAfter:
    result: Comparison
    at: str  # empty where tags tell the sides apart
    is_guess: bool  # no time was given, so the calls were halved
    left_out: int


def before_and_after(
    traffic: Traffic, selection: Selection, currency: str, form: Mapping[str, str]
) -> BeforeAndAfter | None:
    """None if the form is empty and the calls span too little time to be halved."""
    at, before, after = (form.get(name, "").strip() for name in ("at", "before", "after"))
    if before or after:
        if not (before and after):
            raise InputError("choose a tag for both sides")
        at, sides = "", [with_conditions(selection, [text]) for text in (before, after)]
    elif at := at or _middle(traffic, selection):
        moment = make_selection(at, None, selection.zone).since or 0
        try:
            sides = list(split_at(selection, moment))
        except InputError:
            raise InputError("the change must lie between From and Through") from None
    else:
        return None
    left_out = 0
    if not isinstance(traffic, FileTraffic) and sum(_count(traffic, side) for side in sides) > MOST_REPLAYED:
        (first, skipped), (second, more) = (newest(traffic, side, _SIDE_CALLS) for side in sides)
        sides, left_out = [first, second], skipped + more
    result = compare(traffic, sides[0], sides[1], currency)
    return BeforeAndAfter(result, at, bool(at) and not form.get("at"), left_out)


def _count(traffic: Traffic, selection: Selection) -> int:
    return sum(total.calls for total in traffic.totals(selection, ()).values())


def _middle(traffic: Traffic, selection: Selection) -> str:
    """The start of the day, or else of the hour, that comes nearest to halving the calls."""
    for period, suffix in (("day", ""), ("hour", ":00")):
        totals = sorted(
            (name, total.calls) for (name,), total in traffic.totals(selection, [period]).items() if name
        )
        if len(totals) > 1:
            *earlier, count = accumulate(calls for _, calls in totals)
            at = min(range(len(earlier)), key=lambda place: abs(2 * earlier[place] - count))
            return totals[at + 1][0] + suffix
    return ""
