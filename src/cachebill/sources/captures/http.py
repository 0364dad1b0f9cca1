"""Make an exchange from recorded HTTP, leaving every credential behind."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from typing import Any

from cachebill.core.call import Exchange
from cachebill.core.errors import InputError
from cachebill.sources.io.files import decompressed
from cachebill.sources.io.log import read_capped
from cachebill.wire.json.repair import as_bytes, repaired

_SECRET_HINTS = ("auth", "key", "cookie", "secret", "signature", "credential", "security", "-token")
_HARMLESS = ("-token-count", "-cache-status")


def recorded_exchange(
    url: str,
    request: Any,
    answer: Any,
    *,
    status: int = 200,
    started: float | None = None,
    request_headers: Mapping[str, Any] | None = None,
    response_headers: Mapping[str, Any] | None = None,
) -> Exchange:
    """Bodies may be parsed JSON, text, or bytes that are perhaps compressed."""
    headers = safe_headers(response_headers)
    request, answer = _body(request), _body(answer)
    is_json = _is_json(answer)
    return Exchange(
        url=without_secrets(url),
        status=status,
        started=started or http_date(headers.get("date")),
        request=repaired(request) if request and _is_json(request) else None,
        response=answer if is_json else None,
        stream=None if is_json else answer,
        request_headers=safe_headers(request_headers),
        response_headers=headers,
    )


def without_secrets(url: str) -> str:
    """Drop the query and the user information, since both can hold keys."""
    scheme, slashes, rest = url.partition("#")[0].partition("?")[0].rpartition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}{slashes}{host.rpartition('@')[2]}{slash}{path}"


def safe_headers(headers: Mapping[str, Any] | None) -> dict[str, str]:
    safe = {}
    for name, value in (headers or {}).items():
        if _is_safe(name):
            safe[name.lower()] = value if type(value) is str else _header_text(value)
    return safe


@lru_cache(maxsize=1024)
def _is_safe(name: str) -> bool:
    return not any(hint in name.lower() for hint in _SECRET_HINTS) or name.lower().endswith(_HARMLESS)


def _header_text(value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    return ",".join(part.decode(errors="replace") if isinstance(part, bytes) else str(part) for part in parts)


def _body(body: Any) -> bytes | None:
    try:
        content = as_bytes(body or b"")
        if plain := decompressed(content, BytesIO(content)):
            return read_capped(plain)
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"a body cannot be read: {error}") from None
    return content or None


def _is_json(body: bytes | None) -> bool:
    return body is not None and body.lstrip().startswith((b"{", b"["))


def http_date(text: str | None) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        return parsedate_to_datetime(text or "").timestamp()
    return None
