"""Recommendations for the terminal and for programs."""

from collections.abc import Sequence

import click
from msgspec import json

from cachebill.core.content import Part, Share
from cachebill.core.money import Money
from cachebill.core.recommendation import Recommendation
from cachebill.views import figures
from cachebill.views.data import Record, money_text
from cachebill.views.terminal import bold, dim, paragraph
from cachebill.views.text import printable

_INDENT = "   "
SAME_INPUT = "To save, with the model's input as it is"
LESS_INPUT = "To save by showing the model less"
NO_QUALITY = "These savings overlap, and cachebill cannot measure answer quality."
_PART_NAMES = {
    Part.TOOL_DEFINITION: "tool definitions",
    Part.OPENING: "opening context",
    Part.USER: "user messages",
    Part.ASSISTANT: "earlier answers and thinking",
    Part.TOOL_CALL: "arguments",
    Part.TOOL_RESULT: "results",
    Part.SUMMARY: "summaries",
    Part.UNKNOWN: "input that the log does not show",
}


def part_name(part: Part, tool: str) -> str:
    name = _PART_NAMES.get(part, part.value)
    return f"{name} of {tool or 'tools'}" if part in (Part.TOOL_CALL, Part.TOOL_RESULT) else name


def part_lines(parts: Sequence[Share], bill: Money) -> list[str]:
    large = [one for one in parts if bill and one.cost / bill >= 0.01]
    named = [f"{part_name(one.part, one.name)} {one.cost / bill:.0%}" for one in large]
    return paragraph(f"Largest parts: {', '.join(named)}. See `cachebill profile`.") if named else []


def recommendation_record(one: Recommendation, bill: Money) -> Record:
    return {
        "kind": one.kind,
        "client": one.client or None,
        "app": one.app or None,
        "change": one.change,
        "settings": one.settings,
        "saving_usd": money_text(one.saving),
        "low_usd": money_text(one.low),
        "high_usd": money_text(one.high),
        "after_fixes_usd": money_text(one.after_fixes),
        "share": one.saving / bill if bill else None,
        "changes_answers": one.changes_answers,
    }


def recommendation_lines(
    shown: Sequence[Recommendation], left_out: int, bill: Money, currency: str
) -> list[str]:
    """The kind that holds the largest saving comes first."""
    lines: list[str] = []
    for shows_less in dict.fromkeys(one.changes_answers for one in shown):
        lines.append(f"{bold(LESS_INPUT + '.')} {NO_QUALITY}" if shows_less else bold(SAME_INPUT))
        for one in (one for one in shown if one.changes_answers is shows_less):
            lines += _lines(one, bill, currency)
    return [*lines, dim(f"{left_out} more; --all shows them.")] if left_out else lines


def _lines(one: Recommendation, bill: Money, currency: str) -> list[str]:
    saving = click.style(f"saves {figures.money(one.saving, currency)}", fg="green")
    ends = f"{figures.amount(one.low)} to {figures.amount(one.high)}"
    finding = "" if one.finding is None else f" for finding {one.finding + 1}"
    title = bold(printable(one.kind + (f" in {one.app}" if one.app else finding)))
    left = "" if one.after_fixes is None else f"; {figures.amount(one.after_fixes)} after the cache fixes"
    lines = [
        f"-  {title}: {saving} ({ends}), {one.saving / bill:.0%} of the bill{left}",
        *paragraph(one.change, _INDENT),
    ]
    if one.settings and not one.client and one.finding is None and "remove_tools" not in one.settings:
        lines.append(_INDENT + printable(json.encode(one.settings).decode()))  # on one line, to be copied
    return lines
