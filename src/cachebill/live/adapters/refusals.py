"""Get `BudgetExceeded` through the SDKs that Stainless generates, such as Anthropic's and OpenAI's.

Most of their versions take any error of a transport for a broken connection, retry it, and raise an error of
their own. So they get a response instead, which raises when they check its status.
"""

import sys
from functools import cache
from typing import Any, NoReturn

from cachebill.core.errors import BudgetExceeded

NO_RETRY = {"x-should-retry": "false"}


def refusal_body(error: BudgetExceeded) -> dict[str, Any]:
    """Each provider's SDK finds the message in it."""
    details = {"type": "budget_exceeded", "message": str(error), "code": error.status_code}
    return {"type": "error", "error": details, "message": str(error)}


def refused_response(library: Any, request: Any, error: BudgetExceeded) -> Any:
    """`library` is httpx or httpx2."""
    if "x-stainless-lang" in request.headers:
        kind = _refusal_class(library)
    elif request.headers.get("user-agent", "").startswith("litellm/"):
        kind = library.Response  # it would turn an error into a 500, which its router retries
    else:
        raise error
    return kind(error.status_code, headers=NO_RETRY, json=refusal_body(error))


@cache
def _refusal_class(library: Any) -> type:
    def refuse(response: Any) -> NoReturn:
        kind = _with_base(getattr(sys.modules.get("anthropic"), "AnthropicError", Exception))
        raise kind(response.json()["message"])

    return type("Refusal", (library.Response,), {"raise_for_status": refuse, "is_success": property(refuse)})


@cache
def _with_base(base: type) -> type[BudgetExceeded]:
    """Anthropic's SDK checks the status where it lets only its own errors pass."""
    members = {"__module__": "cachebill", "__reduce__": lambda error: (BudgetExceeded, error.args)}
    return type("BudgetExceeded", (BudgetExceeded, base), members)
