"""Follow the context of a log without requests, by splitting each step's growth among its records."""

from cachebill.cache.profile.context import INSTRUCTION_PARTS, Context, Entry, Step
from cachebill.core.call import Call
from cachebill.core.content import Item, Part
from cachebill.core.miss import Cause
from cachebill.core.usage import Tokens

_UNKNOWN, _OPENING, _SUMMARY = Item(Part.UNKNOWN, 0), Item(Part.OPENING, 0), Item(Part.SUMMARY, 0)
# Growth this many times smaller than its records means that something has left the context too.
_IMPLAUSIBLE = 4
# Records that explain less than a quarter of the growth, by this many tokens, may not be its cause.
_UNEXPLAINED_TOKENS = 2000


def follow_log(context: Context, call: Call, tokens: Tokens) -> Step:
    step, items = context.begin(call, tokens.prompt), _distinct(call.added or ())
    expected = int(sum([item.size for item in items]) * context.density)
    if step.number == 1:
        _open(step, items)
    elif items and any(item.part is Part.SUMMARY for item in items):
        _restart(step, items)
    elif (_IMPLAUSIBLE * step.growth < expected and tokens.cache_read < context.prompt) or step.growth < 0:
        _shrink(step, items, min(expected, step.prompt // 2), tokens.cache_read)
    elif step.growth > _IMPLAUSIBLE * expected + _UNEXPLAINED_TOKENS and _has_changed_start(step, tokens):
        _add(step, items, expected if items else 0)
        _add(step, [_UNKNOWN], step.growth - (expected if items else 0))
    else:
        _add(step, items or [_UNKNOWN], step.growth)
        context.learn(items, step.growth)
    return context.end(step)


def _distinct(items: tuple[Item, ...]) -> list[Item]:
    """A log can restate a tool's call or its result."""
    return list({(item.part, item.link) if item.link else at: item for at, item in enumerate(items)}.values())


def _has_changed_start(step: Step, tokens: Tokens) -> bool:
    """A cache that is lost within a minute points to new tools or instructions, which no record shows."""
    last, started = step.context.last, step.call.started
    assert last
    is_quick = started is not None and last.started is not None and started - last.started < 60
    return is_quick and tokens.cache_read < min(step.context.opening, last.tokens.cache_read)


def _add(step: Step, items: list[Item], tokens: int) -> None:
    context = step.context
    counts = context.split(items, tokens) if len(items) != 1 else [tokens]
    for item, count in zip(items, counts, strict=True):
        entry = context.entry(step, item, count)
        if count:
            context.entries.append(entry)


def _open(step: Step, items: list[Item]) -> None:
    context = step.context
    if any(item.part is Part.TOOL_DEFINITION for item in items):  # the log shows the whole first prompt
        _add(step, items, step.prompt)
        context.tools = {one.name: one.tokens for one in step.new if one.part is Part.TOOL_DEFINITION}
        for one in step.new:  # a listing, such as that of skills, comes and goes with its tool
            if one.part is Part.INSTRUCTIONS and one.name in context.tools:
                one.part = Part.TOOL_DEFINITION
                context.tools[one.name] += one.tokens
    else:
        summaries = [item for item in items if item.part is Part.SUMMARY]
        summary = min(int(sum(item.size for item in summaries) * context.density), step.prompt // 2)
        _add(step, [_OPENING], step.prompt - summary)
        _add(step, summaries, summary)
    context.opening = sum(entry.tokens for entry in step.new if entry.part in INSTRUCTION_PARTS)


def _restart(step: Step, items: list[Item]) -> None:
    """Only the opening, and the records from the summary on, are left."""
    context = step.context
    items = items[next(at for at, item in enumerate(items) if item.part is Part.SUMMARY) :]
    expected = int(sum(item.size for item in items) * context.density)
    if context.opening > step.prompt - expected // 2:  # the first prompt held more than the opening
        context.opening = max(step.prompt - expected, 0)
    _truncate(step, context.opening)
    _add(step, items, step.prompt - context.opening)
    step.is_compacted = step.growth < 0
    step.summary = min(int(items[0].size * context.density), step.prompt - context.opening)


def _shrink(step: Step, items: list[Item], new: int, read: int) -> None:
    """What was read from the cache is still there. Behind it, thinking goes first, then old results."""
    context, position = step.context, 0
    excess = context.prompt + new - step.prompt
    behind: list[Entry] = []
    for entry in context.entries:
        position += entry.tokens
        if position > read and entry.part in (Part.REASONING, Part.TOOL_RESULT):
            behind.append(entry)
    if excess <= 0:
        new = step.growth
    elif sum(entry.tokens for entry in behind) >= excess and read < step.prompt - 2 * new:
        for entry in sorted(behind, key=lambda entry: entry.part is Part.TOOL_RESULT):
            taken = min(entry.tokens, excess)
            context.resize(step, entry, entry.tokens - taken)
            excess -= taken
        context.entries = [entry for entry in context.entries if entry.tokens]
    elif step.call.hint is Cause.COMPACTED:
        return _restart(step, [_SUMMARY])
    else:  # a rewind
        _truncate(step, step.prompt - new)
    return _add(step, items or [_UNKNOWN], new)


def _truncate(step: Step, tokens: int) -> None:
    context = step.context
    excess = context.prompt - tokens
    while excess > 0:
        last = context.entries[-1]
        taken = min(last.tokens, excess)
        context.resize(step, last, last.tokens - taken)
        excess -= taken
        if not last.tokens:
            context.entries.pop()
    context.opening = min(context.opening, tokens)
