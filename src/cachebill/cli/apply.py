"""`cachebill apply`"""

import time

import click

from cachebill.app.applying.apply import Proposal, make_change, proposals, undo
from cachebill.cli import options
from cachebill.core.query import Selection
from cachebill.core.recommendation import Kind
from cachebill.views.apply import proposal_lines, undone_lines
from cachebill.views.terminal import paragraph, show
from cachebill.views.text import printable

_NOTHING = (
    "Nothing to apply: on these calls, the audit recommends no {}setting for Claude Code or Codex. "
    "`cachebill audit` also shows the advice that is no setting."
)


@click.command("apply")
@click.argument("kinds", nargs=-1, metavar="[KIND]...", type=click.Choice([kind.value for kind in Kind]))
@click.option("--yes", is_flag=True, help="Do not ask. A change that affects answers must also be named.")
@click.option("--undo", "undoes", is_flag=True, help="Take back the latest changes, or those of these kinds.")
@click.option("--from", "paths", multiple=True, metavar="PATH", help="Judge by these logs, not the ledger.")
@options.selection_options
def command(
    kinds: tuple[str, ...], yes: bool, undoes: bool, paths: tuple[str, ...], selection: Selection
) -> None:
    """Write the settings that the audit recommends into Claude Code's or Codex's own configuration.

    Each change is shown first, and all else in the file stays as it is. KIND is that of a
    recommendation: compact, lifetime, unused_tools or cache_fix. Later audits say what it really saved.

    \b
    Examples:
      cachebill apply
      cachebill apply compact --yes --since 30d
      cachebill apply --undo
    """
    if undoes:
        count = 0
        for applied, kept in undo(kinds):
            count += 1
            show(undone_lines(applied, kept))
        show([] if count else ["Nothing to undo."])
        return
    now, shown, made = time.time(), 0, 0
    for proposal in proposals(options.traffic_from(paths, with_content=True), selection, kinds):
        shown += 1
        show(proposal_lines(proposal))
        if reason := _reason_to_pass(proposal, options.for_apply(paths), is_named=bool(kinds), yes=yes):
            show([reason, ""])
        else:
            make_change(proposal, now)
            made += 1
            show(["Applied.", ""])
    if made:
        show(paragraph("Start a new session for it to take effect. `cachebill apply --undo` takes it back."))
    elif not shown:
        show(paragraph(_NOTHING.format("such " if kinds else "")))


def _reason_to_pass(proposal: Proposal, same_calls: str, is_named: bool, yes: bool) -> str:
    kind = proposal.forecast.kind
    if not proposal.edits:
        return "Nothing to change in this file."
    if yes and proposal.forecast.changes_answers and not is_named:
        command = printable(f"cachebill apply {kind} --yes{same_calls}")
        return f"Not applied, since it can change answers. To apply it: {command}"
    try:
        return "" if yes or click.confirm("Apply this change?") else "Not applied."
    except click.Abort:
        return "\nNot applied. Answer y, or use --yes."
