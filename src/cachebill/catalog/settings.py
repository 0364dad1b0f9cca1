"""Find and read `cachebill.toml`. Each feature declares the type of its own section."""

from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cachebill.core.errors import SettingsError

T = TypeVar("T")

FILE_NAME = "cachebill.toml"
SECTIONS = (
    "alerts",
    "budgets",
    "cache_rules",
    "currency",
    "discounts",
    "efforts",
    "hosts",
    "pins",
    "price_rules",
    "prices",
    "tokenizers",
)


class Settings:
    def __init__(self, tables: dict[str, Any], path: Path | None = None) -> None:
        self.path = path
        self._tables = tables
        if unknown := sorted(tables.keys() - set(SECTIONS)):
            raise SettingsError(f"{path}: unknown section {unknown[0]!r}; use {', '.join(SECTIONS)}")

    def section(self, name: str, shape: type[T], default: T) -> T:
        if name not in self._tables:
            return default
        try:
            return msgspec.convert(self._tables[name], shape, strict=False)
        except msgspec.ValidationError as error:
            raise SettingsError(f"{self.path}: in [{name}]: {error}") from None


@cache
def load_settings() -> Settings:
    """The file in the working folder, else the one in the user's config folder."""
    from platformdirs import user_config_path

    for folder in (Path.cwd(), user_config_path("cachebill")):
        if (path := folder / FILE_NAME).is_file():
            return Settings(_read(path), path)
    return Settings({})


def _read(path: Path) -> dict[str, Any]:
    import tomllib
    from decimal import Decimal

    try:
        return tomllib.loads(path.read_text("utf-8-sig"), parse_float=Decimal)
    except (OSError, ValueError, ArithmeticError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from None
