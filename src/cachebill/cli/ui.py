"""`cachebill ui`"""

import os

import click

from cachebill.app.access import address_of, listen
from cachebill.cli import options
from cachebill.cli.address import server_options
from cachebill.core.query import Selection
from cachebill.dashboard.pages.served import Pages, Source
from cachebill.dashboard.pages.words import source_name
from cachebill.dashboard.queries.feed import Feed
from cachebill.dashboard.queries.filters import Filters
from cachebill.dashboard.server import serve


@click.command("ui")
@options.paths_or_example
@server_options(8788, token_help="What visitors must give.")
@options.selection_options
@options.currency_option
def command(
    paths: tuple[str, ...], port: int, host: str, token: str, selection: Selection, currency: str
) -> None:
    """Serve a read-only dashboard of the files, or else of the ledger. It follows new traffic.

    \b
    Examples:
      cachebill ui --example
      cachebill ui logs/ --currency EUR
      CACHEBILL_TOKEN=a-long-secret cachebill ui --host 0.0.0.0
    """
    with listen(host, port, token) as listener:
        feed = Feed(paths, lambda warn: options.traffic_from(paths, also_warn=warn))
        typed = click.get_current_context().params
        given = Filters(typed["since"] or "", typed["until"] or "", where=typed["where"], currency=currency)
        example = options.is_example()
        source = Source(source_name(paths, example), paths, typed["timezone"], is_own=not (token or example))
        pages = Pages(feed, source, given, selection.zone)
        greeting = f"The dashboard is at {address_of(host, listener)}/ (Ctrl-C stops it)"
        serve(listener, feed, pages, token, lambda: click.echo(greeting, err=True))
    os._exit(0)  # a thread in the middle of a replay cannot be stopped, and has nothing to save
