"""Change one value of a TOML text, keeping comments and layout. It mirrors `json_text`."""

import tomllib
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit

EMPTY = ""


def parse(text: str) -> Any:
    return tomllib.loads(text)


def spelling(text: str, path: Sequence[str | int]) -> str:
    return str(tomlkit.item(_at(tomlkit.parse(text), path)).as_string())


def put(text: str, path: Sequence[str | int], spelled: str) -> str:
    if text and not text.endswith("\n"):
        return put(f"{text}\n", path, spelled)[:-1]
    document, key = tomlkit.parse(text), path[-1]
    parent = _at(document, path[:-1])
    if len(path) == 1 and key not in document:
        # It must come before all tables. Only a directive for editors must come before it.
        start = text.find("\n") + 1 if text.startswith("#:") else 0
        return f"{text[:start]}{key} = {spelled}\n{text[start:]}"
    if key == len(parent):
        parent.append(tomlkit.value(spelled))
    else:
        parent[key] = tomlkit.value(spelled)
    changed, line = document.as_string(), f"{key} = {spelled}\n"
    # tomlkit may add a blank line behind a new key, which `remove` would leave there.
    return changed.replace(f"{line}\n", line, 1) if len(changed) == len(f"{text}{line}\n") else changed


def remove(text: str, path: Sequence[str | int]) -> str:
    if not text.endswith("\n"):
        return remove(f"{text}\n", path)[:-1]
    document = tomlkit.parse(text)
    del _at(document, path[:-1])[path[-1]]
    return document.as_string()


def _at(document: Any, path: Sequence[str | int]) -> Any:
    return reduce(getitem, path, document)
