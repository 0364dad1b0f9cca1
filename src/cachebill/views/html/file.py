"""The shareable report: every view in one file that needs nothing else."""

from cachebill.app.audit import Audit
from cachebill.app.dashboard.overview import make_overview
from cachebill.app.dashboard.study import Study
from cachebill.core.query import Selection, Traffic
from cachebill.views.calls import CallView
from cachebill.views.html.links import FileLinks
from cachebill.views.html.render import FILE_POLICY, render

_CONVERSATIONS = 8


def report_file(
    traffic: Traffic, selection: Selection, audit: Audit, source: str, excerpts: bool = False
) -> str:
    overview = make_overview(traffic, selection, audit.shown.currency)
    study = Study(traffic, selection, overview.currency, audit=audit)
    scenes = study.highlights(_CONVERSATIONS)
    return render(
        "file",
        live=False,
        policy=FILE_POLICY,
        source=source,
        excerpts=excerpts,
        overview=overview,
        study=study,
        scenes=scenes,
        selection=selection,
        currency=overview.currency,
        view=CallView(selection.zone, study.converter),
        links=FileLinks(turn.call for scene in scenes for turn in scene.turns),
    )
