"""Tell a request to a model from the other requests of a process, before it is sent."""

import re
from collections.abc import Callable
from functools import lru_cache

from msgspec import MsgspecError, Raw, json

from cachebill.wire.route import INFERENCE, load_route

# Other services also have paths such as `/messages` and `/invoke`, but none like these.
_UNMISTAKABLE = re.compile(
    r"/chat/completions|(?:[gG]enerateContent|[eE]mbedContents?)$|/model/.+/(?:converse|invoke)"
    r"|/publishers/.+/models/|/openai/deployments/|/v\d/audio/|/v\d/images/(?:generations|edits)|/ai/run/"
)
_CONTENT_FIELDS = frozenset(("messages", "input", "prompt", "contents", "documents", "document", "texts"))
_MOST_REMEMBERED = 1000
_confirmed: set[str] = set()


def may_ask_a_model(url: str) -> bool:
    """A quick test of a URL or its path, which nearly all other requests fail."""
    return INFERENCE.search(_address(url)) is not None


def asks_a_model(url: str, json_body: Callable[[], bytes | None]) -> bool:
    """Whether this POST does. Unless the address proves it, the body must name a model and hold its input."""
    if (url := _address(url)) in _confirmed:
        return True
    proof = load_address_proof(url)
    if not (_names_model_and_input(json_body()) if proof is None else proof):
        return False
    if len(_confirmed) < _MOST_REMEMBERED:
        _confirmed.add(url)
    return True


@lru_cache(maxsize=_MOST_REMEMBERED)
def load_address_proof(url: str) -> bool | None:
    """Whether this is the address of a model. None if only the body can tell."""
    route = load_route(url, "")
    if route.free or not route.inference:
        return False
    return True if route.host.base_url or _UNMISTAKABLE.search(url) else None


def _address(url: str) -> str:
    return url.partition("?")[0].partition("#")[0]


def _names_model_and_input(body: bytes | None) -> bool:
    if not body or b'"model"' not in body:
        return False
    try:
        fields = json.decode(body, type=dict[str, Raw])
    except (MsgspecError, ValueError, RecursionError):
        return False
    return "model" in fields and not _CONTENT_FIELDS.isdisjoint(fields)
