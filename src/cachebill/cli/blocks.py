"""`cachebill blocks`"""

import click

from cachebill.app.blocks import make_blocks
from cachebill.cli import options
from cachebill.core.query import Selection
from cachebill.views.blocks import blocks_lines, blocks_record, write_blocks_csv
from cachebill.views.data import write_json
from cachebill.views.terminal import notes, show


@click.command("blocks")
@options.paths_or_example
@click.option("--active", is_flag=True, help="Only the blocks that have not ended.")
@options.result_options
def command(paths: tuple[str, ...], active: bool, selection: Selection, currency: str, output: str) -> None:
    """Each coding agent's five-hour blocks, with their burn rate and the rate limits that the logs record.

    \b
    Examples:
      cachebill blocks --active
      cachebill blocks --since 7d --where agent=codex
    """
    traffic = options.traffic_from(paths, diagnosed=selection.needs_causes())
    options.warn_of_unknown_keys(traffic, selection)
    blocks = make_blocks(traffic, selection, currency, active)
    if not blocks.rows:
        advice = ["No block is active."] if active else blocks.notes
        show(advice or [options.advice_when_empty(paths, selection)], err=output != "text")
    if output == "json":
        write_json(blocks_record(blocks, selection.zone))
    elif output == "csv":
        write_blocks_csv(blocks, selection.zone)
        show(notes(blocks.notes), err=True)
    elif blocks.rows:
        show(blocks_lines(blocks, selection.zone))
