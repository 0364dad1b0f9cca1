"""A change to a coding agent's settings: before it is made, and when it is undone."""

import json
from collections.abc import Iterator

from cachebill.app.applied_changes import Applied, Edit
from cachebill.app.applying.apply import Proposal
from cachebill.catalog.clients import client_named
from cachebill.views import figures
from cachebill.views.terminal import bold, paragraph
from cachebill.views.text import printable

_INDENT = "   "


def proposal_lines(proposal: Proposal) -> list[str]:
    """Only the edited keys are shown, since other lines of the file may hold secrets."""
    one = proposal.forecast
    ends = f"{figures.amount(one.low)} to {figures.amount(one.high)}"
    risk = " It can change answers, which cachebill cannot measure." if one.changes_answers else ""
    forecast = (
        f"On your logs it saves {figures.money(one.saving)} ({ends}) of {figures.amount(proposal.bill)}."
    )
    return [
        bold(f"{one.kind} for {client_named(one.client).name}"),
        *paragraph(f"{one.change} {forecast}{risk}", _INDENT),
        _INDENT + printable(str(proposal.file.path)),
        *(2 * _INDENT + printable(line) for edit in proposal.edits for line in _difference(edit)),
        *(line for warning in proposal.warnings for line in paragraph(warning, _INDENT, "Warning: ")),
    ]


def _difference(edit: Edit) -> Iterator[str]:
    if edit.before is not None:
        yield f"- {edit.name} = {edit.before}"
    if not edit.is_container:
        yield f"+ {edit.name} {'+=' if edit.is_entry else '='} {json.dumps(edit.value)}"


def undone_lines(applied: Applied, kept: list[Edit]) -> list[str]:
    return [
        printable(f"Undid {applied.forecast.kind} in {applied.file}."),
        *(_INDENT + printable(f"{edit.name} was changed since, and stays as it is.") for edit in kept),
    ]
