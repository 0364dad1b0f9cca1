"""Find and read `cachebill.toml`. Each feature declares the type of its own section."""

from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cachebill.core.errors import SettingsError

T = TypeVar("T")

FILE_NAME = "cachebill.toml"
_MOST_DIGITS = 18
SECTIONS = (
    "alerts",
    "budgets",
    "cache_rules",
    "currency",
    "discounts",
    "efforts",
    "hosts",
    "metrics",
    "pins",
    "price_rules",
    "prices",
    "subscriptions",
    "tokenizers",
)


class Settings:
    def __init__(self, tables: dict[str, Any], path: Path | None = None, is_local: bool = False) -> None:
        self.path = path
        self.is_local = is_local  # from the working folder, so other commands of this user may lack it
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


def settings_files() -> tuple[Path, Path]:
    """The file in the working folder, and the one in the user's config folder."""
    from platformdirs import user_config_path

    return Path.cwd() / FILE_NAME, user_config_path("cachebill", appauthor=False) / FILE_NAME


@cache
def load_settings() -> Settings:
    """From the first of `settings_files` that exists."""
    local, own = settings_files()
    for path in (local, own):
        if path.is_file():
            return Settings(_read(path), path, is_local=path != own)
    return Settings({})


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"), parse_float=Decimal)
        _check_numbers(tables, "")
        return tables
    except (OSError, ValueError, ArithmeticError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from None


def _check_numbers(value: object, key: str) -> None:
    """No setting has a use for NaN, or for a number so large or small that arithmetic fails or hangs."""
    if isinstance(value, dict):
        for name, inner in value.items():
            _check_numbers(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for inner in value:
            _check_numbers(inner, key)
    elif isinstance(value, int | Decimal):
        number = Decimal(value)
        if not number.is_finite() or abs(number.adjusted()) >= _MOST_DIGITS:
            raise ValueError(f"{key} is {number:.3g}, which is absurd")
