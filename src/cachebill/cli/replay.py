"""`cachebill replay`"""

import re
from pathlib import Path

import click

from cachebill.app.editing.switches import Switches
from cachebill.app.output_files import EMITTED_END, EMITTED_LOG, check_output, open_output
from cachebill.app.replay import Changes, Emission, replay
from cachebill.app.traffic import FileTraffic
from cachebill.cache.simulate.context import ContextPolicy
from cachebill.cache.simulate.replay import POLICY_NAMES
from cachebill.cli import options
from cachebill.cli.switches import switch_options
from cachebill.core.errors import InputError
from cachebill.core.query import Selection, Traffic
from cachebill.sources.captures.exchange_log import to_line
from cachebill.sources.io.problems import Problems
from cachebill.views.data import write_csv, write_json
from cachebill.views.replay import policy_records, replay_lines, replay_record
from cachebill.views.terminal import show, warn
from cachebill.wire.redaction import redact


class _Tokens(click.ParamType):  # type: ignore[type-arg]
    name = "tokens"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"(\d{1,9})(k?)", re.sub("[,_ ]", "", str(value).lower()))
        if not found or (tokens := int(found[1]) * (1000 if found[2] else 1)) < 1000:
            self.fail(
                f"{value!r} is not a count of at least 1,000 tokens, such as 150000 or 150k.", param, ctx
            )
        return tokens


@click.command("replay")
@options.paths_or_example
@click.option(
    "--policy",
    "policies",
    multiple=True,
    type=click.Choice(POLICY_NAMES),
    help="Only this policy. Repeat it for several.",
)
@click.option(
    "--emit",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the exchange log as --policy would have sent it.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 64),
    default=1,
    metavar="N",
    help="Spread autopilot's calls at random over this many workers, which share one ledger.",
)
@click.option("--compact-at", type=_Tokens(), help="Summarise a context that grows past this size.")
@click.option("--clear-at", type=_Tokens(), help="Clear old tool results from a context past this size.")
@click.option("--restart-at", type=_Tokens(), help="Start afresh where a context past this size has expired.")
@click.option("--drop-unused-tools", is_flag=True, help="Leave out the tools that are never called.")
@click.option("--model", default="", metavar="MODEL", help="Send the calls to this model.")
@click.option("--provider", default="", metavar="HOST", help="Send the calls to this host.")
@click.option(
    "--tier", default="", metavar="TIER", help="Send the calls in this tier, such as batch or flex."
)
@switch_options
@options.result_options
def command(
    paths: tuple[str, ...],
    policies: tuple[str, ...],
    emit: Path | None,
    workers: int,
    compact_at: int | None,
    clear_at: int | None,
    restart_at: int | None,
    drop_unused_tools: bool,
    model: str,
    provider: str,
    tier: str,
    switches: Switches,
    selection: Selection,
    currency: str,
    output: str,
) -> None:
    """Bill the same traffic again under other cache policies, from log files or else from the ledger.

    The options from --compact-at to --tier, and --effort, add one row named `scenario` with all of them.

    \b
    Examples:
      cachebill replay logs/ --stable-tools
      cachebill replay --example --compact-at 50k --model claude-haiku-4-5
      cachebill replay calls.jsonl --policy autopilot --emit better.jsonl
    """
    context = ContextPolicy(compact_at or 0, clear_at or 0, restart_at or 0)
    changes = Changes(context, drop_unused_tools, model, provider, tier)
    if emit and changes != Changes():
        raise click.UsageError("--emit writes a policy's markers, and cannot write a scenario.")
    traffic = (
        _emit(paths, policies, emit, switches, selection, workers) if emit else options.traffic_from(paths)
    )
    shown = replay(traffic, selection, switches, policies, currency, changes, workers)
    if not shown.calls:
        show([options.advice_when_empty(paths, selection)], err=output != "text")
    if output == "text":
        show(replay_lines(shown, currency) if shown.calls else ())
        return
    dollars = (
        shown
        if currency == "USD"
        else replay(traffic, selection, switches, policies, "USD", changes, workers)
    )
    records = policy_records(dollars, shown, currency)
    if output == "json":
        write_json(replay_record(dollars) | {"policies": records})
    else:
        write_csv(list(records[0]), records)


def _emit(
    paths: tuple[str, ...],
    policies: tuple[str, ...],
    file: Path,
    switches: Switches,
    selection: Selection,
    workers: int,
) -> Traffic:
    if len(policies) != 1 or not paths:
        raise click.UsageError("--emit needs one --policy, and log files that hold the requests.")
    check_output(file, EMITTED_LOG, paths)
    problems = Problems()
    emission = Emission(paths, switches, problems)
    for warning in problems.warnings():
        warn(warning)
    if not any(call.prompt for call in emission.as_recorded):
        raise InputError("these logs hold no requests to write; record some with cachebill proxy --record")
    with open_output(file, EMITTED_LOG) as log:
        for exchange in emission.exchanges(policies[0], selection, workers):
            log.write(to_line(redact(exchange)).removesuffix(b"}\n") + EMITTED_END)
    return FileTraffic(emission.as_recorded)
