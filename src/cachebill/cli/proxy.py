"""`cachebill proxy`"""

import asyncio
import logging
from functools import partial

import click

from cachebill.app.access import address_of, listen
from cachebill.app.editing.editor import Switches
from cachebill.cli.address import server_options
from cachebill.cli.switches import proxy_options
from cachebill.live.proxy.metrics import Metrics
from cachebill.live.proxy.server import serve, until_signalled
from cachebill.live.proxy.upstreams import find_upstreams
from cachebill.live.runtime.interceptor import Interceptor


@click.command("proxy")
@server_options(8787, token_help="What clients must send in x-cachebill-token.")
@proxy_options
def command(
    port: int, host: str, token: str, upstream: tuple[str, ...], record: str | None, switches: Switches
) -> None:
    """Forward /PROVIDER/... to that provider, and meter each call into the ledger.

    Tags come in the header `x-cachebill-tags: app=shop,customer=acme`.
    Prometheus metrics are at /metrics, and a health check is at /health.

    \b
    Examples:
      cachebill proxy
      ANTHROPIC_BASE_URL=http://127.0.0.1:8787/anthropic your-app
      cachebill proxy --upstream azure=https://my-resource.openai.azure.com --record calls.jsonl
    """
    logging.basicConfig(format="%(asctime)s %(message)s")
    upstreams = find_upstreams(upstream)
    with listen(host, port, token) as listener:
        metrics = Metrics()
        interceptor = Interceptor(switches, count=metrics.count, record=record, is_proxy=True)
        greeting = f"Listening on {address_of(host, listener)}/<provider>/ for {', '.join(sorted(upstreams))}"
        until = partial(until_signalled, lambda: click.echo(greeting, err=True))
        asyncio.run(serve(listener, upstreams, interceptor, metrics, token, until))
