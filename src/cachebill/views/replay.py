"""Policies side by side."""

from cachebill.cache.simulate.replay import FLOOR, SCENARIO, Outcome, Replay
from cachebill.core.money import Money
from cachebill.views import figures
from cachebill.views.data import Record, money_text
from cachebill.views.terminal import notes, table


def _bill(replay: Replay, money: Money) -> Money | None:
    return None if replay.unpriced and not replay.billed else money


def _replayed(replay: Replay, money: Money) -> Money | None:
    """Unknown unless a call that could be replayed has rates, or all calls were free."""
    return money if replay.billed_input or _bill(replay, replay.billed) == 0 else None


def _amounts(replay: Replay, outcome: Outcome) -> tuple[Money | None, ...]:
    """The bill, its input and the saving."""
    if not outcome.is_known:
        return None, None, None
    if outcome.policy == SCENARIO:  # it also changes calls that show too little for a policy
        return tuple(_bill(replay, one) for one in (outcome.cost, outcome.input_cost, replay.saving(outcome)))
    return (
        _bill(replay, outcome.cost),
        _replayed(replay, outcome.input_cost),
        _replayed(replay, replay.saving(outcome)),
    )


def _saving_range(replay: Replay, outcome: Outcome) -> tuple[Money | None, ...]:
    if outcome.cost_range is None:
        return (_amounts(replay, outcome)[2],) * 2
    return tuple(_bill(replay, replay.outcomes[0].cost - cost) for cost in reversed(outcome.cost_range))


def replay_lines(replay: Replay, currency: str) -> list[str]:
    header = ("policy", f"bill {currency}", "of it input", "saves", "hit rate", "× floor")
    rows = [
        (
            outcome.policy + (f" ({figures.plural(outcome.pings, 'ping')})" if outcome.pings else ""),
            *map(figures.amount, _amounts(replay, outcome)),
            figures.percent(outcome.hit_rate),
            f"{ratio:.2f}" if (ratio := replay.times_floor(outcome)) else figures.UNKNOWN,
        )
        for outcome in replay.outcomes
    ]
    return [*table(header, rows), "", *notes(replay_notes(replay, currency))]


def replay_notes(replay: Replay, currency: str) -> list[str]:
    billed = figures.money(_bill(replay, replay.billed), currency)
    sentences = [f"As recorded, the cost of {figures.plural(replay.calls, 'call')} is {billed}."]
    if replay.with_prompts and replay.model_error is not None:
        sentences[0] += (
            f" As sent, the model's input bill differs from the recorded one by {replay.model_error:+.1%}."
        )
    if replay.with_counters:
        sentences.append(
            f"For {figures.plural(replay.with_counters, 'call')} the log has counters only, so `as-sent` "
            "is the recorded bill and no policy can move the markers."
        )
    if rest := replay.calls - replay.with_prompts - replay.with_counters:
        sentences.append(
            f"Every policy has the same cost for {figures.plural(rest, 'call')} with too little to replay."
        )
    if replay.unpriced:
        sentences.append(f"The amounts leave out {figures.plural(replay.unpriced, 'call')} without a price.")
    if any(outcome.policy == FLOOR for outcome in replay.outcomes):
        sentences.append("The floor is a lower bound for markers alone; keep-warm can go below it.")
    low, high = _saving_range(replay, replay.outcomes[-1])
    if low != high:
        sentences.append(
            f"The scenario saves between {figures.amount(low)} and {figures.money(high, currency)}."
        )
    return [*sentences, *replay.notes]


def policy_records(dollars: Replay, shown: Replay, currency: str) -> list[Record]:
    records = [_outcome_record(dollars, outcome) for outcome in dollars.outcomes]
    if currency != "USD":
        for record, one in zip(records, shown.outcomes, strict=True):
            converted = _outcome_record(shown, one)
            record.update(currency=currency, cost=converted["cost_usd"], saving=converted["saving_usd"])
    return records


def _outcome_record(replay: Replay, outcome: Outcome) -> Record:
    cost, input_cost, saving, low, high = map(
        money_text, _amounts(replay, outcome) + _saving_range(replay, outcome)
    )
    return {
        "policy": outcome.policy,
        "cost_usd": cost,
        "input_cost_usd": input_cost,
        "saving_usd": saving,
        "hit_rate": outcome.hit_rate,
        "times_floor": replay.times_floor(outcome),
        "pings": outcome.pings,
        "low_usd": low,
        "high_usd": high,
    }


def replay_record(replay: Replay) -> Record:
    return {
        "calls": replay.calls,
        "calls_with_prompts": replay.with_prompts,
        "calls_with_counters": replay.with_counters,
        "unpriced_calls": replay.unpriced,
        "billed_usd": money_text(_bill(replay, replay.billed)),
        "model_error": replay.model_error,
        "notes": replay.notes,
    }
