"""Bill conversations again with shorter contexts: compacted, cleared, begun afresh or without some tools.

A policy changes what prompts hold, but not when they are sent. So each call keeps the hits and misses that
its counts prove, at moved positions. Only a call that is itself edited reads less, by its host's rules.
"""

from collections import deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from cachebill.billing.price import quote_for, reprice
from cachebill.cache.model.request import marks_of, rules_of
from cachebill.cache.profile.context import INSTRUCTION_PARTS, Entry, Step
from cachebill.cache.simulate.compactions import usual_growth
from cachebill.cache.simulate.turns import NO_LIMIT, Change, Turn, is_in_time, resized, sent_as, turns_of
from cachebill.catalog.context import Compaction
from cachebill.core.content import Part
from cachebill.core.miss import Cause
from cachebill.core.money import Money
from cachebill.core.prompt import Level
from cachebill.core.usage import NO_TOKENS, Tokens

KEPT_RESULTS = 3  # the latest, which are never cleared
_PLACEHOLDER = 10  # tokens
_REGROWS_IN = 10  # steps
_WORTH_COMPACTING = 0.75  # a compaction must leave at most this share of the context


@dataclass(frozen=True)
class ContextPolicy:
    """The limits are tokens of context. 0 is none."""

    compact_at: int = 0
    clear_at: int = 0
    restart_at: int = 0  # only where the cache has expired; there is no summary call
    without_tools: frozenset[str] = frozenset()

    @property
    def clear_at_least(self) -> int:
        """Each clearing rewrites the cache, so small ones do not pay."""
        return self.clear_at // 5

    @property
    def lowest_limit(self) -> int:
        limits = filter(None, (self.compact_at, self.clear_at, self.restart_at))
        return 0 if self.without_tools else min(limits, default=NO_LIMIT)


class _Result(NamedTuple):
    entry: Entry
    position: int
    tokens: int


class Conversation:
    def __init__(self, steps: Sequence[Step], most_opening: int) -> None:
        """A log can begin in the middle of a conversation, so a first prompt is not always all opening."""
        self.steps, self.most_opening = steps, most_opening
        self.largest = max(step.prompt for step in steps)

    @cached_property
    def turns(self) -> list[Turn]:
        return list(turns_of(self.steps))

    def changes(
        self, policy: ContextPolicy, compaction: Compaction, rereads: bool = False
    ) -> Iterator[Change]:
        """With `rereads`, a clearing is followed by as much regrowth as a compaction."""
        is_reached = self.largest > policy.lowest_limit
        return _Run(self, policy, compaction, rereads).changes() if is_reached else iter(())


