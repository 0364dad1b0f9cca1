"""`cachebill run`"""

import time

import click

from cachebill.app.editing.switches import Switches
from cachebill.cli.switches import proxy_options
from cachebill.core.errors import InputError
from cachebill.live.run.program import CannotStartError, run_program
from cachebill.views.run import summary_lines
from cachebill.views.terminal import show
from cachebill.views.text import printable


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...", type=click.UNPROCESSED)
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="Tag every call.")
@proxy_options
def command(
    words: tuple[str, ...],
    tag: tuple[str, ...],
    upstream: tuple[str, ...],
    record: str | None,
    switches: Switches,
) -> None:
    """Run a program, and meter its calls and those of its children into the ledger.

    Python is instrumented. Other programs get a private proxy through ANTHROPIC_BASE_URL, OPENAI_BASE_URL
    and the like. Signals and the exit code pass through, and a summary goes to standard error.

    \b
    Examples:
      cachebill run -- python app.py
      cachebill run --tag app=shop --optimize -- node app.js
      cachebill run --record requests.jsonl -- pytest
    """
    pairs = [option.partition("=") for option in tag]
    if not all(key and value for key, _, value in pairs):
        raise InputError("--tag takes KEY=VALUE, such as app=shop")
    began = time.time()
    try:
        code, total = run_program(words, switches, upstream, {key: value for key, _, value in pairs}, record)
    except CannotStartError as error:
        code, lines = error.exit_code, [f"Error: {printable(str(error))}"]
    else:
        lines = summary_lines(total, began)
    try:
        show(lines, err=True)
    finally:
        click.get_current_context().exit(code)  # even if the terminal has gone
