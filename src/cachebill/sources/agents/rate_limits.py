"""The rate limits in Codex's and Claude Code's logs. One that cannot be read never costs a call."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Raw, Struct, json

from cachebill.core.agents import RateLimit
from cachebill.sources.io.values import BAD_RECORD, is_plausible, read_time

_Share = Annotated[float, Meta(ge=0, le=1e6)] | None
_CLAUDE_WINDOWS = {"five_hour": 300, "seven_day": 10_080}


class _Window(Struct, gc=False):
    used_percent: _Share = None
    window_minutes: Annotated[int, Meta(ge=0, le=10**7)] | None = None
    resets_at: float | str | None = None
    resets_in_seconds: float | None = None


class _Windows(Struct, gc=False):
    limit_id: str | None = None
    primary: _Window | None = None
    secondary: _Window | None = None


class _Quota(Struct, rename="camel", gc=False):
    status: str = ""
    rate_limit_type: str = ""
    resets_at: float | None = None
    utilization: _Share = None


def codex_limits(text: Raw, written: float | None) -> tuple[RateLimit, ...] | None:
    limits = []
    with suppress(*BAD_RECORD):
        windows = json.decode(text, type=_Windows)
        name = "" if windows.limit_id == "codex" else windows.limit_id or ""
        for window in filter(None, (windows.primary, windows.secondary)):
            wait = window.resets_in_seconds
            resets = _moment(written + wait if written and wait else window.resets_at)
            limits.append(RateLimit(window.window_minutes or 0, window.used_percent, resets, name))
    return tuple(limits) or None


def with_claude_limit(known: tuple[RateLimit, ...] | None, text: Raw) -> tuple[RateLimit, ...] | None:
    with suppress(*BAD_RECORD):
        quota = json.decode(text, type=_Quota)
        kind = quota.rate_limit_type
        window = next((window for window in _CLAUDE_WINDOWS if kind.startswith(window)), "")
        used = None if quota.utilization is None else 100 * quota.utilization
        used = 100.0 if quota.status == "rejected" else used
        name = kind.removeprefix(window).strip("_")
        limit = RateLimit(_CLAUDE_WINDOWS.get(window, 0), used, _moment(quota.resets_at), name)
        return (*(each for each in known or () if (each.minutes, each.name) != (limit.minutes, name)), limit)
    return known


def _moment(value: float | str | None) -> float | None:
    seconds = read_time(value)
    return seconds if seconds and is_plausible(seconds) else None