class _Run:
    """One conversation under one policy. Recorded positions behind `start` have moved by `shift`."""

    def __init__(
        self, conversation: Conversation, policy: ContextPolicy, compaction: Compaction, rereads: bool
    ) -> None:
        self._conversation, self._policy, self._compaction, self._rereads = (
            conversation,
            policy,
            compaction,
            rereads,
        )
        self._start = self._shift = self._size = self._regrowth = self._clearable = 0
        self._restarted_at = 0  # the step on which the policy last replaced the history
        self._cleared: set[Entry] = set()
        self._dropped = 0  # the tokens of tools that are left out
        self._results: deque[_Result] = deque()  # not yet cleared

    def changes(self) -> Iterator[Change]:
        policy, turns = self._policy, self._conversation.turns
        limit = min(policy.compact_at or NO_LIMIT, policy.clear_at or NO_LIMIT)
        for at, turn in enumerate(turns):
            step, tokens = turn.step, turn.tokens
            if turn.is_summary_call and self._replaces(step.prompt):
                cost = step.call.cost or 0
                yield Change(
                    step.call, -cost, -reprice(step.call, tokens, tokens)[0], NO_TOKENS - turn.inputs
                )
                continue
            size, shift = step.prompt + self._shift, self._shift
            is_restart = policy.restart_at and step.call.cause is Cause.EXPIRED
            if size > limit or step.growth < 0 or step.removed or policy.without_tools or is_restart:
                yield self._change(turn, turns[at - 1])
                continue
            # Most calls only read fewer tokens, at the same prices.
            only_reads = not shift or (
                tokens.cache_read + min(shift, 0) > self._start and turn.above < size <= turn.up_to
            )
            if self._regrowth or not only_reads:
                is_edited = size + self._regrowth > limit or step.is_compacted or step.number == 1
                yield (
                    self._change(turn, turns[at - 1])
                    if is_edited
                    else sent_as(turn, self._grown(turn, tokens))
                )
                continue
            self._size = size
            if policy.clear_at:
                self._note_results(step)
            if shift:
                yield Change(step.call, cost := shift * turn.read_rate, cost, Tokens(0, shift))

    def _replaces(self, size: int) -> bool:
        """Whether the policy's compactions come in place of a real one at this size."""
        return 0 < self._policy.compact_at < size and bool(self._start)

    def _change(self, turn: Turn, before: Turn) -> Change:
        step, call, policy = turn.step, turn.step.call, self._policy
        self._dropped = sum(step.tools.get(name, 0) for name in policy.without_tools)
        tokens = resized(turn, turn.tokens, 0, -self._dropped, -self._dropped)
        side_cost = side_input = edits = 0
        side, read = NO_TOKENS, None
        if step.is_compacted and self._replaces(before.step.prompt):
            read = self._skip_compaction(turn, before, tokens)
            if not before.is_summary_call:  # it was billed, even if the log does not show it
                side_input, side_cost = (
                    -cost for cost in self._summary_call(before, Tokens(0, before.step.prompt))
                )
        elif step.is_compacted:
            self._start = self._shift = self._regrowth = self._clearable = self._restarted_at = 0
            self._results.clear()
        elif step.removed:
            read = self._follow_edit(turn, before, step.removed)
        elif step.growth < 0:
            self._follow_removal(step, tokens.prompt)
        sent = self._grown(turn, tokens, read)
        if step.number == 1:
            return self._first_call(turn, tokens)
        edited = self._clear(step) if 0 < policy.clear_at < self._size else None
        is_restart = 0 < policy.restart_at < self._size and call.cause is Cause.EXPIRED
        if (is_restart or 0 < policy.compact_at < self._size) and (
            opening := self._restart(step)
        ) is not None:
            edited = opening
            if not is_restart:
                side = sent if self._compaction.summary_reads else Tokens(sent.prompt)
                costs = self._summary_call(turn, side)
                side_input, side_cost = side_input + costs[0], side_cost + costs[1]
        if edited is not None:
            read, edits = min(sent.cache_read, self._readable(step, edited)), 1
            sent = resized(turn, tokens, self._start, self._shift, self._shift, read)
        change = sent_as(turn, sent)
        return Change(
            call, change.cost + side_cost, change.input_cost + side_input, change.tokens + side, edits
        )

    def _grown(self, turn: Turn, tokens: Tokens, read: int | None = None) -> Tokens:
        """The call's counts before any edit, with its share of what is read again after the last one."""
        read_shift, more = self._shift, min(self._regrowth, -(-self._compaction.regrowth // _REGROWS_IN))
        self._shift, self._regrowth = self._shift + more, self._regrowth - more
        sent = resized(turn, tokens, self._start, read_shift, self._shift, read)
        self._size = sent.prompt
        if self._policy.clear_at:
            self._note_results(turn.step)
        return sent

    def _first_call(self, turn: Turn, tokens: Tokens) -> Change:
        """A log can begin within a conversation, which the policy would have kept short all along."""
        step, limit, size = turn.step, self._policy.compact_at, self._size
        if 0 < self._policy.clear_at < size:
            self._clear(step)
        if (
            0 < limit < self._size
            and size - self._opening(step) > self._compaction.kept
            and self._restart(step) is not None
        ):
            since = (size - limit) % max(limit - self._size, 1)
            self._size, self._shift, self._regrowth = self._size + since, self._shift + since, 0
        return sent_as(turn, resized(turn, tokens, self._start, self._shift, self._shift))

    def _skip_compaction(self, turn: Turn, before: Turn, tokens: Tokens) -> int | None:
        """The context goes on from the call before. Returns what is read of it, if the cache was working."""
        growth = (
            before.step.growth
            if before.is_summary_call
            else fmean(usual_growth(self._conversation.steps) or [0])
        )
        self._shift = self._size + max(round(growth), 0) - tokens.prompt
        is_cached = before.tokens.cache_read > before.step.opening or not self._compaction.summary_reads
        return self._size if is_cached and is_in_time(turn, before) else None

    def _follow_removal(self, step: Step, prompt: int) -> None:
        """The client removed something itself, which the policy may have removed already."""
        self._shift = min(self._size - prompt, max(self._shift, 0)) if self._shift else 0
        self._forget({entry for entry, _ in step.resized})

    def _follow_edit(self, turn: Turn, before: Turn, removed: dict[Entry, int]) -> int | None:
        """The same where requests show what left. Returns what is read, if the edit no longer happens."""
        self._forget(removed)
        summarised = 0
        for entry, tokens in removed.items():
            if entry.step <= self._restarted_at and entry.part not in INSTRUCTION_PARTS:
                self._shift, summarised = self._shift + tokens, summarised + 1
            elif entry in self._cleared:
                self._shift += tokens - _PLACEHOLDER
        is_append = summarised == len(removed) and turn.step.call.cause is Cause.HISTORY_EDITED
        return self._size if is_append and is_in_time(turn, before) else None

    def _forget(self, gone: Container[Entry]) -> None:
        self._results = deque(result for result in self._results if result.entry not in gone)
        self._clearable = sum(result.tokens for result in self._results)

    def _note_results(self, step: Step) -> None:
        position = self._size - sum([entry.added for entry in step.new])
        for entry in step.new:
            if entry.part is Part.TOOL_RESULT:
                last = self._results[-1] if self._results else None
                if last and last.entry.step == entry.step and last.entry.link == entry.link != 0:
                    # Some dialects send a result as its id and then its text.
                    self._results[-1] = last._replace(entry=entry, tokens=last.tokens + entry.added)
                else:
                    self._results.append(_Result(entry, max(position, 0), entry.added))
                self._clearable += entry.added
            position += entry.added

    def _clear(self, step: Step) -> int | None:
        """Clear all but the latest results, if that frees enough. Returns where the first one stood."""
        results = self._results
        if (count := len(results) - KEPT_RESULTS) <= 0:
            return None
        latest = [results[-back] for back in range(KEPT_RESULTS, 0, -1)]
        kept = sum(result.tokens for result in latest)
        if (freed := self._clearable - kept - count * _PLACEHOLDER) < self._policy.clear_at_least:
            return None
        first = results[0].position
        self._cleared.update(result.entry for result in islice(results, count))
        self._results = deque(result._replace(position=result.position - freed) for result in latest)
        self._clearable, self._size, self._shift = kept, self._size - freed, self._shift - freed
        self._start = self._start or max(min(first, self._opening(step)), 1)
        self._regrowth = self._compaction.regrowth_after(freed) if self._rereads else 0
        return first

    def _opening(self, step: Step) -> int:
        return max(min(step.opening, self._conversation.most_opening) - self._dropped, 0)

    def _restart(self, step: Step) -> int | None:
        """Replace the history, if that makes the context clearly smaller. Returns the size of the opening."""
        opening = self._opening(step)
        size = opening + self._compaction.kept
        if size > _WORTH_COMPACTING * self._size:
            return None
        self._shift += size - self._size
        self._regrowth = self._compaction.regrowth_after(self._size - size)
        self._start, self._size, self._restarted_at = max(opening, 1), size, step.number
        self._results.clear()
        self._clearable = 0
        return opening

    def _summary_call(self, turn: Turn, sent: Tokens) -> tuple[Money, Money]:
        """Its input cost, and its whole cost."""
        call = turn.step.call
        if not (call.rates and call.usage and (quote := quote_for(call, call.usage, sent.prompt))):
            return 0, 0
        input_cost = quote.rates.input_cost(sent)
        return input_cost, input_cost + self._compaction.summary * quote.rates.output

    def _readable(self, step: Step, edited: int) -> int:
        """What the host can serve of a prompt that differs from the one before at this position."""
        call, rules = step.call, rules_of(step.call)
        opening = self._opening(step)
        if not rules.marked:
            tokens = max(edited - rules.uncached_tail, 0) // rules.step_tokens * rules.step_tokens
        elif call.prompt:  # entries end only at markers, and those within the history are out of reach
            path = call.prompt.tip.path()
            start = [node for node in path if node.block.level is not Level.MESSAGES]
            marked = [
                mark.depth for mark in marks_of(call.prompt.plan, path, rules) if mark.depth < len(start)
            ]
            tokens = (
                (step.instructions - self._dropped) * start[marked[-1]].end // max(start[-1].end, 1)
                if marked
                else 0
            )
        else:
            tokens = round(opening * self._compaction.opening_read)
        return tokens if tokens >= rules.minimum else 0
