"""Read the data files that ship with the catalog, and write those that it keeps."""

import os
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any

DATA = Path(__file__).with_name("data")


def read_shipped(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / name).read_text("utf-8"), parse_float=Decimal)


def replace_file(path: Path, content: bytes) -> None:
    """Write the file atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def nested(values: dict[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into tables within tables."""
    tables: dict[str, Any] = {}
    for key, value in values.items():
        *path, name = key.split(".")
        inner = tables
        for table in path:
            inner = inner.setdefault(table, {})
        inner[name] = value
    return tables
