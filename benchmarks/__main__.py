"""Run the `bench_*` modules. Each has `run(bench)`, which yields rows."""

import pkgutil
import tempfile
from decimal import Decimal
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import click
from platformdirs import user_cache_path

from benchmarks.harness import SIZES, Bench, Row

_NAMES = [
    module.name.removeprefix("bench_")
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name.startswith("bench_")
]


def _number(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    decimals = 2 - Decimal(f"{value:.3g}").adjusted() if value else 0
    return f"{value:,.{max(decimals, 0)}f}"


def _line(size: str, row: Row) -> str:
    beside = "| | |"
    if row.theirs is not None:
        lead = row.ours / row.theirs if "/" in row.unit else row.theirs / row.ours
        beside = f"| {row.peer} {_number(row.theirs)} | {lead:.1f}× |"
    return f"| {row.name} | {size} | {_number(row.ours)} {row.unit} {beside}"


def _run(name: str, size: str, peers: Path) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        bench = Bench(Path(scratch), peers, SIZES[size])
        bench.seal()
        for row in import_module(f"benchmarks.bench_{name}").run(bench):
            click.echo(_line(size, row))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@click.option("--size", "sizes", multiple=True, type=click.Choice(list(SIZES)), help="Default: all.")
@click.option(
    "--peers", type=Path, default=user_cache_path("cachebill-peers"), help="Where peers are installed."
)
def main(names: tuple[str, ...], sizes: tuple[str, ...], peers: Path) -> None:
    """Print a Markdown table of the named benchmarks, or of all."""
    peers = peers.resolve()
    click.echo("| Measurement | Size | cachebill | Peer | Lead |\n|---|---|---|---|---|")
    for name in names or _NAMES:
        for size in sizes or SIZES:
            # A command's peak memory counts that of its parent, which must not have grown.
            process = get_context("fork").Process(target=_run, args=(name, size, peers))
            process.start()
            process.join()
            if process.exitcode:
                raise click.ClickException(f"{name} failed at size {size}")


main()
