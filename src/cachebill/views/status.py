"""The status as one line of plain text. It imports nothing heavy, so it has its own short number formats."""

import json
import os
import select
import sys
import time
from contextlib import suppress
from typing import Any

from cachebill.app.status.status import USD, Cost, Outlook, Status, status_of

_WINDOWS = {"five_hour": "5h", "seven_day": "7d", "spend_limit": "spend"}
_PROMPT_WAIT, _BAR_WAIT = 0.05, 1  # seconds for input: where none is expected, and where it is
_MOST_INPUT = 2**20


def print_status() -> None:
    """A fault gives an empty line, since anything else would end up in the user's bar or prompt."""
    line = ""
    with suppress(Exception, KeyboardInterrupt):
        line = status_line(status_of(given_input()))
    try:
        print(line, flush=True)
    except OSError:
        with suppress(OSError):
            sys.stdout.close()  # else Python reports the unwritten line at exit


def given_input() -> dict[str, Any]:
    """The JSON on standard input, if any. A shell prompt's input may stay open, so this hardly waits."""
    text, wait = b"", _BAR_WAIT if "CLAUDE_PROJECT_DIR" in os.environ else _PROMPT_WAIT
    with suppress(OSError, ValueError, AttributeError):
        if sys.stdin.isatty():
            return {}
        try:
            while len(text) < _MOST_INPUT and select.select([sys.stdin], [], [], wait)[0]:
                if not (more := os.read(0, _MOST_INPUT)):
                    break
                text += more
                wait = _PROMPT_WAIT if text.rstrip().endswith(b"}") else _BAR_WAIT
        except (OSError, ValueError):  # Windows cannot wait for a pipe
            text = sys.stdin.buffer.read()
    with suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text), dict):
            return given
    return {}


def status_line(status: Status) -> str:
    parts = [f"{_cost(status.conversation)} session"] if status.conversation else []
    parts.append(f"{_cost(status.today)} today")
    if status.outlook:
        parts += _outlook(status.outlook, status.now)
    if limits := [
        f"{_WINDOWS[name]} {used:.0f}%" for name, used in status.limits.items() if name in _WINDOWS
    ]:
        parts.append(", ".join(limits))
    return " | ".join(parts)


def _outlook(outlook: Outlook, now: float) -> list[str]:
    context = outlook.context
    parts = [f"{context / 1000:.0f}k context" if context >= 1000 else f"{context} context"]
    if outlook.next_step is not None:
        parts.append(f"next step {_dollars(outlook.next_step)}")
    if outlook.expires is None:
        parts.append("not cached")
    elif outlook.expires <= now:
        parts.append("cache expired")
    else:
        # The bar is not redrawn during a break, so a countdown alone would go stale.
        clock, minutes = (
            time.strftime("%H:%M", time.localtime(outlook.expires)),
            (outlook.expires - now) // 60,
        )
        later = "" if outlook.after_expiry is None else f", then {_dollars(outlook.after_expiry)}"
        parts.append(f"cache expires {clock} ({minutes:.0f} min){later}")
    if steps := outlook.payback_steps:
        parts.append(f"compacting pays in {steps} step{'s' if steps > 1 else ''}")
    return parts


def _cost(cost: Cost) -> str:
    if cost.unpriced_calls:
        return f"{_dollars(cost.known)}+" if cost.known else "$?"
    return _dollars(cost.known)


def _dollars(money: int) -> str:
    return f"${money / USD:,.{3 if 0 < money < USD // 10 else 2}f}"
