"""A planned workload's cost, for people and for programs."""

from collections.abc import Iterator

from msgspec import structs

from cachebill.app.planning.plan import ModelPlan, Option, Plan, Workload
from cachebill.core.money import Money
from cachebill.views.data import Record, money_text
from cachebill.views.figures import UNKNOWN, amount, count, percent, plural
from cachebill.views.terminal import bold, notes, paragraph, table
from cachebill.views.text import printable

_CURVE_POINTS = 10
_BAR_WIDTH = 30


def plan_record(plan: Plan) -> Record:
    """The first model's figures are repeated at the top level."""
    models = [_model_record(plan, model) for model in plan.models]
    return {**models[0], "models": models, "workload": plan.workload, "currency_notes": plan.notes}


def summary_record(plan: Plan, model: ModelPlan) -> Record:
    uncached, cached, retrieval = model.uncached.bill, model.cached.bill, model.retrieval
    even = model.cached.break_even
    return {
        "provider": model.provider,
        "model": model.model,
        "calls": plan.workload.calls,
        "uncached_usd": money_text(uncached.cost),
        "cached_usd": money_text(cached.cost),
        "saving_usd": money_text(uncached.cost - cached.cost),
        "currency": plan.currency,
        "uncached": money_text(plan.shown(uncached.cost)),
        "cached": money_text(plan.shown(cached.cost)),
        "best_lifetime": model.best.lifetime,
        "break_even_reads": even.reads if even else None,
        "break_even_hit_rate": even.hit_rate if even else None,
        "uncached_rate_limit_tokens": model.uncached.limited_tokens,
        "cached_rate_limit_tokens": model.cached.limited_tokens,
        "staggered_usd": money_text(model.staggered),
        "retrieval_usd": money_text(retrieval.cost) if retrieval else None,
        "retrieval_break_even_tokens": retrieval.break_even_tokens if retrieval else None,
        "token_ratio": None if model.token_ratio is None else round(float(model.token_ratio), 4),
        "estimated": model.estimated,
    }


def _model_record(plan: Plan, model: ModelPlan) -> Record:
    curve = zip(model.uncached.bill.per_turn, model.cached.bill.per_turn, strict=True)
    return summary_record(plan, model) | {
        "tokens": structs.asdict(model.cached.bill.tokens),
        "lifetimes": [
            {
                "lifetime": option.lifetime,
                "cost_usd": money_text(option.bill.cost),
                "rewrites": option.bill.rewrites,
                "hit_rate": option.bill.tokens.hit_rate,
                "rate_limit_tokens": option.limited_tokens,
                "break_even_reads": option.break_even.reads if option.break_even else None,
            }
            for option in model.options
        ],
        "curve": [
            {"turn": turn, "uncached_usd": money_text(uncached), "cached_usd": money_text(cached)}
            for turn, (uncached, cached) in enumerate(curve, 1)
        ],
        "notes": model.notes,
    }


def plan_lines(plan: Plan) -> Iterator[str]:
    workload, first = plan.workload, plan.models[0]
    yield bold(scope(plan))
    if len(plan.models) > 1:
        yield from ("", *_comparison(plan))
    for model in plan.models:
        yield from ("", bold(printable(model_title(model))), *_model_lines(plan, model))
    if workload.turns > 1:
        yield from ("", bold(printable(f"One call to {first.model}, by turn")), *_curve(plan, first))
    yield from ("", *notes([*assumptions(plan), *plan.notes]))


def scope(plan: Plan) -> str:
    workload = plan.workload
    span = f" in {workload.days:,} days" if workload.days > 1 else " a day" * (workload.requests > 1)
    priced = "input and output" if workload.output or workload.reasoning else "input only"
    return f"{plural(workload.calls, 'call')}{span}, {priced}"


def model_title(model: ModelPlan) -> str:
    return model.model if model.provider == "*" else f"{model.model} at {model.provider}"


def token_factor(model: ModelPlan) -> str:
    return UNKNOWN if model.token_ratio is None else f"×{float(model.token_ratio):.2f}"


def _comparison(plan: Plan) -> list[str]:
    rows = (
        [
            model_title(model),
            model.best.lifetime,
            token_factor(model),
            shown_amount(plan, model, model.uncached.bill.cost),
            shown_amount(plan, model, model.cached.bill.cost),
        ]
        for model in plan.models
    )
    header = ["model", "best cache", "tokens", f"uncached {plan.currency}", f"cached {plan.currency}"]
    return table(header, rows, labels=2)


