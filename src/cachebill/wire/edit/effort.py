"""Read and write a request's reasoning effort. Each layout names its path."""

from typing import Any

from msgspec import Raw

from cachebill.wire.json.raw import Path, drop, find, parsed, put
from cachebill.wire.registry import LAYOUTS

_LEVEL_PATHS = dict.fromkeys(path for one in LAYOUTS.values() for path in one.setting_paths.get("effort", ()))
_BUDGET_PATHS = dict.fromkeys(path for one in LAYOUTS.values() for path in one.budget_paths)


def read_effort(body: dict[str, Any]) -> str:
    """The level at the top of a request of any dialect; a thinking budget reads `budget:N`."""
    for path in _LEVEL_PATHS:
        if path[0] in body and isinstance(level := find(body, path), str) and level:
            return level.lower()
    for path in _BUDGET_PATHS:
        if path[0] in body and isinstance(budget := find(body, path), int) and budget > 0:
            return f"budget:{budget}"
    return ""


def set_effort(body: dict[str, Any], dialect: str, effort: str | int, keeps_budget: bool = False) -> None:
    """Put a level, or a budget in thinking tokens (0: off), in place of the request's own.

    The value is not mapped: it goes out even where the model refuses it.
    """
    layout = LAYOUTS[dialect]
    level_paths, budget_paths = layout.setting_paths["effort"], layout.budget_paths
    chosen = _in_use(body, level_paths if isinstance(effort, str) else budget_paths)
    put(body, chosen, effort)
    if keeps_budget:
        return
    # A level and a budget together are refused.
    for path in (*level_paths, *budget_paths):
        if path != chosen:
            drop(body, path)
    if switch := _thinking_switch(dialect):
        _switch_thinking(body, switch, effort)


def thinks_freely(body: dict[str, Any], dialect: str) -> bool:
    """False where the request switches thinking off, in whole or in part."""
    switch = _thinking_switch(dialect)
    return not switch or find(body, (*switch, "type")) not in ("disabled", "between_tools")


def conflicts_with_thinking(body: dict[str, Any], dialect: str) -> bool:
    """Whether Claude would refuse this request with a thinking budget."""
    layout = LAYOUTS[dialect]
    choice = parsed(find(body, layout.setting_paths["tool_choice"][0])) or "auto"
    name = choice.get("type") or next(iter(choice)) if isinstance(choice, dict) else choice
    turns = find(body, layout.sections[-1].path)
    last = turns[-1] if isinstance(turns, list) and turns else {}
    is_prefilled = find(parsed(last) if isinstance(last, Raw) else last, ("role",)) == "assistant"
    samples = any(find(body, path) not in (None, 1) for path in layout.sampling_paths)
    return name not in ("auto", "none") or is_prefilled or samples


def has_function_tools(body: dict[str, Any]) -> bool:
    return bool(find(body, ("tools",)) or find(body, ("functions",)))


def _thinking_switch(dialect: str) -> Path:
    """The path of Claude's `thinking` object, or an empty path."""
    return next((path[:-1] for path in LAYOUTS[dialect].budget_paths if path[-2] == "thinking"), ())


def _switch_thinking(body: dict[str, Any], switch: Path, effort: str | int) -> None:
    """Make its type agree with the level or budget that was just set."""
    kind = (*switch, "type")
    if isinstance(effort, str):
        if find(body, kind) == "enabled":
            put(body, kind, "adaptive")
    elif find(body, (*switch, "budget_tokens")):
        put(body, kind, "enabled")
    elif find(body, switch):
        put(body, switch, {"type": "disabled"})


def _in_use(body: dict[str, Any], paths: tuple[Path, ...]) -> Path:
    """The spelling whose keys the request already has most of. On a tie, the first."""

    def keys_present(path: Path) -> int:
        return sum(find(body, path[: depth + 1]) is not None for depth in range(len(path)))

    return max(paths, key=keys_present)
