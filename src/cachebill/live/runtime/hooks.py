"""Wrap other libraries' functions. Each Python process under `cachebill run` loads this, so keep it light."""

from __future__ import annotations

import sys
from functools import wraps
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any


def hook(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is called in place of a class's or module's function, and gets that function first."""
    function = getattr(owner, name)

    @wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return wrapper(function, *args, **kwargs)

    if (inspect := sys.modules.get("inspect")) and inspect.iscoroutinefunction(function):
        _mark_async(hooked)
    setattr(owner, name, hooked)


def _mark_async(function: Any) -> None:
    """`unittest.mock` goes by this mark to choose an `AsyncMock`."""
    if sys.version_info >= (3, 12):
        import_module("inspect").markcoroutinefunction(function)
    else:
        function._is_coroutine = import_module("asyncio.coroutines")._is_coroutine


def when_imported(name: str, action: Callable[[Any], object]) -> None:
    """Call `action` with the module: now if it is loaded, else as soon as it is."""
    if sys.modules.get(name) and name not in _actions:
        action(import_module(name))  # which waits if another thread is still loading it
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _actions.setdefault(name, []).append(action)


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()  # the modules that the other finders are being asked for

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name not in _actions or name in self._asking:
            return None
        from importlib.util import find_spec

        self._asking.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._asking.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec  # type: ignore[no-any-return]


class _Loader:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        for action in _actions.pop(module.__name__, ()):
            action(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


_actions: dict[str, list[Callable[[Any], object]]] = {}
_finder = _Finder()
