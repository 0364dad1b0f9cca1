"""The changes that `apply` has made: enough to undo each, and to set its forecast against later bills."""

from pathlib import Path
from typing import Any

from msgspec import MsgspecError, Struct, json

from cachebill.catalog.clients import client_named
from cachebill.catalog.files import replace_file
from cachebill.core.errors import InputError
from cachebill.core.money import Money
from cachebill.core.recommendation import Recommendation
from cachebill.ledger.private_files import data_folder


class Edit(Struct, frozen=True, omit_defaults=True):
    """It holds nothing else of the file, where keys may be."""

    key: tuple[str, ...]
    value: Any  # an empty table or list is one that the next edits fill
    before: str | None = None  # as it was spelled; None where it was unset
    is_entry: bool = False  # the value is added to the list at `key`

    @property
    def name(self) -> str:
        return ".".join(self.key)

    @property
    def is_container(self) -> bool:
        return isinstance(self.value, dict | list)


class Applied(Struct, omit_defaults=True):
    time: float  # equal for the changes of one command
    forecast: Recommendation
    bill: Money  # the client's, of which the forecast saves a part
    file: str
    edits: list[Edit]
    made_file: bool = False

    @property
    def share(self) -> float:
        return self.forecast.saving / (self.bill or 1)

    def is_like(self, advice: Recommendation) -> bool:
        """Whether the advice is for a setting that this change has set."""
        made = self.forecast
        shares_a_key = not set(made.settings or ()).isdisjoint(advice.settings or ())
        return shares_a_key and (made.client, made.kind) == (advice.client, advice.kind)


def can_be_applied(one: Recommendation) -> bool:
    return bool(one.settings and client_named(one.client).config)


def read_history() -> list[Applied]:
    """Oldest first. A change that was undone is no longer in it."""
    try:
        return json.decode(_path().read_bytes(), type=list[Applied])
    except (FileNotFoundError, NotADirectoryError):
        return []
    except MsgspecError as error:
        raise InputError(f"{_path()} is damaged: {error}. Delete it to forget the applied changes") from None


def history_stamp() -> int:
    """It changes whenever the history does."""
    return _path().stat().st_mtime_ns if _path().is_file() else 0


def write_history(history: list[Applied]) -> None:
    data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(_path(), json.format(json.encode(history)))


def _path() -> Path:
    return data_folder() / "applied.json"
