"""`cachebill import`."""

from functools import partial

import click

from cachebill.app.ledger import import_files
from cachebill.cli import options
from cachebill.sources.format import logs_in, usual_places
from cachebill.sources.io.problems import Problems
from cachebill.views.data import total_record, write_csv, write_json
from cachebill.views.figures import plural
from cachebill.views.terminal import show
from cachebill.views.text import printable


@click.command("import")
@options.paths_argument
@click.option("--agents", is_flag=True, help="Add your coding agents' logs, with their project names.")
@options.output_options
def command(paths: tuple[str, ...], agents: bool, output: str) -> None:
    """Add the calls in log files to the ledger, without their text.

    A call is stored once, so importing a file again, or after it has grown, is safe.

    \b
    Example:
      cachebill import logs/ old-logs.tar.gz
    """
    places = list(paths)
    for place, format in usual_places().items() if agents else ():
        places += logs_in(place, format, Problems()) if format.file_name else [str(place)]
    if not places:
        raise click.UsageError(
            "No coding agent's logs were found." if agents else "Give a PATH, or --agents."
        )
    result = options.with_progress(partial(import_files, places))
    new, updated = result.added
    record = {"ledger": printable(result.ledger), "read": result.read, "new": new, "updated": updated}
    if output == "json":
        write_json({**record, "total": total_record(result.total)})
    elif output == "csv":
        write_csv(list(record), [record])
    else:
        revised = f", {updated:,} updated" if updated else ""
        holding = f"{printable(result.ledger)} now holds {plural(result.total.calls, 'call')}."
        show([f"Read {plural(result.read, 'call')}: {new:,} new{revised}. {holding}"])
