"""What each LLM call really cost, why the prompt cache missed, and what a fix saves.

PYTEST_DONT_REWRITE: under `cachebill run` this is imported before pytest, which would warn of that.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cachebill import testing as testing
    from cachebill.app.auditing.audit import audit as audit
    from cachebill.app.editing.effort import effort as effort
    from cachebill.app.pricing.cost import cost as cost
    from cachebill.app.profile import profile as profile
    from cachebill.core.errors import BudgetExceeded as BudgetExceeded
    from cachebill.core.errors import CachebillError as CachebillError
    from cachebill.live.asgi import TagMiddleware as TagMiddleware
    from cachebill.live.budget import budget as budget
    from cachebill.live.runtime.process import flush as flush
    from cachebill.live.runtime.tagging import tag_request as tag_request
    from cachebill.live.runtime.tagging import tags as tags
    from cachebill.live.warm import warm as warm
    from cachebill.live.wrap import instrument as instrument
    from cachebill.live.wrap import transport as transport
    from cachebill.live.wrap import wrap as wrap

# Names load on first use, so that `import cachebill` costs an application nothing.
_HOMES = {
    "BudgetExceeded": "core.errors",
    "CachebillError": "core.errors",
    "TagMiddleware": "live.asgi",
    "audit": "app.auditing.audit",
    "budget": "live.budget",
    "cost": "app.pricing.cost",
    "effort": "app.editing.effort",
    "flush": "live.runtime.process",
    "profile": "app.profile",
    "instrument": "live.wrap",
    "tag_request": "live.runtime.tagging",
    "tags": "live.runtime.tagging",
    "transport": "live.wrap",
    "warm": "live.warm",
    "wrap": "live.wrap",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name == "testing":
        return import_module("cachebill.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'cachebill' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"cachebill.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
