"""`cachebill report`"""

import click

from cachebill.app.report import make_report, report_keys
from cachebill.app.subscriptions import VALUE_KEYS, stated_fees, subscription_values
from cachebill.cli import options
from cachebill.core.query import Selection
from cachebill.views.data import write_json
from cachebill.views.report import report_lines, report_record, write_report_csv
from cachebill.views.terminal import notes, show, warn


@click.command("report")
@options.paths_or_example
@click.option(
    "--by",
    multiple=True,
    metavar="KEY,...",
    help="hour, day, week, month, provider, model, upstream, session, project, effort, source, cause, "
    "site, agent, branch, or any other tag.  [default: day]",
)
@click.option(
    "--subscription",
    "subscriptions",
    multiple=True,
    metavar="[AGENT=]USD",
    help="Set coding agents' calls at list prices against this monthly fee.",
)
@options.result_options
def command(
    paths: tuple[str, ...],
    by: tuple[str, ...],
    subscriptions: tuple[str, ...],
    selection: Selection,
    currency: str,
    output: str,
) -> None:
    """Totals of calls, tokens and cost, from log files or else from the ledger.

    \b
    Examples:
      cachebill report --by day,model
      cachebill report --by agent,branch --subscription claude-code=200
      cachebill report logs/ --by customer --since 2026-10 --currency EUR --csv
    """
    keys = options.listed(by) or ["day"]
    fees = stated_fees(subscriptions)
    totals = options.totals_from(
        paths, selection, report_keys([*keys, *(VALUE_KEYS if fees else ())], currency)
    )
    report = make_report(totals, selection, keys, currency)
    report.subscriptions = subscription_values(totals, selection, fees)
    for agent in fees.keys() - {value.agent for value in report.subscriptions} if subscriptions else ():
        warn(f"no dated call is from {agent or 'a coding agent'}; `--by agent` lists the agents")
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
