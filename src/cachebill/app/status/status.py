"""The figures of the status line, from what is new in today's logs."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from math import ceil
from typing import Any, NamedTuple

from cachebill.app.status import shortcut
from cachebill.app.status.state import (
    File,
    Spent,
    State,
    Step,
    bytes_of,
    changed_since,
    load,
    mark_of,
    save,
    stamp,
    state_path,
)

USD = 10**15  # as in `core.money`, which takes too long to import
_TRANSCRIPT = "claude-code"
_PLACES_SECONDS = 3600
# A search of all log folders that takes longer than the first figure is repeated only after the second.
_QUICK_SCAN, _SCAN_SECONDS = 0.02, 60
_SAVE_SECONDS = 0.3  # Claude Code stops a status line when the next is due, so progress is saved
_PAYS_WITHIN_STEPS = 10
_LAST_LINES = 2**17  # bytes

_Costs = dict[str, int | None]  # by call


class Cost(NamedTuple):
    known: int
    unpriced_calls: int


class Outlook(NamedTuple):
    """Of the next step. Its amounts are for sending the context, without any new input or output."""

    context: int
    expires: float | None = None  # None if nothing is cached
    next_step: int | None = None
    after_expiry: int | None = None
    payback_steps: int | None = None  # set where compacting now pays soon


class Status(NamedTuple):
    now: float
    today: Cost
    conversation: Cost | None
    outlook: Outlook | None  # None before the first call, and between a compaction and the next call
    limits: dict[str, float]  # the percent used of each window


def status_of(given: dict[str, Any]) -> Status:
    """`given` is what Claude Code passes. Without it, the conversation is today's latest."""
    now, transcript = time.time(), _transcript_of(given)
    midnight = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    own = []
    if transcript:
        subagents = os.path.join(os.path.splitext(transcript)[0], "subagents")
        own = [transcript, *changed_since(subagents, ".jsonl", 0)]
    state = _updated(own, midnight)
    files = state["files"]
    last = files.get(transcript, {}).get("last") if transcript else _latest(files.values(), midnight)
    today, conversation = _costs(files, own, last["session"] if last else "", midnight)
    if not state["has_own_prices"] and (unlogged := _unlogged(given, _sum(conversation))):
        # Its time is unknown, so it is today's only if the whole conversation is.
        for costs in (today, conversation) if conversation.keys() <= today.keys() else (conversation,):
            costs[""] = unlogged
    outlook = None
    if last and not (transcript and _was_compacted(transcript)):
        outlook = _outlook(last, state, now, _at(given, int | float, "prompt_cache", "expires_at"))
    windows = _at(given, dict, "rate_limits") or {}
    limits = {name: _at(windows, int | float, name, "used_percentage") for name in windows}
    return Status(
        now,
        _sum(today),
        _sum(conversation) if transcript or last else None,
        outlook,
        {name: used for name, used in limits.items() if used is not None},
    )


def _transcript_of(given: dict[str, Any]) -> str:
    """A new conversation's file does not exist yet."""
    with suppress(ValueError):
        path = os.path.expanduser(_at(given, str, "transcript_path") or "")
        if path and (os.path.isfile(path) or not os.path.exists(path)):
            return os.path.realpath(path)
    return ""


def _costs(files: dict[str, File], own: list[str], session: str, midnight: float) -> tuple[_Costs, _Costs]:
    """Of today, and of the conversation."""
    today: _Costs = {}
    conversation: _Costs = {}
    for path, file in files.items():
        calls, is_own = [*file.get("calls", {}).items(), *file.get("recent", {}).items()], path in own
        _add(today, (item for item in calls if item[1][0] >= midnight))
        _add(conversation, (item for item in calls if is_own or (session and item[1][2] == session)))
    return today, conversation


