"""What the address of an exchange says about its bill."""

import re
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct

from cachebill.catalog.hosts import UNKNOWN_HOST, Host, host_for, host_named, load_hosts, maker_of

INFERENCE = re.compile(
    r"(?:/(?:messages|completions|responses|compact|embeddings|embed|rerank|chat|ocr|interactions"
    r"|converse|converse-stream|invoke|invoke-with-response-stream|generations|edits|transcriptions|speech)"
    r"|:\w*(?:[gG]enerateContent|[eE]mbedContents?|[pP]redict)|/ai/run/.+)/?$"
)
_FREE = re.compile(
    r"count[-_]?tokens|/input_tokens|/tokenize|/moderations|/cachedContents/.|/threads/.+/(?:messages|steps)",
    re.I,
)
_MODEL = re.compile(r"/model/(.+)/(?:converse|invoke)|/models/([^/:]+):|/deployments/([^/]+)|/ai/run/(.+)")
_OPERATIONS = {
    "embeddings": re.compile(r"(?:[eE]mbed(?:dings|Contents?)?|embed[^/]*/invoke)$"),
    "generate_content": re.compile(r"(?:[gG]enerateContent|/generations|/edits|/transcriptions|/speech)$"),
    "text_completion": re.compile(r"(?<!/chat)/completions$"),
}
_MODEL_ARN = re.compile(r"^arn:.*:(?:inference-profile|foundation-model)/")


class Route(Struct, frozen=True, gc=False):
    host: Host
    inference: bool
    free: bool
    model: str
    opaque_model: str  # a name of the user's own, which says nothing of the model behind it
    region: str
    upstream: str
    batch: bool
    site: str  # the region or resource that holds the cache, whether or not it changes the price


@lru_cache(maxsize=1024)
def load_route(url: str, provider: str) -> Route:
    """`url` comes without its query, which may hold a key."""
    host = (host_named(provider) or Host(provider)) if provider else host_for(url)
    path = unquote(url)
    model = next(filter(None, found.groups())) if (found := _MODEL.search(path)) else ""
    model = _MODEL_ARN.sub("", model)
    opaque = model.startswith("arn:")
    groups = found.groupdict("") if (found := re.search(host.url_pattern, path)) else {}
    return Route(
        host,
        inference=bool(INFERENCE.search(path)),
        free=bool(_FREE.search(path)),
        model="" if opaque else model,
        opaque_model=model if opaque else "",
        region=groups.get("region") or host.region,
        upstream=groups.get("upstream", ""),
        batch="/batches" in path,
        site=groups.get("site") or groups.get("region", ""),
    )


def operation_of(url: str) -> str:
    """The kind of call, as OpenTelemetry's conventions name it."""
    path = url.partition("?")[0].rstrip("/")
    return next((name for name, pattern in _OPERATIONS.items() if pattern.search(path)), "chat")


@lru_cache(maxsize=1024)
def load_likely_host(model: str, id_prefix: str) -> Host:
    """The host of an answer that came without an address. `id_prefix` ends at the id's first dash."""
    by_id = (host for host in load_hosts().values() if id_prefix and host.id_prefix == id_prefix)
    return next(by_id, None) or maker_of(model) or Host(UNKNOWN_HOST)