def shown_amount(plan: Plan, model: ModelPlan, cost: Money) -> str:
    return "~" * model.estimated + amount(plan.shown(cost))


def _model_lines(plan: Plan, model: ModelPlan) -> Iterator[str]:
    def row(option: Option) -> list[str]:
        even = option.break_even
        return [
            option.lifetime,
            shown_amount(plan, model, option.bill.cost),
            percent(option.bill.tokens.hit_rate),
            UNKNOWN if option is model.uncached else count(option.bill.rewrites),
            f"{plural(even.reads, 'read')}, {even.hit_rate:.0%} hits" if even else UNKNOWN,
            count(option.limited_tokens),
        ]

    header = ["cache", plan.currency, "hit rate", "rewrites", "break-even", "rate-limited input"]
    yield from table(header, map(row, [model.uncached, *model.options]))
    for sentence in (*advice(plan, model), *(f"Note: {note}." for note in model.notes)):
        yield from paragraph(sentence)


def advice(plan: Plan, model: ModelPlan) -> Iterator[str]:
    def cost(value: Money) -> str:
        return f"{shown_amount(plan, model, value)} {plan.currency}"

    workload, uncached, best = plan.workload, model.uncached.bill.cost, model.best
    if best is model.uncached:
        yield "Caching does not pay here."
    else:
        saved = percent(1 - best.bill.cost / uncached)
        yield f"Best: {best.lifetime}, {cost(best.bill.cost)} instead of {cost(uncached)} ({saved} less)."
    if workload.requests > 1 and not workload.batch and (workload.turns > 1 or workload.pause is None):
        per_minute = best.limited_tokens // (workload.days * workload.hours * 60)
        yield f"On average, {count(per_minute)} input tokens a minute count towards rate limits."
    if model.staggered is not None and model.staggered < best.bill.cost:
        yield f"If parallel calls wait for the first one's answer to begin: {cost(model.staggered)}."
    if (retrieval := model.retrieval) and retrieval.cost is not None:
        winner = "retrieval" if retrieval.cost < best.bill.cost else "the whole corpus"
        yield f"With retrieval: {cost(retrieval.cost)}, so {winner} is cheaper."
    if retrieval and retrieval.break_even_tokens is not None:
        yield f"The whole corpus costs as much as retrieving {retrieval.break_even_tokens:,} tokens a call."


def _curve(plan: Plan, model: ModelPlan) -> Iterator[str]:
    uncached, cached = model.uncached.bill.per_turn, model.cached.bill.per_turn
    last, highest = len(cached) - 1, max(*uncached, *cached, 1)
    turns = sorted({0, 1, *(last * point // (_CURVE_POINTS - 1) for point in range(_CURVE_POINTS))})
    heading, *lines = table(
        ["turn", f"uncached {plan.currency}", f"cached {plan.currency}"],
        (
            [f"{at + 1:,}", shown_amount(plan, model, uncached[at]), shown_amount(plan, model, cached[at])]
            for at in turns
        ),
    )
    yield heading
    for at, line in zip(turns, lines, strict=True):
        filled, dotted = (-(-costs[at] * _BAR_WIDTH // highest) for costs in (cached, uncached))
        yield f"{line}  {('#' * filled).ljust(dotted, '.')}"


def assumptions(plan: Plan) -> Iterator[str]:
    workload = plan.workload
    if timing := _timing(workload):
        yield timing
    if any(model.token_ratio != 1 for model in plan.models):
        yield "Sizes are in the first model's tokens, scaled for the others as measured on one text."
    yield "Prices are today's; where they follow the clock, those of the peak."
    if workload.corpus:
        yield "Retrieval's own costs, such as embeddings and an index, are not included."
    if workload.buffer:
        yield f"Amounts include a buffer of {workload.buffer:f}%."
    if any(model.estimated for model in plan.models):
        yield "~ estimated: a rate is not listed."


def _timing(workload: Workload) -> str:
    if workload.rewrites is not None:
        return "The rewrites are taken as given, whatever the lifetime."
    if workload.requests == 1 or (workload.turns == 1 and workload.pause is not None):
        return ""
    return f"Requests are taken to arrive at random over {plural(workload.hours, 'hour')} a day."
