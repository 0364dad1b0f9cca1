"""One scale of reasoning effort for every model: `cachebill.effort()`."""

import warnings
from typing import Any

from msgspec.structs import replace

from cachebill.catalog.efforts import SCALE, EffortRules, check_level, efforts_for
from cachebill.catalog.hosts import host_named, maker_of
from cachebill.catalog.names import without_vendor
from cachebill.core.errors import InputError
from cachebill.wire.edit.effort import conflicts_with_thinking, has_function_tools, set_effort, thinks_freely
from cachebill.wire.edit.effort_items import Turns, effort_in_force
from cachebill.wire.json.raw import find
from cachebill.wire.registry import LAYOUTS


def effort(model: str, level: str, *, provider: str = "", api: str = "", **request: Any) -> dict[str, Any]:
    """The arguments that ask `model` for an effort from `none` to `max`, to pass on to its SDK.

    A level that the model refuses becomes the nearest that it accepts, with a warning.

    provider: the host or router, if it is not the model's maker.
    api: anthropic, converse, responses, chat or gemini, if it is not the host's own.
    request: the call's other arguments, which come back with the effort merged in. Where the model
        can change effort and keep its cache, your `messages` or `input` list gains an item; keep it there.

    >>> effort("claude-sonnet-5-5", "low")
    {'output_config': {'effort': 'low'}}
    """
    check_level(level)
    if not isinstance(model, str) or not model:
        raise InputError(f"expected a model's name, not {model!r}")
    host = host_named(provider) if provider else maker_of(model) or maker_of(without_vendor(model))
    rules = efforts_for(host.id if host else provider, model)
    dialect = api or _dialect(rules, request)
    if dialect not in LAYOUTS:
        raise InputError(f"unknown api {api!r}; use one of {', '.join(LAYOUTS)}")
    body = LAYOUTS[dialect].body_from_arguments(_copied(request))
    notes: list[str] = []
    if (value := accepted_effort(rules, model, level, body, dialect, notes)) is not None:
        conversation = Turns(body, dialect)
        if rules.changes_in_place and conversation.takes_items and isinstance(value, str):
            _change_in_place(conversation, value, effort_in_force(body) or rules.default)
        else:
            set_effort(body, dialect, value, rules.keeps_budget)
        conversation.add_beta_argument(body)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return LAYOUTS[dialect].arguments_from_body(body)


def accepted_effort(
    rules: EffortRules, model: str, level: str, body: dict[str, Any], dialect: str, notes: list[str]
) -> str | int | None:
    """The level or thinking budget nearest to `level` that this request can take. None: there is none."""
    layout = LAYOUTS[dialect]
    by_budget = bool(rules.budgets) and not rules.accepted and not layout.turns_levels_into_budgets
    if by_budget and layout.output_limit_path:
        limit = find(body, layout.output_limit_path)
        if isinstance(limit, int):
            fitting = {name: budget for name, budget in rules.budgets.items() if budget < max(limit, 1)}
            rules = replace(rules, budgets=fitting)
    elif not thinks_freely(body, dialect):
        rules = replace(rules, accepted=tuple(set(rules.accepted) - set(rules.needs_thinking)))
    allowed = rules.with_tools_by_dialect.get(dialect) if has_function_tools(body) else None
    if rules.thinking_conflicts and conflicts_with_thinking(body, dialect):
        allowed = ("none",)
    if allowed:
        refused = tuple(one for one in SCALE if one not in allowed or one not in rules.levels(dialect))
        rules = replace(rules, refused_by_dialect={dialect: refused})
    nearest = rules.nearest(level, dialect)
    if nearest is None:
        unknown = f"no effort is known for {model}, so none was set; add [[efforts]] to cachebill.toml"
        notes.append(f"{model} takes no effort in this request, so none was set" if allowed else unknown)
        return None
    if nearest != level:
        notes.append(f"{model} does not take effort {level} in this request, so it gets {nearest}")
    return rules.budgets[nearest] if by_budget else nearest


def _copied(value: Any) -> Any:
    """Copy objects, so that edits do not change the caller's. Lists stay shared."""
    return {key: _copied(inner) for key, inner in value.items()} if isinstance(value, dict) else value


def _dialect(rules: EffortRules, request: dict[str, Any]) -> str:
    if "input" in request:
        return "responses"
    return "chat" if "messages" in request and rules.api in ("responses", "gemini") else rules.api


def _change_in_place(conversation: Turns, level: str, in_force: str) -> None:
    """Change the effort with an item, so that the top-level effort and the cached prefix stay the same."""
    if level == in_force or (place := conversation.next_place()) is None:
        return
    if place - 1 in conversation.levels():  # not answered yet, and two in a row are refused
        conversation.change(place - 1, level)
    else:
        conversation.insert(place, level)
