"""Turn recommendations into edits of a coding agent's own settings, make them, and undo them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cachebill.app.applied_changes import Applied, Edit, can_be_applied, read_history, write_history
from cachebill.app.applying.config_file import ConfigFile, value_at
from cachebill.app.applying.precedence import found_at, outranking, own_file
from cachebill.app.auditing.audit import make_audit
from cachebill.catalog.clients import client_named
from cachebill.catalog.files import nested
from cachebill.core.agents import AGENT
from cachebill.core.money import Money
from cachebill.core.query import Selection, Traffic
from cachebill.core.recommendation import Recommendation


@dataclass(frozen=True)
class Proposal:
    """An edit of a file, not yet saved."""

    forecast: Recommendation
    bill: Money
    file: ConfigFile
    edits: list[Edit]
    warnings: list[str]


def proposals(traffic: Traffic, selection: Selection, kinds: Collection[str]) -> Iterator[Proposal]:
    """Largest saving first. Each reads its file only when the one before has been made or passed over."""
    history = read_history()
    for one, bill in _advice(traffic, selection):
        if kinds and one.kind not in kinds:
            continue
        proposal = propose(one, bill)
        change = _in_force(one, history) if proposal.edits else None
        if change and change.time > (selection.since or 0):
            # Earlier calls would promise again what the earlier change already saves.
            later = _advice(traffic, replace(selection, since=change.time))
            yield from (propose(*pair) for pair in later if change.is_like(pair[0]))
        else:
            yield proposal


def _advice(traffic: Traffic, selection: Selection) -> list[tuple[Recommendation, Money]]:
    """Each with the bill of its client."""
    audit, bills = make_audit(traffic, selection), traffic.totals(selection, [AGENT])
    advice = filter(can_be_applied, audit.recommendations)
    return [(one, bills.get((one.client,), audit.total).cost) for one in advice]


def _in_force(advice: Recommendation, history: list[Applied]) -> Applied | None:
    """The latest change to the same settings, if the file still has it."""
    earlier = [one for one in history if one.is_like(advice)]
    return earlier[-1] if earlier and not propose(earlier[-1].forecast, 0).edits else None


def propose(forecast: Recommendation, bill: Money) -> Proposal:
    client = client_named(forecast.client)
    assert client.config
    file, edits, warnings = ConfigFile(own_file(client.config)), [], []
    for setting in client.settings.values():
        for key, value in found_at(forecast.settings, setting.pattern):
            now = value_at(file.values, key)
            if setting.needs_table and not value_at(file.values, key[:-1]):
                warnings.append(f"{'.'.join(key[:-1])} is not defined in this file, so it is left out.")
                continue
            # The user may have set a stricter limit since these calls.
            if isinstance(value, int) and isinstance(now, int) and setting.least <= now <= value:
                value = now
            edits += file.change(nested({".".join(key): value}))
            warnings += outranking(client.config, setting, value, file)
    return Proposal(forecast, bill, file, edits, list(dict.fromkeys(warnings)))


def make_change(proposal: Proposal, time: float) -> None:
    """It is recorded first, so that no change is ever made that cannot be undone."""
    history, file = read_history(), proposal.file
    applied = Applied(
        time, proposal.forecast, proposal.bill, str(file.path), proposal.edits, not file.existed
    )
    write_history([*history, applied])
    try:
        file.save()
    except Exception:
        write_history(history)
        raise


def undo(kinds: Collection[str]) -> Iterator[tuple[Applied, list[Edit]]]:
    """The changes of the latest command that made any of these kinds, each with the edits that stay."""
    history = read_history()
    named = [one for one in history if not kinds or one.forecast.kind in kinds]
    latest = {one.forecast.kind if kinds else "": one.time for one in named}
    for one in reversed(named):
        if one.time == latest[one.forecast.kind if kinds else ""]:
            file = ConfigFile(Path(one.file))
            kept = file.undo(one.edits)
            if file.existed:
                file.save(remove_if_empty=one.made_file)
            history.remove(one)
            write_history(history)
            yield one, kept
