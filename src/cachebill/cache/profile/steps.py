"""Turn calls into steps of their conversations, whatever their log shows."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from cachebill.cache.model.request import context_tokens
from cachebill.cache.profile.context import Context, Step
from cachebill.cache.profile.from_logs import follow_log
from cachebill.core.call import Call
from cachebill.core.content import Item, Part

if TYPE_CHECKING:
    from cachebill.cache.profile.from_prompts import PromptFollower

# Past this many, the conversation that has been idle longest is closed. If it goes on, it starts anew.
_MOST_OPEN = 20_000


def steps_of(calls: Iterable[Call], on_close: Callable[[Context], None] = lambda _: None) -> Iterator[Step]:
    """One for each call. The calls are in time order."""
    threads: dict[str, Context] = {}
    active: dict[Context, None] = {}  # idle longest first
    prompts: PromptFollower | None = None
    for call in calls:
        tokens = context_tokens(call)
        if not (tokens.prompt and (call.prompt or call.thread)):
            step = _alone(call, tokens.prompt)
            yield step
            on_close(step.context)
            continue
        if call.prompt:
            prompts = prompts or _prompt_follower()
            step = prompts.follow(call, tokens)
        else:
            if (context := threads.get(call.thread)) not in active or context is None:
                context = threads[call.thread] = Context(call.session or call.thread)
            step = follow_log(context, call, tokens)
        active.pop(step.context, None)
        active[step.context] = None
        yield step
        if len(active) > _MOST_OPEN:
            del active[idle := next(iter(active))]
            on_close(idle)
            if prompts:
                prompts.close(idle)
            threads.pop(idle.last.thread if idle.last else "", None)
    for context in active:
        on_close(context)


def _prompt_follower() -> "PromptFollower":
    from cachebill.cache.profile.from_prompts import PromptFollower

    return PromptFollower()


def _alone(call: Call, prompt: int) -> Step:
    context = Context(call.session or call.id)
    step = context.begin(call, prompt)
    if prompt:
        context.entries.append(context.entry(step, Item(Part.UNKNOWN, 0), prompt))
    return context.end(step)
