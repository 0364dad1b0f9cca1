"""Whose prices and cache rules apply at an address that `cachebill run --upstream` names."""

from cachebill.catalog.hosts import maker_of
from cachebill.wire.request_metadata import read_request
from cachebill.wire.route import load_route

# By base URL. A name that the catalog lacks is "".
providers_at: dict[str, list[str]] = {}


def provider_at(url: str, body: bytes | None) -> str:
    """The longest base URL decides. Where names share it, the model's maker must be one of them."""
    if not (bases := [base for base in providers_at if url.startswith(base)]):
        return ""
    names = providers_at[max(bases, key=len)]
    if len(names) == 1:
        return names[0]
    request = read_request(body) if body else None
    maker = maker_of(load_route(url, "").model or (request.model if request else ""))
    return maker.id if maker and maker.id in names else ""
