"""The arguments and options that commands share. Each decorator says what it passes on."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar

import click

from cachebill.app.selection import condition, make_selection
from cachebill.core.query import FIELDS, PERIODS, Selection, Totals, Traffic
from cachebill.views.apply_options import apply_options
from cachebill.views.terminal import reading_progress, warn

T = TypeVar("T")
Handler: TypeAlias = Callable[..., Any]
Warn: TypeAlias = Callable[[str], None]

# Passes `paths: tuple[str, ...]`.
paths_argument = click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(readable=False))
# Passes `currency: str`.
currency_option = click.option(
    "--currency",
    default="USD",
    metavar="CODE",
    callback=lambda context, option, code: code.upper(),
    help="Show amounts in any ECB currency, at each call's daily rate, or in CCU.",
)


def output_options(handler: Handler) -> Handler:
    """Passes `output`: "text", "json" or "csv"."""

    @click.option("--json", "as_json", is_flag=True, help="Write JSON.")
    @click.option("--csv", "as_csv", is_flag=True, help="Write CSV.")
    @wraps(handler)
    def with_output(*args: Any, as_json: bool, as_csv: bool, **options: Any) -> Any:
        if as_json and as_csv:
            raise click.UsageError("Choose one of --json and --csv.")
        return handler(*args, output="json" if as_json else "csv" if as_csv else "text", **options)

    return with_output


def selection_options(handler: Handler) -> Handler:
    """Passes `selection: Selection`."""

    @click.option("--since", metavar="WHEN", help="From this day, month or time, or such as 7d or today.")
    @click.option("--until", metavar="WHEN", help="Through this day or month, or up to this time.")
    @click.option("--timezone", metavar="ZONE", help="Where days are cut, such as UTC.  [default: local]")
    @click.option("--where", multiple=True, metavar="KEY=VALUE", help="Only calls with this field or tag.")
    @wraps(handler)
    def with_selection(
        *args: Any,
        since: str | None,
        until: str | None,
        timezone: str | None,
        where: tuple[str, ...],
        **options: Any,
    ) -> Any:
        return handler(
            *args, selection=make_selection(since, until, timezone, map(condition, where)), **options
        )

    return with_selection


def for_apply(paths: Sequence[str]) -> str:
    """The options with which `apply` judges the same calls as this command. Each begins with a space."""
    given = click.get_current_context().params
    return apply_options(paths, given["since"], given["until"], given["timezone"], given["where"])


def paths_or_example(handler: Handler) -> Handler:
    """Passes `paths: tuple[str, ...]`, which with --example is the example log."""

    @paths_argument
    @click.option("--example", is_flag=True, help="Read a small synthetic log that comes with cachebill.")
    @wraps(handler)
    def with_paths(*args: Any, paths: tuple[str, ...], example: bool, **options: Any) -> Any:
        if example:
            if paths:
                raise click.UsageError("Give either --example or a PATH.")
            from cachebill.app.auditing.audit import EXAMPLE

            paths = (str(EXAMPLE),)
        return handler(*args, paths=paths, **options)

    return with_paths


def is_example() -> bool:
    return bool(click.get_current_context().params["example"])


def result_options(handler: Handler) -> Handler:
    """Passes `selection`, `currency` and `output`."""
    return selection_options(currency_option(output_options(handler)))


def listed(values: Iterable[str]) -> list[str]:
    """The distinct items of an option that may be repeated or hold commas."""
    return list(dict.fromkeys(filter(None, map(str.strip, ",".join(values).split(",")))))


def traffic_from(
    paths: tuple[str, ...], diagnosed: bool = True, with_content: bool = False, also_warn: Warn | None = None
) -> Traffic:
    """Open the files, or the ledger if there are none."""
    from cachebill.app.traffic import open_traffic

    read = partial(open_traffic, paths, diagnosed=diagnosed, with_content=with_content)
    return click.get_current_context().with_resource(closing(with_progress(read, also_warn)))


def totals_from(paths: tuple[str, ...], selection: Selection, by: Sequence[str]) -> Totals:
    from cachebill.app.traffic import open_totals

    totals = with_progress(partial(open_totals, paths, selection, by))
    return click.get_current_context().with_resource(closing(totals))


def with_progress(read: Callable[..., T], also_warn: Warn | None = None) -> T:
    """Passes `progress` and `warn`, which write to standard error one after the other."""
    warnings: list[str] = []
    with reading_progress() as progress:
        result = read(progress=progress, warn=warnings.append)
    for warning in warnings:
        warn(warning)
        if also_warn:
            also_warn(warning)
    return result


def warn_of_unknown_keys(traffic: Totals, selection: Selection, by: Sequence[str] = ()) -> None:
    tags = [key for key in {*by, *dict(selection.where)} if key not in FIELDS and key not in PERIODS]
    known = traffic.tag_keys() if tags else []
    for key in sorted(set(tags) - set(known)):
        warn(f"no call has a tag {key!r}. The keys are {', '.join([*PERIODS, *FIELDS, *known[:20]])}.")


def advice_when_empty(paths: tuple[str, ...], selection: Selection) -> str:
    if selection.where or selection.since is not None or selection.until is not None:
        return "No calls match. Widen --since, --until or --where."
    if paths:
        return "No calls to a model are in these files."
    return (
        "No calls yet: the ledger is empty and no coding agent's logs were found. Try one of:\n"
        "  cachebill audit --example    see an audit of a synthetic log\n"
        "  cachebill audit PATH         read log files or folders\n"
        "  cachebill run -- COMMAND     meter a program without a change to its code"
    )
