"""Context managers that also decorate async functions and generators.

The decorator of `contextlib` leaves its block as soon as such a function is called, before its body runs.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager
from functools import partial, wraps
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any, ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Function = TypeVar("Function", bound=Callable[..., Any])


class BlockOrDecorator(AbstractContextManager[None]):
    def __init__(self, new_block: Callable[[], AbstractContextManager[None]]) -> None:
        self._new_block, self._block = new_block, new_block()

    def __enter__(self) -> None:
        self._block.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._block.__exit__(*error)

    def __call__(self, function: Function) -> Function:
        """Each call of the function gets a new block around its body."""

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._new_block():
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._new_block():
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with self._new_block():
                return (yield from function(*args, **kwargs))

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            with self._new_block():
                async with aclosing(function(*args, **kwargs)) as items:
                    async for item in items:
                        yield item

        wrapper: Callable[..., Any] = plain
        if iscoroutinefunction(function):
            wrapper = coroutine
        elif isgeneratorfunction(function):
            wrapper = generator
        elif isasyncgenfunction(function):
            wrapper = async_generator
        return cast(Function, wraps(function)(wrapper))


def block_or_decorator(steps: Callable[Arguments, Iterator[None]]) -> Callable[Arguments, BlockOrDecorator]:
    """Use it like `contextmanager`."""
    new_block = contextmanager(steps)

    @wraps(steps)
    def make(*args: Arguments.args, **kwargs: Arguments.kwargs) -> BlockOrDecorator:
        return BlockOrDecorator(partial(new_block, *args, **kwargs))

    return make
