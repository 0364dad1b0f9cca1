"""The row named `scenario`: the same traffic at another target and effort, and then with shorter contexts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from cachebill.cache.model.request import context_tokens
from cachebill.cache.profile.steps import steps_of
from cachebill.cache.simulate.context import ContextPolicy
from cachebill.cache.simulate.conversations import CASES, Sender, senders_of
from cachebill.cache.simulate.ranges import saving_range
from cachebill.cache.simulate.replay import SCENARIO, Convert, Outcome, Replay
from cachebill.cache.simulate.run import AS_SENT, Scenario
from cachebill.cache.simulate.targets import EffortLevels, Target, rebill
from cachebill.core.call import Call
from cachebill.core.money import Money
from cachebill.core.usage import NO_TOKENS, sum_of_tokens


@dataclass(frozen=True)
class WhatIf:
    context: ContextPolicy
    drops_unused_tools: bool
    target_of: Callable[[Call], Target | None] | None
    effort: str | None


def add_scenario(
    replay: Replay, calls: Sequence[Call], what_if: WhatIf, scenario: Scenario, convert: Convert
) -> None:
    """Add the row, and its notes. `scenario` holds what the switches change."""
    as_sent, changed, pings, ping_cost = replay.outcomes[0], list(calls), 0, 0
    base, base_input, tokens = as_sent.cost, as_sent.input_cost, as_sent.tokens or NO_TOKENS
    if what_if.target_of or scenario != AS_SENT:
        changed, pings, ping_costs = rebill(calls, what_if.target_of or (lambda _: None), scenario)
        ping_cost = sum(convert(cost, call) for call, cost in ping_costs)
        # The changed calls are modelled too, so they replace the recorded ones and not the modelled ones.
        base, base_input = replay.billed + ping_cost, replay.billed_input + ping_cost
    if what_if.effort:
        levels = EffortLevels(calls, what_if.effort)
        changed = list(levels.applied(changed))
        replay.notes.extend(_effort_notes(what_if.effort, levels))
        if levels.unknown and not levels.seen:
            replay.outcomes.append(Outcome(SCENARIO, as_sent.cost, as_sent.input_cost, None, is_known=False))
            return
    pairs = [(old, new) for old, new in zip(calls, changed, strict=True) if old is not new]
    base += sum(convert((new.cost or 0) - (old.cost or 0), old) for old, new in pairs)
    base_input += sum(convert(_input_cost(new) - _input_cost(old), old) for old, new in pairs)
    tokens += sum_of_tokens(context_tokens(new) - context_tokens(old) for old, new in pairs)
    outcome = Outcome(SCENARIO, base, base_input, tokens, pings)
    if what_if.drops_unused_tools or what_if.context != ContextPolicy():
        outcome = _shortened(outcome, senders_of(steps_of(changed)), what_if, convert, replay.notes)
    replay.outcomes.append(outcome)


def _shortened(
    outcome: Outcome, senders: list[Sender], what_if: WhatIf, convert: Convert, notes: list[str]
) -> Outcome:
    def policy(sender: Sender) -> ContextPolicy:
        return replace(
            what_if.context, without_tools=sender.unused_tools if what_if.drops_unused_tools else frozenset()
        )

    cases = {
        case: [one for sender in senders for one in sender.changes(policy(sender), case)] for case in CASES
    }
    savings = {case: -sum(convert(one.cost, one.call) for one in cases[case]) for case in CASES}
    usual, (saving, low, high) = cases["usual"], saving_range(savings["usual"], *savings.values())
    notes += _context_notes(senders, what_if, sum(one.edits for one in usual))
    return replace(
        outcome,
        cost=outcome.cost - saving,
        input_cost=outcome.input_cost + sum(convert(one.input_cost, one.call) for one in usual),
        tokens=(outcome.tokens or NO_TOKENS) + sum_of_tokens(one.tokens for one in usual),
        cost_range=(outcome.cost - high, outcome.cost - low),
    )


def _input_cost(call: Call) -> Money:
    return call.rates.input_cost(context_tokens(call)) if call.rates else 0


def _effort_notes(effort: str, levels: EffortLevels) -> Iterator[str]:
    if levels.seen:
        yield f"Reasoning at {effort} effort is the mean of your {levels.seen:,} calls at that level."
    if models := ", ".join(sorted(levels.unknown)):
        yield f"Reasoning at {effort} effort is unknown for {models}: no call shows it."


def _context_notes(senders: list[Sender], what_if: WhatIf, edits: int) -> list[str]:
    policy, notes = what_if.context, []
    if policy != ContextPolicy():
        notes.append(
            f"The scenario shortens a context {edits:,} time{'' if edits == 1 else 's'}. "
            "cachebill cannot measure what that does to the answers."
        )
    for sender in senders if edits and (policy.compact_at or policy.restart_at) else ():
        if any(one.largest > policy.lowest_limit for one in sender.conversations):
            seen, usual = sender.compactions.seen, sender.compactions.usual
            notes.append(
                f"For {sender.client or sender.app or 'your application'}, a compaction makes a summary of "
                f"{usual.summary:,} tokens, keeps {usual.kept:,} beyond the opening "
                f"and regrows up to {usual.regrowth:,}: "
                + (f"the mean of your own {seen:,}." if seen else "defaults, as the log has none of its own.")
            )
    if what_if.drops_unused_tools:
        names = sorted(set().union(*[sender.unused_tools for sender in senders]))
        notes.append(
            f"Left out: {', '.join(names)}."
            if names
            else "The log shows no tool that is defined and never called."
        )
    return notes
