"""The shareable report: every view in one file that needs nothing else."""

from cachebill.app.auditing.audit import Audit
from cachebill.core.query import Selection, Traffic
from cachebill.dashboard.pages.links import FileLinks
from cachebill.dashboard.pages.render import FILE_POLICY, render
from cachebill.dashboard.queries.analysis import Analysis
from cachebill.dashboard.queries.comparison import before_and_after
from cachebill.dashboard.queries.overview import make_overview
from cachebill.views.calls import CallView

_CONVERSATIONS = 8


def report_file(
    traffic: Traffic,
    selection: Selection,
    audit: Audit,
    source: str,
    apply_options: str,
    excerpts: bool = False,
) -> str:
    overview = make_overview(traffic, selection, audit.shown.currency)
    analysis = Analysis(traffic, selection, overview.currency, audit=audit)
    windows = analysis.highlights(_CONVERSATIONS)
    return render(
        "file",
        live=False,
        policy=FILE_POLICY,
        source=source,
        apply_options=apply_options,
        excerpts=excerpts,
        overview=overview,
        analysis=analysis,
        comparison=before_and_after(traffic, selection, overview.currency, {}),
        warnings=audit.warnings,
        windows=windows,
        selection=selection,
        currency=overview.currency,
        view=CallView(selection.zone, analysis.converter),
        links=FileLinks(turn.call for window in windows for turn in window.turns),
    )
