"""The dashboard's pages, each for one address."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from functools import lru_cache
from typing import NamedTuple, TextIO

from cachebill.billing.currency import Converter
from cachebill.catalog.exchange_rates import load_currencies
from cachebill.core.errors import InputError
from cachebill.dashboard.pages.links import ServedLinks
from cachebill.dashboard.pages.planner import planned
from cachebill.dashboard.pages.render import render
from cachebill.dashboard.queries.analysis import Analysis
from cachebill.dashboard.queries.comparison import before_and_after
from cachebill.dashboard.queries.feed import Feed
from cachebill.dashboard.queries.filters import Filters, filter_choices
from cachebill.dashboard.queries.overview import make_overview
from cachebill.views.apply_options import apply_options
from cachebill.views.calls import CallView

# The pages that need the calls themselves, and so may take a while.
ANALYSED = (
    "savings",
    "profile",
    "compaction",
    "findings",
    "conversations",
    "conversation",
    "policies",
    "compare",
)
_KEPT_ANALYSES = 2
_QUICK_CALLS = 1000  # with more, the overview is sent first and its recommendations follow


class Visit(NamedTuple):
    page: str
    filters: Filters
    query: Mapping[str, str]


class Source(NamedTuple):
    """The traffic, as the command line gave it."""

    name: str
    paths: Sequence[str] = ()
    timezone: str | None = None
    is_own: bool = False  # only this user sees it, so pages may tell what `apply` has changed


class Pages:
    def __init__(self, feed: Feed, source: Source, given: Filters, zone: tzinfo) -> None:
        """The `given` filters are the command line's."""
        self._feed, self._source, self.given, self._zone = feed, source, given, zone
        Converter(given.currency)  # an unknown currency fails before the server starts
        self._analyses = lru_cache(_KEPT_ANALYSES)(self._new_analysis)
        self._choices = lru_cache(1)(lambda version: filter_choices(feed.traffic))

    def overview(self, visit: Visit) -> str:
        version, filters = self._feed.version, visit.filters
        selection, unit = filters.selection(self._zone), visit.query.get("unit", "")
        overview = make_overview(self._feed.traffic, selection, self._currency(filters), unit)
        is_quick = overview.total.calls <= _QUICK_CALLS and not filters.narrow
        analysis = self._analysis(filters, version) if is_quick else None
        return self._render("overview_page", visit, version, overview=overview, analysis=analysis)

    def analysed(self, visit: Visit) -> str:
        version = self._feed.version
        analysis = self._analysis(visit.filters, version)
        view = CallView(self._zone, analysis.converter)
        own = _own_values(visit, analysis)
        return self._render(f"{visit.page}_page", visit, version, analysis=analysis, view=view, **own)

    def planner(self, visit: Visit) -> str:
        fields = {**visit.query, "currency": self._currency(visit.filters)}
        frame = self._frame(visit, self._feed.version)
        return render(
            "planner_page", fields=fields, currencies=load_currencies(), **planned(fields)._asdict(), **frame
        )

    def refusal(self, visit: Visit, message: str) -> str:
        """The filters as they were given, with what is wrong about them."""
        return self._filtered("refusal_page", visit, self._feed.version, problem=message)

    def error(self, visit: Visit, message: str) -> str:
        return render("error_page", message=message, **self._frame(visit, self._feed.version))

    def write_csv(self, filters: Filters, file: TextIO) -> None:
        view = CallView(self._zone, Converter(self._currency(filters)))
        with self._feed.for_download() as traffic:
            view.write_csv(traffic.calls(filters.selection(self._zone)), traffic.tag_keys(), file)

    def _currency(self, filters: Filters) -> str:
        return (filters.currency or self.given.currency).upper()

    def _analysis(self, filters: Filters, version: str) -> Analysis:
        """Calls age out of a range such as `7d` while the version stays, so its sums are part of the key."""
        sums = self._feed.for_replays.totals(filters.selection(self._zone), ())
        return self._analyses(filters, ascii((version, sums)))

    def _new_analysis(self, filters: Filters, state: str) -> Analysis:
        selection, currency = filters.selection(self._zone), self._currency(filters)
        return Analysis(self._feed.for_replays, selection, currency, with_outcomes=self._source.is_own)

    def _render(self, template: str, visit: Visit, version: str, **values: object) -> str:
        selection = visit.filters.selection(self._zone)
        return self._filtered(
            template, visit, version, selection=selection, excerpts=True, problem="", **values
        )

    def _filtered(self, template: str, visit: Visit, version: str, **values: object) -> str:
        frame = self._frame(visit, version)
        return render(
            template, currencies=load_currencies(), choices=self._choices(version), **frame, **values
        )

    def _frame(self, visit: Visit, version: str) -> dict[str, object]:
        source, filters = self._source, visit.filters
        return {
            "live": True,
            "page": visit.page,
            "filters": filters,
            "query": visit.query,
            "currency": self._currency(filters),
            "links": ServedLinks(filters),
            "source": source.name,
            "apply_options": apply_options(
                source.paths, filters.since, filters.until, source.timezone, filters.conditions
            ),
            "version": version,
            "warnings": self._feed.warnings,
        }


def _own_values(visit: Visit, analysis: Analysis) -> dict[str, object]:
    """What a page's own parameters ask for."""
    query = visit.query
    if visit.page == "conversation":
        return {"window": analysis.conversations.window(query.get("call", ""))}
    if visit.page == "conversations":
        number = query.get("page", "")[:9]
        return {
            "listed": analysis.conversations.page(
                query.get("q", ""), int(number) if number.isdecimal() else 1
            )
        }
    if visit.page == "compare":
        try:
            result = before_and_after(
                analysis.traffic, analysis.selection, analysis.converter.currency, query
            )
        except InputError as error:
            return {"comparison": None, "form_problem": str(error)}
        return {"comparison": result, "form_problem": ""}
    return {}
