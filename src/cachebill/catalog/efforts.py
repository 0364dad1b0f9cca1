"""Which reasoning efforts each model accepts. The values are in `data/efforts.toml`."""

from datetime import date
from functools import cache, lru_cache
from typing import Literal, get_args

from msgspec import Struct

from cachebill.catalog.rows import Origin, RuleRow, merge_rows, read_rows
from cachebill.core.errors import InputError

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
SCALE: tuple[Effort, ...] = get_args(Effort)


class EffortRules(Struct, frozen=True, forbid_unknown_fields=True):
    accepted: tuple[Effort, ...] = ()  # none: the model takes no effort, or we do not know
    refused_by_dialect: dict[str, tuple[Effort, ...]] = {}
    needs_thinking: tuple[Effort, ...] = ()  # refused where a request switches thinking off
    with_tools_by_dialect: dict[str, tuple[Effort, ...]] = {}  # all that is accepted beside function tools
    default: Effort | Literal[""] = ""
    budgets: dict[Effort, int] = {}  # thinking tokens per level, for models that take only a budget
    refuses_budget: bool = False  # a thinking budget is an error
    keeps_budget: bool = False  # it thinks only with a budget, which stays beside the level
    thinking_conflicts: bool = False  # refused with a forced tool, sampling settings or a prefilled answer
    changes_in_place: bool = False  # an item in the conversation changes it and keeps the cache
    api: Literal["anthropic", "converse", "responses", "chat", "gemini"] = "chat"  # of the host's own SDK

    def levels(self, dialect: str = "") -> list[Effort]:
        refused = self.refused_by_dialect.get(dialect, ())
        return [level for level in SCALE if level in (self.accepted or self.budgets) and level not in refused]

    def nearest(self, level: str, dialect: str = "") -> Effort | None:
        """The accepted level closest to `level`; of two, the cheaper."""
        wanted = SCALE.index(check_level(level))
        return min(self.levels(dialect), key=lambda other: abs(SCALE.index(other) - wanted), default=None)


def check_level(level: str) -> Effort:
    if level not in SCALE:
        raise InputError(f"unknown effort {level!r}; use one of {', '.join(SCALE)}")
    return level


def efforts_for(provider: str, model: str) -> EffortRules:
    return load_efforts(provider, model)[0]


def effort_origins(provider: str, model: str) -> dict[str, Origin]:
    return load_efforts(provider, model)[1]


@lru_cache(maxsize=4096)
def load_efforts(provider: str, model: str) -> tuple[EffortRules, dict[str, Origin]]:
    return merge_rows(load_effort_rows(), EffortRules, provider, model, date.today())


@cache
def load_effort_rows() -> list[RuleRow]:
    return read_rows("efforts", EffortRules)
