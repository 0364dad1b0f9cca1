"""What each LLM call really cost, why the prompt cache missed, and what a fix saves."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cachebill.core.errors import CachebillError as CachebillError

# Names load on first use, so that `import cachebill` costs an application nothing.
_HOMES = {
    "CachebillError": "core.errors",
    "audit": "app.audit",
    "cost": "app.cost",
    "effort": "app.effort",
    "tags": "live.tagging",
    "warm": "live.warm",
    "wrap": "live.wrap",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'cachebill' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"cachebill.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