def _unlogged(given: dict[str, Any], logged: Cost) -> int:
    """Summaries and side calls reach the transcript only at exit, but Claude Code's own total has them."""
    stated = _at(given, int | float, "cost", "total_cost_usd") or 0
    is_claude = (_at(given, str, "model", "id") or "").startswith("claude-")  # it guesses other prices
    # Versions without `prompt_cache` may carry the total over from an earlier conversation.
    if not (is_claude and "prompt_cache" in given) or logged.unpriced_calls:
        return 0
    return max(round(stated * 10**9) * (USD // 10**9) - logged.known, 0)


def _at(value: Any, kind: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    is_absurd = isinstance(value, int | float) and not 0 <= value < 1e10
    return value if isinstance(value, kind) and not is_absurd else None


def _updated(own: list[str], midnight: float) -> State:
    state = load(location := state_path(), midnight)
    is_changed = is_loaded = state is None or not 0 <= time.time() - state["placed"] < _PLACES_SECONDS
    if state is None or is_loaded:
        from cachebill.app.status import full_read

        state = state or full_read.new_state(midnight)
        full_read.look_up_places(state)
    next_scan, files, saved = state["next_scan"], state["files"], time.monotonic()
    for path in dict.fromkeys([*own, *_todays_files(state)]):
        old, new_stamp = files.get(path, File()), stamp(path)
        if new_stamp == old.get("stamp", "") and not (old.get("is_pruned") and path in own):
            continue
        is_changed = True
        try:
            file, is_loaded = _read(state, path, old, path in own, is_loaded)
            files[path] = {**file, "stamp": new_stamp}
        except OSError:
            files.pop(path, None)
        if time.monotonic() > saved + _SAVE_SECONDS:
            save(location, {**state, "next_scan": 0})
            saved = time.monotonic()
    if is_changed or state["next_scan"] != next_scan:
        save(location, state)
    return state


def _todays_files(state: State) -> list[str]:
    known = [path for path, file in state["files"].items() if not file.get("is_pruned")]
    if time.time() < state["next_scan"]:
        return known
    began = time.process_time()
    found = [
        path for place, _, name in state["places"] for path in changed_since(place, name, state["midnight"])
    ]
    state["next_scan"] = time.time() + _SCAN_SECONDS if time.process_time() - began > _QUICK_SCAN else 0
    return known + found


def _read(state: State, path: str, old: File, is_own: bool, is_loaded: bool) -> tuple[File, bool]:
    """The file's new state, and whether the real readers are loaded now."""
    size = os.stat(path).st_size
    if "offset" not in old or old["offset"] > size or mark_of(path, old["offset"]) != old["mark"]:
        old = File()
    is_transcript = path.endswith(".jsonl") and (
        is_own or any(path.startswith(place) for place, format, _ in state["places"] if format == _TRANSCRIPT)
    )
    if is_transcript and not is_loaded and (file := shortcut.extended(state, path, old, size)):
        return file, False
    from cachebill.app.status.full_read import read_file

    return read_file(state, path, old, is_own), True


def _latest(files: Iterable[File], midnight: float) -> Step | None:
    """A conversation about the working folder comes first."""
    here = ""
    with suppress(OSError):
        here = os.path.basename(os.getcwd())
    steps = [file["last"] for file in files if "last" in file and file["last"]["started"] >= midnight]
    return max(steps, key=lambda step: (step["project"] == here, step["started"]), default=None)


def _add(costs: _Costs, calls: Iterable[tuple[str, Spent]]) -> None:
    """Of the copies of one call, the dearest is the most complete."""
    for name, (_, cost, _, _) in calls:
        if name not in costs or (cost or 0) > (costs[name] or 0):
            costs[name] = cost


def _sum(costs: _Costs) -> Cost:
    return Cost(sum(filter(None, costs.values())), list(costs.values()).count(None))


def _was_compacted(transcript: str) -> bool:
    size = os.stat(transcript).st_size
    tail = bytes_of(transcript, size - _LAST_LINES, size)
    return tail.rfind(b'"compact_boundary"') > tail.rfind(b'"usage"')


def _outlook(last: Step, state: State, now: float, stated_expiry: float | None) -> Outlook:
    context, cached = last["prompt"] + last["output"], last["cached"]
    expires = (stated_expiry or last["started"] + last["seconds"][last["is_long"]]) if cached else None
    if not last["rates"]:
        return Outlook(context, expires)
    fresh, read, short, long, output, _ = last["rates"]
    read, write = (read, long if last["is_long"] else short) if cached else (fresh, fresh)
    cold = context * write
    warm = cached * read + (context - cached) * write
    is_warm = expires is not None and now < expires
    # Compacting sends the context once more, pays for a summary, and writes the shorter context.
    summary, kept, regrowth, most_regrown = state["compaction"]
    kept += min(regrowth, int(max(context - last["opening"] - kept, 0) * most_regrown))
    extra = summary * output + kept * write
    extra += warm if is_warm else context * (fresh - write) + last["opening"] * write
    saving = (context - last["opening"] - kept) * read
    steps = max(ceil(extra / saving), 1) if saving > 0 else None
    payback = steps if steps and steps <= _PAYS_WITHIN_STEPS else None
    return Outlook(context, expires, warm if is_warm else cold, cold, payback)
