"""Import log files into the ledger."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cachebill.app.auditing.memo import forget_findings
from cachebill.app.traffic import read_or_explain
from cachebill.core.prompt import PromptTree
from cachebill.core.query import Selection, Total
from cachebill.ingest.repricing import PricedLedger, store_prices
from cachebill.ingest.storing import store
from cachebill.ledger.ledger import Added
from cachebill.ledger.open import open_ledger
from cachebill.ledger.spool import Spool
from cachebill.sources.io.batches import Progress
from cachebill.sources.io.files import PathLike


class Imported(NamedTuple):
    ledger: str
    read: int
    added: Added
    total: Total  # of the whole ledger, afterwards


def import_files(
    paths: Sequence[PathLike], progress: Progress | None, warn: Callable[[str], None]
) -> Imported:
    with open_ledger() as ledger:
        calls = read_or_explain(paths, PromptTree(ledger.key), progress, warn).calls
        Spool(ledger.name).drain(ledger.add)
        store_prices(ledger)
        added = store(ledger, calls)
        if added.changed:
            forget_findings()
        total = PricedLedger(ledger).totals(Selection(), ()).get((), Total())
        return Imported(ledger.name, len(calls), added, total)
