"""`cachebill compare`"""

import click
from msgspec.structs import replace

from cachebill.app.compare import compare, split_at, with_conditions
from cachebill.app.selection import make_selection
from cachebill.cli import options
from cachebill.core.query import Selection
from cachebill.views.compare import comparison_lines, comparison_record, write_comparison_csv
from cachebill.views.data import write_json
from cachebill.views.terminal import notes, show


@click.command("compare")
@options.paths_or_example
@click.option("--at", metavar="WHEN", help="The day or time of the change. It belongs to the later side.")
@click.option("--before", multiple=True, metavar="KEY=VALUE", help="The calls without the change.")
@click.option("--after", multiple=True, metavar="KEY=VALUE", help="The calls with the change.")
@options.result_options
def command(
    paths: tuple[str, ...],
    at: str | None,
    before: tuple[str, ...],
    after: tuple[str, ...],
    selection: Selection,
    currency: str,
    output: str,
) -> None:
    """What a change really saved, apart from volume, from log files or else from the ledger.

    \b
    Examples:
      cachebill compare --example --at 2026-10-07 --where app=support
      cachebill compare --example --before customer=acme --after customer=globex
    """
    if bool(at) == bool(before or after) or bool(before) != bool(after):
        raise click.UsageError("Give either --at WHEN, or both --before KEY=VALUE and --after KEY=VALUE.")
    if at:
        sides = split_at(selection, make_selection(at, None, selection.zone).since or 0)
    else:
        sides = with_conditions(selection, before), with_conditions(selection, after)
    diagnosed = any(side.needs_causes() for side in sides)
    traffic = options.traffic_from(paths, diagnosed, with_content=True)
    result = compare(traffic, *sides, currency)
    options.warn_of_unknown_keys(traffic, replace(selection, where=sides[0].where + sides[1].where))
    if output == "json":
        write_json(comparison_record(result))
    elif output == "csv":
        write_comparison_csv(result)
        show(notes(result.notes), err=True)
    else:
        show(comparison_lines(result))
