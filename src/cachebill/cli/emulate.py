"""`cachebill emulate`"""

import signal
from pathlib import Path
from threading import Event
from typing import Any, BinaryIO

import click
from msgspec import json

from cachebill.catalog.hosts import host_named
from cachebill.cli.address import port_option
from cachebill.core.errors import InputError
from cachebill.lab.emulator.emulator import LATENCY
from cachebill.lab.emulator.server import RunningEmulator


@click.command("emulate")
@port_option(8789)
@click.option("--provider", metavar="HOST", help="Act as this host where a path names none, such as cortecs.")
@click.option("--record", type=click.Path(dir_okay=False, path_type=Path), help="Append an exchange log.")
@click.option("--script", type=click.File("rb"), help="Answer with the steps of this JSON file.")
@click.option(
    "--latency-ms",
    type=click.IntRange(0, 600_000),
    metavar="MS",
    default=round(1000 * LATENCY),
    show_default=True,
    help="Until an answer begins, and what it wrote can be read.",
)
@click.option(
    "--upstream",
    multiple=True,
    metavar="NAME[=FACTOR]",
    help="A router's upstream, billed at FACTOR times the list price.  [default: alpha, beta]",
)
@click.option("--no-caching", is_flag=True, help="Fault: never cache.")
@click.option("--minimum", type=click.IntRange(0), metavar="TOKENS", help="Fault: another minimum size.")
@click.option(
    "--lifetime", type=click.IntRange(1), metavar="SECONDS", help="Fault: another default lifetime."
)
@click.option("--ignore-effort", is_flag=True, help="Fault: reason alike at every effort.")
@click.option("--ignore-pins", is_flag=True, help="Fault: route pinned calls anywhere.")
@click.option("--swap-model", default="", metavar="MODEL", help="Fault: serve this model, whatever is asked.")
@click.option("--markup", default=1.0, metavar="FACTOR", help="Fault: state costs this far above the list.")
def command(
    port: int,
    provider: str | None,
    record: Path | None,
    script: BinaryIO | None,
    latency_ms: int,
    upstream: tuple[str, ...],
    **faults: Any,
) -> None:
    """Serve a loopback stand-in for the Anthropic, OpenAI and Gemini APIs, and for routers.

    It is a model: it bills by cachebill's cache rules and shows nothing about what a provider
    really does. A path that begins with a host of the catalog, such as /openrouter/, acts as that host.

    \b
    Examples:
      cachebill emulate --record calls.jsonl
      ANTHROPIC_BASE_URL=http://127.0.0.1:8789 your-app
      curl http://127.0.0.1:8789/_emulator/advance -d '{"seconds": 330}'
      cachebill emulate --provider cortecs --upstream ovh --upstream scaleway=1.5
    """
    if provider and not host_named(provider):
        raise InputError(
            f"--provider takes a host of the catalog, such as anthropic or cortecs, not {provider!r}"
        )
    if upstream:
        faults["upstreams"] = dict(map(_upstream, upstream))
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    emulator = RunningEmulator(port, record, host=provider or "", latency=latency_ms / 1000, **faults)
    if script:
        emulator.follow(_script(script))
    with emulator:
        click.echo(f"Listening on {emulator.url} (a model of the providers, not a measurement)", err=True)
        while not stop.wait(1):  # an endless wait cannot be interrupted on Windows
            pass


def _script(file: BinaryIO) -> dict[str, Any]:
    try:
        return json.decode(file.read(), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name}: not a script: {error}") from None


def _upstream(option: str) -> tuple[str, float]:
    name, _, factor = option.partition("=")
    try:
        return name, float(factor or 1)
    except ValueError:
        raise InputError(f"--upstream takes NAME or NAME=FACTOR, such as beta=1.5, not {option!r}") from None
