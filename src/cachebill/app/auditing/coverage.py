"""What the audit could not diagnose, and why a hit rate is low without misses. It needs only sums."""

from collections import defaultdict
from decimal import Decimal

from msgspec import Struct

from cachebill.app.report import Breakdown
from cachebill.billing.totals import combined
from cachebill.catalog.cache_rules import Family, rules_for
from cachebill.core.cache_status import LOW_HIT_RATE, CacheStatus
from cachebill.core.money import Money, to_usd_or_none
from cachebill.core.query import Total

COVERAGE_KEYS = ("provider", "model", "cache_status")
_RECORD = "Meter the calls with cachebill.wrap or `cachebill proxy`"
# What the log lacks, and what would supply it.
_GAPS = {
    CacheStatus.NO_USAGE: (
        "the log does not count their input",
        "Log each answer's usage, or give the request bodies to `cachebill check`",
    ),
    CacheStatus.NO_REQUEST: (
        "the log has no whole requests for them",
        f"{_RECORD}, or let your tracer capture the prompts",
    ),
    CacheStatus.COUNTERS_ONLY: (
        "they read little from the cache, and token counts alone cannot tell why",
        "Send them through `cachebill proxy`, which sees the requests",
    ),
    CacheStatus.SERVER_PREFIX: (
        "the server holds the start of their prompts, so the requests do not show it",
        "Send the whole prompt in a trial run, or turn on the host's cache diagnostics",
    ),
    CacheStatus.NO_TIME: (
        "they missed and have no times, so an expiry cannot be told from another cause",
        "Log when each call started",
    ),
}
# An agent's user writes neither the requests nor the log.
_FOR_AGENTS = "Run the agent through `cachebill proxy`, which sees its requests and their answers"
_UNREAD = (CacheStatus.NEW_TEXT, CacheStatus.SHORT_PROMPT, CacheStatus.NO_OUTPUT)
# A reason for few hits is given if it covers this share of its model's unread input, and of all input.
_SHARE_OF_UNREAD, _SHARE_OF_INPUT = 0.3, 0.05
_NAMED_MODELS = 3


class Undiagnosed(Struct):
    """Calls that could not be diagnosed, for one reason."""

    reason: CacheStatus
    calls: int
    cost: Money | None
    share: float | None  # of the bill; None where their cost is unknown
    why: str
    remedy: str

    @property
    def cost_usd(self) -> Decimal | None:
        return to_usd_or_none(self.cost)

    def __str__(self) -> str:
        part = f"{self.calls:,} of the calls"
        if self.share is not None:
            part = f"{_percent(self.share)} of the bill ({part})"
        return f"Could not diagnose {part}: {self.why}. {self.remedy}."


def find_undiagnosed(breakdown: Breakdown, of_agents: list[CacheStatus]) -> list[Undiagnosed]:
    """The dearest first. `breakdown` has the `COVERAGE_KEYS`."""
    found, bill = [], breakdown.total.usd.cost
    for (status,), sums in breakdown.by("cache_status").items():
        if (reason := CacheStatus(status or "")) in _GAPS:
            cost = sums.usd.known_cost
            share = cost / bill if bill and cost is not None else None
            why, remedy = _GAPS[reason]
            remedy = _FOR_AGENTS if reason in of_agents else remedy
            found.append(Undiagnosed(reason, sums.usd.calls, cost, share, why, remedy))
    return found


def explain_low_hits(breakdown: Breakdown) -> list[str]:
    """A sentence for each reason why calls that missed nothing read so little."""
    models = {group: sums.usd for group, sums in breakdown.by("provider", "model").items()}
    reasons: dict[str, list[tuple[str, Total]]] = defaultdict(list)
    for (provider, model, status), sums in breakdown.by(*COVERAGE_KEYS).items():
        whole = models[provider, model]
        if status in _UNREAD and (whole.hit_rate or 0) < LOW_HIT_RATE:
            why = _why_unread(provider or "", model or "", status, sums.usd, whole)
            reasons[why].append((model or "an unnamed model", sums.usd))
    low = combined(total for total in models.values() if (total.hit_rate or 0) < LOW_HIT_RATE)
    all_input, sentences = breakdown.total.usd.tokens.prompt, []
    for why, cells in reasons.items():
        total, names = combined(total for _, total in cells), list(dict.fromkeys(name for name, _ in cells))
        if _unread(total) >= max(_SHARE_OF_UNREAD * _unread(low), _SHARE_OF_INPUT * all_input):
            others = " and others" if names[_NAMED_MODELS:] else ""
            sentences.append(
                f"Few hits on {total.calls:,} of the calls ({', '.join(names[:_NAMED_MODELS])}{others}), "
                f"with {_percent(total.tokens.prompt / all_input)} of the input: {why}."
            )
    return sentences


def _why_unread(provider: str, model: str, status: str | None, part: Total, whole: Total) -> str:
    """`part` is the model's calls with this status, and `whole` all its calls."""
    rules, size = rules_for(provider, model), part.tokens.prompt // part.calls
    has_cached = whole.tokens.prompt > whole.tokens.input
    if status == CacheStatus.NO_OUTPUT:
        return "they have no output, like embeddings, and no prompt cache serves such calls"
    if rules.family is Family.NONE:
        return f"{provider} has no prompt cache for them"
    if size < rules.minimum:
        return f"on average their prompts are under the minimum of {rules.minimum:,} tokens for caching"
    if not (rules.documented or has_cached):
        return f"{provider} reported no cached token, and we know of no prompt cache there"
    return "we found little in their prompts that a recent call had sent too, and new text cannot be read"


def _unread(total: Total) -> int:
    return total.tokens.prompt - total.tokens.cache_read


def _percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"
