"""A ledger is diagnosed under cache rules of its own. A reader with other rules gets its own diagnoses."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from copy import copy
from datetime import datetime
from itertools import islice, takewhile

from msgspec.structs import replace

from cachebill.catalog.cache_rules import own_rules, rules_for, using_rules
from cachebill.catalog.prices import catalog_version
from cachebill.catalog.settings import load_settings
from cachebill.core.call import Call
from cachebill.core.identity import in_time_order, record_key
from cachebill.core.miss import ENGINE
from cachebill.core.query import Selection, Total
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.open import is_shared
from cachebill.ledger.rollups import DAY

_NOTE, _FROM_A_FOLDER = "cache rules", "rules from a folder"
_SLOW_CALLS = 5000  # diagnosing more than this for one answer deserves a hint

Change = tuple[Call, Call]  # a stored call, and the same under the reader's rules


def stored_rules(ledger: Ledger) -> str:
    return ledger.notes(_NOTE).get("", "")


def under_stored_rules(ledger: Ledger) -> AbstractContextManager[None]:
    return using_rules(stored_rules(ledger))


def store_rules(ledger: Ledger, everywhere: bool = False) -> None:
    """Make our rules the ledger's. Unless asked to do it `everywhere`, only if all its readers have them."""
    if own_rules() == stored_rules(ledger):
        return
    is_local = load_settings().is_local
    if everywhere or not (is_local or is_shared(ledger) or ledger.notes(_FROM_A_FOLDER)):
        for calls, _ in _affected(ledger, Selection()):
            ledger.revise((new for _, new in _changes(ledger, calls)), catalog_version())
        ledger.write_notes({_NOTE: own_rules(), _FROM_A_FOLDER: "yes" if is_local else ""})


class OwnDiagnoses:
    """What our rules change in a ledger. A model's day is diagnosed again only when its totals change."""

    def __init__(self, ledger: Ledger, diagnosed: bool, warn: Callable[[str], None]) -> None:
        """Without `diagnosed`, only costs matter, and the diagnosis changes none but estimated ones."""
        self._ledger, self._diagnosed, self._warn = ledger, diagnosed, warn
        self._known: dict[Selection, tuple[Total, list[Change]]] = {}

    def changes(self, selection: Selection) -> list[Change]:
        """For the days of the selection, whatever else it asks for. The calls have no prompts."""
        if own_rules() == stored_rules(self._ledger):
            return []
        parts = {
            calls: total
            for calls, total in _affected(self._ledger, selection)
            if self._diagnosed or total.estimated_calls
        }
        due = [calls for calls, total in parts.items() if self._known.get(calls, [None])[0] != total]
        if (count := sum(parts[calls].calls for calls in due)) > _SLOW_CALLS:
            self._warn(
                f"{count:,} calls are stored with other cache rules than yours, so each command diagnoses "
                "them again. `cachebill prices store` stores yours."
            )
        for calls in due:
            pairs = _changes(self._ledger, calls)
            self._known[calls] = parts[calls], [(_bare(old), _bare(new)) for old, new in pairs]
        return [change for calls in parts for change in self._known[calls][1]]


def _bare(call: Call) -> Call:
    return replace(call, prompt=None)


def _affected(ledger: Ledger, selection: Selection) -> Iterator[tuple[Selection, Total]]:
    """Each model's whole days on which our rules for it differ from the ledger's."""
    since = selection.since and selection.since // DAY * DAY
    until = selection.until and -(-selection.until // DAY) * DAY
    theirs = stored_rules(ledger)
    for group, total in ledger.totals(Selection(since, until), ["day", "provider", "model"]).items():
        day, provider, model = (value or "" for value in group)
        start = datetime.fromisoformat(f"{day}T00:00Z").timestamp() if day else None
        with using_rules(theirs):
            rules = rules_for(provider, model, start)
        if total.tokens.prompt and rules != rules_for(provider, model, start):
            yield Selection(start, start and start + DAY, (("provider", provider), ("model", model))), total


def _changes(ledger: Ledger, selection: Selection) -> Iterator[Change]:
    """A stored diagnosis may rest on calls that are not read here. Keep it unless our rules change it."""
    from cachebill.cache.diagnose.diagnoser import diagnose
    from cachebill.ingest.history import STEP_BLOCKS, STEP_CALLS, earlier_calls, within_budget
    from cachebill.ingest.steps import apply, outcome

    stored = ledger.calls(selection)
    if selection.since is None:
        stored = takewhile(lambda call: call.started is None, stored)
    while step := within_budget(islice(stored, STEP_CALLS), STEP_BLOCKS):
        done = {id(call) for call in step if call.diagnosis and call.diagnosis.engine == ENGINE}
        by_record = {record_key(call): call for call in (*earlier_calls(ledger, step), *step)}
        calls = in_time_order(list(by_record.values()))
        with under_stored_rules(ledger):
            before = {id(revision.call): outcome(revision) for revision in diagnose(calls)}
        for revision in diagnose(calls):
            if id(old := revision.call) in done and outcome(revision) != before[id(old)]:
                apply([revision._replace(call=(new := copy(old)))])
                yield old, new
