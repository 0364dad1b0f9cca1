"""Where a server listens."""

from collections.abc import Callable

import click

from cachebill.cli.options import Handler


def port_option(default: int) -> Callable[[Handler], Handler]:
    """Passes `port: int`."""
    return click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="PORT",
        default=default,
        show_default=True,
        help="0: any free one.",
    )


# Passes `host: str`.
host_option = click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Off loopback, --token is required.",
)
