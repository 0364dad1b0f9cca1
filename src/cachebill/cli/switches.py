"""The switches that `run`, `proxy` and `replay` share."""

from functools import wraps
from typing import Any

import click

from cachebill.app.editing.switches import Switches
from cachebill.cache.optimize.keep_warm import DAILY_CAP
from cachebill.catalog.efforts import SCALE
from cachebill.cli.options import Handler
from cachebill.core.money import from_usd, to_usd


def switch_options(handler: Handler) -> Handler:
    """Passes `switches: Switches`. It takes in the handler's own `optimize` option, if there is one."""

    @click.option("--stable-tools", is_flag=True, help="Sort tools, and the keys in their definitions.")
    @click.option("--keep-warm", is_flag=True, help="Ping idle cache entries while that is expected to pay.")
    @click.option(
        "--keep-warm-cap",
        type=click.FloatRange(0, 10**9),
        default=float(to_usd(DAILY_CAP)),
        show_default=True,
        metavar="USD",
        help="The most that pings may cost in a day, over all processes of the ledger.",
    )
    @click.option("--pin", metavar="UPSTREAM", help="Keep a router on this upstream, with fallbacks off.")
    @click.option("--effort", type=click.Choice(SCALE), help="Set the reasoning effort of every call.")
    @wraps(handler)
    def with_switches(
        *args: Any,
        stable_tools: bool,
        keep_warm: bool,
        keep_warm_cap: float,
        pin: str | None,
        effort: str | None,
        optimize: bool = False,
        **options: Any,
    ) -> Any:
        switches = Switches(optimize, stable_tools, keep_warm, pin, effort, from_usd(str(keep_warm_cap)))
        return handler(*args, switches=switches, **options)

    return with_switches


def proxy_options(handler: Handler) -> Handler:
    """Passes `upstream`, `record` and `switches`."""

    @click.option("--upstream", multiple=True, metavar="NAME=URL", help="Add a provider, or redirect one.")
    @click.option("--record", type=click.Path(dir_okay=False), help="Append an exchange log, with all text.")
    @click.option("--optimize", is_flag=True, help="Let the autopilot place the cache markers.")
    @switch_options
    @wraps(handler)
    def with_options(*args: Any, **options: Any) -> Any:
        return handler(*args, **options)

    return with_options
