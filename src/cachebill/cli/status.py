"""`cachebill status`. Without options, `__main__` runs it before anything else is imported."""

import click

from cachebill.app.status.status import Outlook, status_of
from cachebill.views.status import given_input, print_status


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Write the figures as JSON, and report errors.")
def command(as_json: bool) -> None:
    """One line for Claude Code's status bar or a shell prompt: costs, context, and when the cache expires.

    It reads the JSON that Claude Code passes on standard input. Without that, it shows today's latest
    conversation of any coding agent.

    \b
    In Claude Code's settings.json:
      "statusLine": {"type": "command", "command": "cachebill status"}

    \b
    Example:
      cachebill status --json
    """
    if not as_json:
        print_status()
        return
    from cachebill.views.data import money_text, time_text, write_json

    status = status_of(given_input())
    outlook, record = status.outlook or Outlook(0), {}
    for name, cost in (("session", status.conversation), ("today", status.today)):
        is_known = cost and (cost.known or not cost.unpriced_calls)
        record[f"{name}_usd"] = money_text(cost.known if cost and is_known else None)
    write_json(
        record
        | {
            "unpriced_calls_today": status.today.unpriced_calls,
            "context_tokens": outlook.context or None,
            "next_step_usd": money_text(outlook.next_step),
            "cache_expires": time_text(outlook.expires),
            "after_expiry_usd": money_text(outlook.after_expiry),
            "compacting_pays_in_steps": outlook.payback_steps,
            "used_percent": status.limits,
        }
    )
