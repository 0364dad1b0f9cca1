"""`cachebill report`"""

import click

from cachebill.app.report import make_report, report_keys
from cachebill.cli import options
from cachebill.core.query import Selection
from cachebill.views.data import write_json
from cachebill.views.report import report_lines, report_record, write_report_csv
from cachebill.views.terminal import notes, show


@click.command("report")
@options.paths_or_example
@click.option(
    "--by",
    multiple=True,
    metavar="KEY,...",
    help="hour, day, week, month, provider, model, upstream, session, project, effort, source, cause, "
    "site, or any tag.  [default: day]",
)
@options.result_options
def command(
    paths: tuple[str, ...], by: tuple[str, ...], selection: Selection, currency: str, output: str
) -> None:
    """Totals of calls, tokens and cost, from log files or else from the ledger.

    \b
    Examples:
      cachebill report --by day,model
      cachebill report logs/ --by customer --since 2026-10 --currency EUR --csv
    """
    keys = options.listed(by) or ["day"]
    totals = options.totals_from(paths, selection, report_keys(keys, currency))
    report = make_report(totals, selection, keys, currency)
    options.warn_of_unknown_keys(totals, selection, keys)
    if not report.rows:
        show([options.advice_when_empty(paths, selection)], err=output != "text")
    if output == "json":
        write_json(report_record(report))
    elif output == "csv":
        write_report_csv(report)
        show(notes(report.notes), err=True)
    elif report.rows:
        show(report_lines(report))
