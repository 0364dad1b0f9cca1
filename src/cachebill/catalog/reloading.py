"""Let a process that runs for long follow changes to `cachebill.toml` and to fetched prices."""

import sys

from cachebill.catalog.fetched import fetched_file
from cachebill.catalog.settings import settings_files

_DEPENDENTS = ("cachebill.catalog.", "cachebill.billing.", "cachebill.cache.")


def catalog_files() -> list[bytes | None]:
    """The user's settings and a stamp of the fetched prices. They compare equal until one changes."""
    fetched = fetched_file()
    stamp = str(fetched.stat().st_mtime_ns).encode() if fetched.is_file() else None
    return [stamp, *(path.read_bytes() if path.is_file() else None for path in settings_files())]


def reload_catalog() -> None:
    """Clear every memo that may hold a price, a rule or a setting."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_DEPENDENTS):
            for value in list(vars(module).values()):
                if hasattr(value, "cache_clear"):
                    value.cache_clear()
