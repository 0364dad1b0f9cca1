"""A coding agent's settings file: the edits that make a change, and their undoing."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from cachebill.app.applied_changes import Edit
from cachebill.app.applying import json_text, toml_text
from cachebill.core.errors import InputError
from cachebill.ledger.private_files import create_private

_MARK = "\ufeff"  # of the byte order


def value_at(values: Any, key: Sequence[str]) -> Any:
    for name in key:
        values = values.get(name) if isinstance(values, dict) else None
    return values


class ConfigFile:
    """Edits stay in memory until `save`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._syntax = toml_text if path.suffix == ".toml" else json_text
        self._stored = self._read()
        self.existed = self._stored is not None
        with self._explained():
            text = (self._stored or b"").decode()
            self._mark = _MARK if text.startswith(_MARK) else ""
            self._newline = "\r\n" if 0 < text.count("\n") == text.count("\r\n") else "\n"
            text = text.removeprefix(_MARK).replace(self._newline, "\n")
            self._text = text if text.strip() else self._syntax.EMPTY or text
            if not isinstance(self.values, dict):
                raise ValueError("it does not hold an object")

    @property
    def values(self) -> Any:
        return self._syntax.parse(self._text)

    def change(self, settings: dict[str, Any], table: tuple[str, ...] = ()) -> list[Edit]:
        """Tables are merged, and lists are added to. What is set already needs no edit."""
        edits = []
        with self._explained():
            for name, value in settings.items():
                edits += self._set((*table, name), value)
        return edits

    def _set(self, key: tuple[str, ...], value: Any) -> list[Edit]:
        parent = value_at(self.values, key[:-1])
        old, is_set = parent.get(key[-1]), key[-1] in parent
        before = self._syntax.spelling(self._text, key) if is_set and not isinstance(old, dict) else None
        if not isinstance(value, dict | list):
            if isinstance(old, dict | list):
                raise ValueError(f"{'.'.join(key)} is not a single value")
            return [] if old == value else [self._make(Edit(key, value, before))]
        if old is not None and type(old) is not type(value):
            raise ValueError(f"{'.'.join(key)} is not a {'list' if isinstance(value, list) else 'table'}")
        edits = [self._make(Edit(key, type(value)(), before))] if old is None else []
        if isinstance(value, dict):
            return [
                *edits,
                *(edit for name, inner in value.items() for edit in self._set((*key, name), inner)),
            ]
        return edits + [self._make(Edit(key, one, is_entry=True)) for one in value if one not in (old or ())]

    def _make(self, edit: Edit) -> Edit:
        place = (*edit.key, len(value_at(self.values, edit.key))) if edit.is_entry else edit.key
        self._put(place, json.dumps(edit.value), edit.value)
        return edit

    def _put(self, place: Sequence[Any], spelled: str, value: Any) -> None:
        """The new text must mean the old one with this value, and nothing else."""
        parent = expected = self.values
        for name in place[:-1]:
            parent = parent[name]
        if isinstance(parent, list):
            parent.append(value)
        else:
            parent[place[-1]] = value
        self._text = self._syntax.put(self._text, place, spelled)
        if json.dumps(self.values, sort_keys=True, default=str) != json.dumps(
            expected, sort_keys=True, default=str
        ):
            raise ValueError("its layout does not allow the change")

    def undo(self, edits: list[Edit]) -> list[Edit]:
        """Return the edits that stay, because their value was changed since."""
        kept = []
        with self._explained():
            for edit in reversed(edits):
                now = value_at(self.values, edit.key)
                if edit.is_entry:
                    if isinstance(now, list) and edit.value in now:
                        self._text = self._syntax.remove(self._text, (*edit.key, now.index(edit.value)))
                elif now != edit.value:
                    kept += [] if edit.is_container or now is None else [edit]
                elif edit.before is None:
                    self._text = self._syntax.remove(self._text, edit.key)
                else:
                    self._text = self._syntax.put(self._text, edit.key, edit.before)
            self._syntax.parse(self._text)
        return kept

    def save(self, remove_if_empty: bool = False) -> None:
        if self._read() != self._stored:
            raise InputError(f"{self.path} has changed in the meantime. Run the command again")
        target = self.path.resolve()  # a link into the user's dotfiles stays a link
        if remove_if_empty and self._text == self._syntax.EMPTY:
            target.unlink(missing_ok=True)
            return
        if self.existed and not os.access(target, os.W_OK):
            raise InputError(f"{self.path} is read-only")
        content = (self._mark + self._text.replace("\n", self._newline)).encode()
        draft = target.with_name(f"{target.name}.{os.urandom(6).hex()}.part")
        try:
            create_private(draft)
            draft.write_bytes(content)
            if self.existed:
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        self._stored = content

    def _read(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError, TOMLKitError) as error:
            raise InputError(f"{self.path} cannot be edited, and was left as it is: {error}") from None
