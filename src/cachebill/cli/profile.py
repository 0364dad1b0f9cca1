"""`cachebill profile`"""

import click

from cachebill.app.profile import DEFAULT_KEYS, OWN_KEYS, make_profile
from cachebill.cli import options
from cachebill.core.query import Selection
from cachebill.views.data import write_json
from cachebill.views.profile import profile_lines, profile_record, write_profile_csv
from cachebill.views.terminal import notes, show


@click.command("profile")
@options.paths_or_example
@click.option(
    "--by",
    multiple=True,
    metavar="KEY,...",
    help="part, name (of the tool), server (MCP), subagent, or any key of report.  [default: part,name]",
)
@click.option("--all", "in_full", is_flag=True, help="Show every row.")
@options.result_options
def command(
    paths: tuple[str, ...],
    by: tuple[str, ...],
    in_full: bool,
    selection: Selection,
    currency: str,
    output: str,
) -> None:
    """The bill by what the prompts held, from log files or else from the ledger.

    \b
    Examples:
      cachebill profile --example
      cachebill profile logs/ --by part,model --since 2026-10 --csv
    """
    keys = options.listed(by) or list(DEFAULT_KEYS)
    traffic = options.traffic_from(paths, selection.needs_causes(keys), with_content=True)
    profile = make_profile(traffic, selection, keys, currency)
    options.warn_of_unknown_keys(traffic, selection, [key for key in keys if key not in OWN_KEYS])
    if not profile.total.calls:
        show([options.advice_when_empty(paths, selection)], err=output != "text")
    if output == "json":
        write_json(profile_record(profile))
    elif output == "csv":
        write_profile_csv(profile)
        show(notes(profile.notes), err=True)
    elif profile.total.calls:
        show(profile_lines(profile, in_full))
