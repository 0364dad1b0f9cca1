"""`--effort`: one level for every request, without losing the cache of conversations under way."""

from typing import Any, NamedTuple

from cachebill.app.editing.effort import accepted_effort
from cachebill.catalog.cache_rules import rules_for
from cachebill.catalog.efforts import efforts_for
from cachebill.core.call import Call
from cachebill.core.prompt import Prompt
from cachebill.wire.edit.effort import set_effort
from cachebill.wire.edit.effort_items import Turns

_MOST_REQUESTS = 50_000


class _Sent(NamedTuple):
    level: str  # at the top of the request
    items: dict[int, str]  # the levels that we inserted, by their place among the application's turns


# Keyed by provider, model and prompt. It is global, since changing the level means wrapping the client anew.
_sent: dict[tuple[str, str, int], _Sent] = {}


def switch_effort(body: dict[str, Any], call: Call, level: str, notes: list[str]) -> None:
    """Edit `body`, from which `call` was read. The editor adds the beta flag that an item needs."""
    if (prompt := call.prompt) is None:
        return
    rules, dialect = efforts_for(call.provider, call.model), prompt.dialect
    if (value := accepted_effort(rules, call.model, level, body, dialect, notes)) is None:
        return
    if not rules.changes_in_place or not isinstance(value, str):
        set_effort(body, dialect, value, rules.keeps_budget)
        return

    conversation = Turns(body, dialect)
    sent = _Sent(value, {})
    if own_items := conversation.levels():
        _overrule(conversation, own_items, call, value, notes)
    elif conversation.takes_items and not prompt.held_by_server:
        sent = _continued(call, prompt, conversation.next_place(), value)
    set_effort(body, dialect, sent.level)
    for place in sorted(sent.items, reverse=True):
        conversation.insert(place, sent.items[place])


def _overrule(conversation: Turns, items: dict[int, str], call: Call, level: str, notes: list[str]) -> None:
    """Change the application's own effort items too, since they override the top-level effort."""
    if not rules_for(call.provider, call.model).binds_thinking:
        for place in items:
            conversation.change(place, level)
    elif set(items.values()) != {level}:
        notes.append("the application's own changes of effort were kept, as signed thinking is bound to them")


def _continued(call: Call, prompt: Prompt, place: int | None, level: str) -> _Sent:
    """Send the conversation as it was sent before, and change the level by one more item."""
    path = prompt.tip.path()
    under_way = any(node.block.role == "assistant" for node in path)
    earlier = (_sent.get((call.provider, call.model, node.id)) for node in reversed(path) if under_way)
    sent = next(filter(None, earlier), _Sent(level, {}))
    if place is not None and level != (sent.items[max(sent.items)] if sent.items else sent.level):
        # Later thinking would be signed with our inserted item, which other processes would not send.
        is_bound = rules_for(call.provider, call.model).binds_thinking and not sent.items
        if is_bound and any(node.block.kind == "thinking" for node in path):
            sent = _Sent(level, {})
        else:
            sent = _Sent(sent.level, sent.items | {place: level})
    key = (call.provider, call.model, prompt.tip.id)
    _sent.pop(key, None)
    _sent[key] = sent
    if len(_sent) > _MOST_REQUESTS:
        del _sent[next(iter(_sent))]
    return sent
