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
_FIELDS = json.Decoder(dict[str, Raw])


def may_ask_a_model(url: str) -> bool:
    """A quick test of a URL or its path, which nearly all other requests fail."""
    return INFERENCE.search(_address(url)) is not None


def asks_a_model(url: str, json_body: Callable[[], bytes | None]) -> bool:
    """Whether this POST does. Unless the address proves it, the body must name a model and hold its input."""
    proof = load_address_proof(_address(url))
    return _names_model_and_input(json_body()) if proof is None else proof


@lru_cache(maxsize=1024)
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
        fields = _FIELDS.decode(body)
    except (MsgspecError, ValueError, RecursionError):
        return False
    return bytes(fields.get("model", b"")).startswith(b'"') and not _CONTENT_FIELDS.isdisjoint(fields)
