"""Fill the templates. Style and script are inlined, and the content security policy admits nothing else."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from cachebill.app.auditing.outcomes import outdated_by
from cachebill.cache.diagnose.explain import explain
from cachebill.dashboard.pages import charts, context_charts, flame, planner, remedies, words
from cachebill.dashboard.queries.conversations import call_key
from cachebill.views import figures, plan
from cachebill.views.audit import without_findings
from cachebill.views.calls import cost_mark
from cachebill.views.compare import comparison_tables, verdict
from cachebill.views.findings import place, site_list, tag_list
from cachebill.views.outcomes import outcome_text
from cachebill.views.replay import replay_notes
from cachebill.views.text import printable

_FOLDER = Path(__file__).parent
_STYLE = (_FOLDER / "style.css").read_text(encoding="utf-8")
_SCRIPT = (_FOLDER / "script.js").read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


_POLICY = (
    "default-src 'none'; base-uri 'none'; img-src data:; "
    f"style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}"
)
FILE_POLICY = f"{_POLICY}; form-action 'none'"
SERVED_POLICY = f"{_POLICY}; form-action 'self'; connect-src 'self'; frame-ancestors 'none'"


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_tidied,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        amount=figures.amount,
        money=figures.money,
        compact=figures.count,
        percent=figures.percent,
        plural=figures.plural,
        exact="{:,}".format,
        duration=words.duration,
        sentence=words.sentence,
        by_labels=words.by_labels,
        key=call_key,
        one_line=printable,
        tag_list=tag_list,
        site_list=site_list,
    )
    environment.globals.update(
        charts=charts,
        context_charts=context_charts,
        flame=flame,
        planner=planner,
        remedies=remedies,
        words=words,
        comparison_tables=comparison_tables,
        verdict=verdict,
        outcome_text=outcome_text,
        outdated_by=outdated_by,
        plan_view=plan,
        explain=explain,
        place=place,
        without_findings=without_findings,
        cost_mark=cost_mark,
        replay_notes=replay_notes,
        style=Markup(_STYLE),
        script=Markup(_SCRIPT),
    )
    return environment


def _tidied(value: object) -> object:
    """Users' text loses its control characters, and coordinates their needless digits."""
    if isinstance(value, float):
        return round(value, 2)
    return printable(value, keep_lines=True) if type(value) is str else value
