"""Add the plain new steps of a Claude Code transcript, in less time than its real reader takes to load.

Anything unusual is left to that reader. A property test holds both to the same result.
"""

import json
from datetime import datetime
from operator import mul
from typing import Any

from cachebill.app.status.state import File, State, Step, Terms, bytes_of, mark_of

_MOST_BYTES = 4 * 2**20
_LONGEST_WAIT = 1200  # as in `start_of_call`
_USUAL = (None, "", "standard", "global", "not_available")


class _UnusualError(Exception):
    pass


def extended(state: State, path: str, old: File, size: int) -> File | None:
    """None if the new lines need the real reader."""
    offset = old.get("offset", 0)
    if size - offset > _MOST_BYTES:
        return None
    file: File = {**old, "recent": dict(old.get("recent", {}))}
    *lines, rest = bytes_of(path, offset, size).split(b"\n")
    try:
        for line in lines:
            _take(state, file, json.loads(line))
        if rest.endswith(b"}"):
            _take(state, file, json.loads(rest))
    except (_UnusualError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    file["offset"] = size - len(rest)
    file["mark"] = mark_of(path, file["offset"])
    return file


def _take(state: State, file: File, line: dict[str, Any]) -> None:
    kind = line["type"]
    if kind == "cost-state" or (kind == "progress" and "message" in line["data"]):
        raise _UnusualError
    if kind == "user":
        file["asked"] = _time(line)
    elif "usage" in line.get("message", ()) and line["message"]["model"] != "<synthetic>":
        _add_call(state, file, line, line["message"], line["message"]["usage"])


def _add_call(
    state: State, file: File, line: dict[str, Any], message: dict[str, Any], usage: dict[str, Any]
) -> None:
    written = usage.get("cache_creation_input_tokens") or 0
    split = usage.get("cache_creation") or {}
    long = split.get("ephemeral_1h_input_tokens") or 0
    read = usage.get("cache_read_input_tokens") or 0
    counts = (usage["input_tokens"], read, written - long, long, usage["output_tokens"])
    name, prompt, moment = message["id"], sum(counts[:4]), _time(line)
    known = file["recent"].get(name) or file.get("calls", {}).get(name)
    if (
        not all(type(count) is int and 0 <= count < 10**9 for count in counts)
        or split.get("ephemeral_5m_input_tokens", 0) > written
        or not (name.startswith("msg_") and name.strip("msg_0"))
        or (known and known[3] != prompt)
        or [each["type"] for each in usage.get("iterations") or ()] not in ([], ["message"])
        or (usage.get("server_tool_use") or {}).get("web_search_requests")
        or usage.get("service_tier") not in _USUAL
    ):
        raise _UnusualError
    asked = file.pop("asked", 0) if not known else 0
    started = known[0] if known else asked if 0 <= moment - asked <= _LONGEST_WAIT else moment
    tier, region = ("" if usage.get(key) in _USUAL else usage[key] for key in ("speed", "inference_geo"))
    rows = map(Terms._make, state["terms"][message["model"], tier, region, int(started // 86400)])
    [terms] = [row for row in rows if row.least <= prompt <= row.most]
    cost = sum(map(mul, counts, terms.rates))
    if known and cost < (known[1] or 0):
        return  # an early copy, with partial output
    file["recent"][name] = (started, cost, line.get("sessionId") or "", prompt)
    last = file.get("last")
    if not line.get("isSidechain") and not (last and started < last["started"]):
        file["last"] = Step(
            session=line.get("sessionId") or "",
            project=last["project"] if last else line.get("cwd", "").replace("\\", "/").rpartition("/")[2],
            started=started,
            prompt=prompt,
            cached=read + written,
            output=counts[4],
            opening=min(last["opening"], prompt) if last else prompt,
            is_long=long == written if written else bool(last and last["is_long"]),
            rates=terms.rates,
            seconds=terms.seconds,
        )


def _time(line: dict[str, Any]) -> float:
    moment = datetime.fromisoformat(line["timestamp"])
    if moment.tzinfo is None:
        raise _UnusualError
    return moment.timestamp()
