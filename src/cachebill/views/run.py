"""What `run` says when its program has ended."""

from datetime import datetime

from cachebill.core.query import Total
from cachebill.views import figures


def summary_lines(total: Total, began: float) -> list[str]:
    if not total.calls:
        return [
            "cachebill: saw no call reach a model. One that a budget refused, or that could not connect, "
            "does not count.",
            "To be metered, Python needs cachebill in its own environment; "
            "other programs must read ANTHROPIC_BASE_URL, OPENAI_BASE_URL or GOOGLE_GEMINI_BASE_URL.",
        ]
    cost = "cost unknown" if total.known_cost is None else figures.money(total.cost)
    parts = [figures.plural(total.calls, "call"), f"about {cost}" if total.estimated_calls else cost]
    if total.unpriced_calls and total.cost:
        parts[-1] += f" without {total.unpriced_calls:,} of unknown cost"
    if total.hit_rate is not None:
        parts.append(f"hit rate {figures.percent(total.hit_rate)}")
    if total.lost:  # each process has compared only its own calls
        parts.append(f"about {figures.money(total.lost)} lost to cache misses")
    since = datetime.fromtimestamp(began).isoformat(timespec="seconds")
    return [f"cachebill: {', '.join(parts)}.", f"For findings and fixes: cachebill audit --since {since}"]
