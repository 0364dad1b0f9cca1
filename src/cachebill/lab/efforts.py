"""What the catalog expects an API to do with an effort, as the emulator and the register both need it."""

from cachebill.catalog.efforts import Effort, efforts_for
from cachebill.catalog.hosts import Host


def levels_taken(host: Host, model: str, dialect: str) -> tuple[Effort, ...] | None:
    """None where the catalog does not know. Only a router turns a level into a budget."""
    rules = efforts_for(host.id, model)
    if rules.accepted or (rules.budgets and host.router):
        return tuple(rules.levels(dialect))
    return () if rules.budgets else None


def budget_of(effort: str) -> int:
    """The thinking tokens of an effort as `Call.effort` spells it; 0 for a level."""
    kind, _, tokens = effort.partition(":")
    return int(tokens) if kind == "budget" and tokens.isdecimal() else 0
