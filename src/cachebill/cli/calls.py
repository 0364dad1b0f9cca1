"""`cachebill calls`"""

from itertools import chain, islice

import click

from cachebill.billing.currency import Converter
from cachebill.cli import options
from cachebill.core.errors import InputError
from cachebill.core.query import Selection
from cachebill.views.calls import CallView
from cachebill.views.data import write_json_lines
from cachebill.views.terminal import notes, show


@click.command("calls")
@options.paths_argument
@options.example_option
@click.option("--id", "wanted", metavar="ID", help="Explain this call: which blocks were read, and why not.")
@options.selection_options
@options.currency_option
@options.output_options
def command(
    paths: tuple[str, ...],
    example: bool,
    wanted: str | None,
    selection: Selection,
    currency: str,
    output: str,
) -> None:
    """One row per call, oldest first. A cost marked ~ is an estimate, and one marked ≥ a lower bound.

    \b
    Examples:
      cachebill calls logs/ --where cause=expired
      cachebill calls --example --id example-2
    """
    paths = options.example_or(paths, example)
    converter = Converter(currency)
    view = CallView(selection.zone, converter)
    traffic = options.traffic_from(paths)
    options.warn_of_unknown_keys(traffic, selection)
    calls = (call for call in traffic.calls(selection) if wanted in (None, call.id, call.response_id))
    if not (first := list(islice(calls, 1))):
        if wanted is not None:
            raise InputError(f"no call has the id {wanted!r}; `cachebill calls` lists the ids")
        show([options.advice_when_empty(paths, selection)], err=output != "text")
    if output == "json":
        write_json_lines(map(view.full_record if wanted else view.record, chain(first, calls)))
    elif output == "csv":
        view.write_csv(chain(first, calls), traffic.tag_keys())
    elif wanted:
        show(["\n\n".join("\n".join(view.in_full(call)) for call in chain(first, calls))])
    elif first:
        show(view.table(chain(first, calls)))
    show(notes(list(converter.notes)), err=True)
