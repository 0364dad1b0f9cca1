"""`cachebill prices`"""

from datetime import UTC, datetime

import click

from cachebill.app.pricing.price_update import update_prices
from cachebill.app.pricing.prices import look_up
from cachebill.billing.currency import Converter
from cachebill.billing.gaps import find_gaps
from cachebill.cli import options
from cachebill.core.query import Selection
from cachebill.views import prices as view
from cachebill.views.data import write_csv, write_json
from cachebill.views.figures import plural
from cachebill.views.terminal import show, warn
from cachebill.views.text import printable

_GAP_COLUMNS = ("provider", "model", "calls", "reported_usd", "computed_usd", "reason")


class _ShowByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["show", *args]
        return super().parse_args(ctx, args)


@click.group("prices", cls=_ShowByDefault, subcommand_metavar="MODEL | COMMAND")
def command() -> None:
    """Show, update or check the price catalog.

    \b
    Examples:
      cachebill prices claude-sonnet-5
      cachebill prices update
      cachebill prices check logs/
    """


@command.command("show", short_help="One model's rates and cache rules (the default).")
@click.argument("model")
@click.option("--provider", default="", metavar="HOST", help="Only this host or router.")
@click.option(
    "--at",
    type=click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M"]),
    metavar="DAY[THH:MM]",
    help="In UTC.  [default: now]",
)
@options.currency_option
@options.output_options
def show_model(model: str, provider: str, at: datetime | None, currency: str, output: str) -> None:
    """One model's rates and cache rules, and its price at each host (the default).

    \b
    Example:
      cachebill prices gpt-5.6-luna --at 2026-07-20 --currency EUR
    """
    prices = look_up(model, at.replace(tzinfo=UTC) if at else datetime.now(UTC), provider)
    if output == "json":
        write_json(view.prices_record(prices))
    elif output == "csv":
        records = [view.offer_record(offer) for offer in prices.offers]
        write_csv(list(dict.fromkeys(key for record in records for key in record)), records)
    else:
        show(view.prices_lines(prices, Converter(currency)))


@command.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...", type=click.Path(readable=False))
@click.option(
    "--date",
    "day",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="DAY",
    help="The day the lists were saved.  [default: a date in the file's name, else today]",
)
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
def update(sources: tuple[str, ...], day: datetime | None, as_json: bool) -> None:
    """Merge price lists and ECB rates. Past calls keep past prices.

    A SOURCE is a file, a folder, a URL, or one of genai-prices, models.dev, litellm, xai, cortecs,
    eurouter, requesty, openrouter and ecb. Without any, all of these are fetched.

    \b
    Examples:
      cachebill prices update
      cachebill prices update saved/cortecs.json --date 2026-10-19
    """
    result = update_prices(sources, day.date() if day else None)
    for outcome in result.outcomes:
        for warning in view.update_warnings(outcome):
            warn(warning)
    if as_json:
        write_json(view.update_record(result))
    else:
        show(view.update_lines(result))
    statuses = {outcome.status for outcome in result.outcomes}
    if "failed" in statuses or "merged" not in statuses:
        raise SystemExit(2)


@command.command(short_help="Store your prices in the ledger.")
def store() -> None:
    """Reprice the ledger's stored calls with the prices in force here, and store your cache rules.

    Every command shows your prices anyway. Storing them makes a large ledger quick to read for those
    who have the same prices, and changes what SQL queries on it return.

    \b
    Example:
      cachebill prices store
    """
    from cachebill.ingest.repricing import store_prices
    from cachebill.ledger.open import open_ledger

    with open_ledger() as ledger:
        days = store_prices(ledger, everywhere=True)
    show([f"Repriced the calls of {plural(days, 'day')} in {printable(ledger.name)}."])


@command.command(short_help="Set stated costs against ours.")
@options.paths_argument
@options.selection_options
@options.output_options
def check(paths: tuple[str, ...], selection: Selection, output: str) -> None:
    """Set the costs that providers stated against ours, and say why they differ.

    \b
    Example:
      cachebill prices check logs/ --where provider=cortecs
    """
    calls = options.traffic_from(paths, diagnosed=False).calls(selection)
    stating = [call for call in calls if call.reported is not None]
    gaps = find_gaps(stating)
    if output == "json":
        write_json({"calls": len(stating), "findings": [view.gap_record(gap) for gap in gaps]})
    elif output == "csv":
        write_csv(_GAP_COLUMNS, map(view.gap_record, gaps))
    else:
        show(view.gap_lines(len(stating), gaps))
