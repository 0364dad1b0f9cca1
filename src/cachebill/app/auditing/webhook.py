"""Post alerts to the address in `cachebill.toml`."""

import logging
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, json

from cachebill.catalog.settings import load_settings
from cachebill.core.alert import Alert
from cachebill.core.errors import LedgerError, SettingsError

if TYPE_CHECKING:
    from cachebill.ledger.ledger import Ledger

Opener = Callable[[], AbstractContextManager["Ledger"]]

_SENT = "alert:"
_TIMEOUT_SECONDS = 5
_TURN_SECONDS = 30
_TRIES_FOR_A_TURN = 6
_MOST_LINES = 30
_MOST_CHAT_BYTES = 28_000  # Teams refuses more than 28 KB, and Slack cuts at 40,000 characters
_HOSTS = {
    "slack": r"hooks\.slack(-gov)?\.com",
    "teams": r"[\w.-]+\.(logic\.azure\.(com|us)|api\.powerplatform\.com|webhook\.office\.com)",
}
_log = logging.getLogger("cachebill")


class _Section(Struct, forbid_unknown_fields=True):
    webhook: str = ""
    format: Literal["json", "slack", "teams"] | None = None


@cache
def load_webhook() -> tuple[str, str]:
    """The address, which may be empty, and the format."""
    section = load_settings().section("alerts", _Section, _Section())
    url = os.environ.get("CACHEBILL_WEBHOOK") or section.webhook
    if url and not url.startswith(("http://", "https://")):
        raise SettingsError("the alerts' webhook must begin with https:// or http://")
    by_host = (name for name, host in _HOSTS.items() if re.match(rf"https://{host}[:/]", url, re.IGNORECASE))
    return url, section.format or next(by_host, "json")


def notify(alerts: Sequence[Alert], once: bool = True, opened: Opener | None = None) -> bool:
    """Post the alerts that still hold to the webhook, if there is one. False if that should be tried again.

    With `once`, the ledger remembers what was delivered, and only the rest is sent.
    """
    if not ((current := [alert for alert in alerts if alert.until is None]) and load_webhook()[0]):
        return True
    if not once:
        return _post(current)
    from cachebill.ledger.open import open_ledger

    try:
        return _post_new(current, opened or open_ledger)
    except LedgerError as error:
        _log.warning("cachebill: the webhook was not told: %s", error)
        return False


def _post_new(alerts: list[Alert], opened: Opener) -> bool:
    """The processes of a fleet take turns, so that only one of them posts an alert."""
    from cachebill.ledger.leases import Lease

    turn = Lease("webhook", _TURN_SECONDS)
    for attempt in range(_TRIES_FOR_A_TURN):
        with opened() as ledger:
            if not _unsent(alerts, ledger):
                return True
            turn.write(ledger, "posting")
            has_turn = not turn.others(ledger)
            new = _unsent(alerts, ledger) if has_turn else []
        is_posted = has_turn and (not new or _post(new))
        with opened() as ledger:
            ledger.write_notes({_SENT + alert.key: "sent" for alert in new if is_posted})
            turn.write(ledger, "")
        if has_turn:
            return is_posted
        time.sleep(random.SystemRandom().uniform(0, 0.05 * 2**attempt))
    return False


def _unsent(alerts: list[Alert], ledger: "Ledger") -> list[Alert]:
    sent = ledger.notes(_SENT).keys()
    return [alert for alert in alerts if sent.isdisjoint(alert.keys)]


def _post(alerts: list[Alert]) -> bool:
    from cachebill.http_client import RequestFailed, request

    url, format = load_webhook()
    body, headers = _body(alerts, format), {"Content-Type": "application/json"}
    try:
        with request(url, body, headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True) as response:
            if response.status < 300:
                return True
            reason = f"HTTP Error {response.status}"
    except RequestFailed as error:
        reason = str(error)
    _log.warning("cachebill: the webhook failed: %s", reason)
    return False


def _body(alerts: list[Alert], format: str) -> bytes:
    lines = list(map(str, alerts))
    if format == "json":
        return json.encode({"text": _escaped(lines), "alerts": [alert.as_record() for alert in alerts]})
    for count in reversed(range(min(len(lines), _MOST_LINES) + 1)):
        rest = [f"{len(lines) - count} more; `cachebill audit --all` shows them."] if lines[count:] else []
        shown = lines[:count] + rest
        body = json.encode(_card(shown) if format == "teams" else {"text": _escaped(shown), "mrkdwn": False})
        if len(body) <= _MOST_CHAT_BYTES:
            break
    return body


def _escaped(lines: list[str]) -> str:
    """Slack would take `<...>` in a tag for a link or a mention."""
    return escape("\n".join(lines), quote=False)


def _card(lines: list[str]) -> dict[str, object]:
    """A `TextRun` is plain text, while a `TextBlock` would take a tag for Markdown."""
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in lines],
    }
    kind = "application/vnd.microsoft.card.adaptive"
    return {"type": "message", "attachments": [{"contentType": kind, "contentUrl": None, "content": card}]}
