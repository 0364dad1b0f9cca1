"""A finding for the terminal: where, the change itself, the loss, the fix and what it saves."""

import click

from cachebill.core.miss import Excerpt, Finding
from cachebill.core.money import Money
from cachebill.views import figures
from cachebill.views.terminal import bold, paragraph, screen_width
from cachebill.views.text import printable

_INDENT = "   "
_NAMED_SITES = 3


def finding_lines(finding: Finding, number: int, currency: str = "USD", with_fix: bool = True) -> list[str]:
    after = f" ({finding.trigger.replace('_', ' ')})" if finding.trigger else ""
    lost = loss(finding.lost, currency)
    title = bold(
        printable(f"{number}. {finding.cause}{after}{place(finding.at, finding.offset, finding.value_kind)}")
    )
    return [
        f"{title}: {figures.plural(finding.calls, 'call')}, {lost}{_saving(finding, currency)}",
        *(paragraph(site_list(finding.call_sites), _INDENT, "from    ") if finding.call_sites else ()),
        *(paragraph(tag_list(finding.tags), _INDENT, "tags    ") if finding.tags else ()),
        *(_change(finding.excerpt) if finding.excerpt else paragraph(finding.detail, _INDENT)),
        *(paragraph(finding.fix, _INDENT, "fix     ") if with_fix else ()),
    ]


def tag_list(tags: dict[str, str]) -> str:
    return printable(", ".join(f"{name}={value}" for name, value in tags.items()))


def site_list(sites: list[str]) -> str:
    others = f" and {len(sites) - _NAMED_SITES:,} more" if len(sites) > _NAMED_SITES else ""
    return printable(", ".join(sites[:_NAMED_SITES]) + others)


def loss(lost: Money | None, currency: str) -> str:
    return "loss unknown" if lost is None else f"lost {figures.money(lost, currency)}"


def place(at: str | None, offset: int | None, value_kind: str) -> str:
    parts = (
        f" ({value_kind})" if value_kind else "",
        f" at {at}" if at else "",
        "" if offset is None else f", byte {offset:,}",
    )
    return "".join(parts)


def _saving(finding: Finding, currency: str) -> str:
    if finding.saving is None:
        return ""
    if finding.saving <= 0:
        return ", the fix would not pay"
    return ", " + click.style(f"fix saves {figures.money(finding.saving, currency)}", fg="green")


def _change(excerpt: Excerpt) -> list[str]:
    """The brackets keep the difference visible where there is no colour."""
    quarter = (screen_width() - 16) // 4
    lead, trail = printable(excerpt.lead), _cut(printable(excerpt.trail), quarter)
    lead = lead if len(lead) <= quarter else f"…{lead[-quarter:]}"

    def line(label: str, text: str, colour: str) -> str:
        difference = click.style(f"«{_cut(printable(text), 2 * quarter)}»", fg=colour, bold=True)
        return f"{_INDENT}{label:8}{lead}{difference}{trail}"

    return [line("before", excerpt.before, "red"), line("after", excerpt.after, "green")]


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"
