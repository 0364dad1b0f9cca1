"""The steps that every call goes through, wherever it comes from and wherever it is kept."""

from collections.abc import Iterable, Sequence

from cachebill.billing.price import price
from cachebill.cache.diagnose.diagnoser import Diagnoser, Revision, diagnose
from cachebill.cache.diagnose.loss import at_own_rates
from cachebill.core.call import Call


def ingest(calls: Sequence[Call]) -> None:
    """Price and diagnose distinct calls in time order, without any stored history."""
    price_all(calls)
    apply(diagnose(calls))


def price_all(calls: Iterable[Call]) -> None:
    for call in calls:
        price(call)
        if call.diagnosis:  # from an export, or from a stored copy of the call
            call.diagnosis = at_own_rates(call)


def ingest_live(call: Call, diagnoser: Diagnoser) -> None:
    """Give a priced call a first diagnosis, from what its own process has seen. The ledger completes it."""
    apply(diagnoser.observe(call)[:1])


def apply(revisions: Iterable[Revision]) -> None:
    for call, diagnosis, estimate in revisions:
        call.diagnosis = diagnosis
        if estimate:
            call.usage = estimate
            price(call)


def outcome(revision: Revision) -> object:
    """What a revision concludes, whatever its evidence."""
    diagnosis = revision.diagnosis
    return diagnosis and (diagnosis.expected_read, diagnosis.miss, revision.estimate)
