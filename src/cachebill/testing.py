"""Check in a test that requests keep the prompt cache."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from cachebill.app.check import BARE_REQUEST, Gate, check
from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.core.prompt import PromptTree
from cachebill.views.check import check_lines
from cachebill.wire.exchange import read_call

Body = Mapping[str, Any] | bytes | str


def assert_cacheable(
    requests: Body | Iterable[Body],
    *,
    url: str = "",
    model: str | None = None,
    ignore: Sequence[str] = (),
    min_hit_rate: float | None = None,
) -> None:
    """Fail as `cachebill check` would on these request bodies, sent in this order."""
    __tracebackhide__ = True
    tree, calls = PromptTree(), []
    for number, body in enumerate([requests] if isinstance(requests, Mapping | bytes | str) else requests, 1):
        sent = body.encode() if isinstance(body, str) else body
        call = read_call(Exchange(url=url, id=f"request {number}", request=sent), tree)
        if call is None or call.prompt is None:
            raise InputError(f"request {number} is not a request body with a prompt")
        call.source = BARE_REQUEST
        calls.append(call)
    result = check(calls, Gate([ignore] if isinstance(ignore, str) else ignore, min_hit_rate, model=model))
    if not result.passed:
        raise AssertionError(
            click.unstyle("\n".join(["These requests break the prompt cache.", *check_lines(result)]))
        )
