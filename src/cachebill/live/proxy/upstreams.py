"""The only places that the proxy forwards to."""

import re
from collections.abc import Iterable
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from cachebill.catalog.hosts import host_named, load_hosts
from cachebill.core.errors import InputError

OWN_PATHS = ("metrics", "health", "healthz")
_VERSION = re.compile(r"v\d\w*")


class Upstream:
    def __init__(self, name: str, base_url: str, any_version: bool = False) -> None:
        self.base = URL(base_url)
        self._any_version = any_version
        # A redirected provider keeps its prices and cache rules; a new name is known by its URL.
        self.provider = name if host_named(name) else ""
        bypassed = proxy_bypass(self.base.host or "")
        self.outbound_proxy = None if bypassed else getproxies().get(self.base.scheme)
        self._origin = str(self.base.origin())
        self._segments = [part for part in self.base.raw_path.split("/") if part]

    def url_for(self, path: str, query: str) -> URL:
        """`path` below the base URL. Clients may repeat the base's end, such as `/v1`, or leave it out."""
        base, rest = self._segments, path.split("/")[1:]
        if self._any_version and any(map(_VERSION.fullmatch, rest[:2])):
            base = [part for part in base if not _VERSION.fullmatch(part)]
        if (
            self.provider == "anthropic"
            and rest[:1] == ["messages"]
            and not any(map(_VERSION.fullmatch, base))
        ):
            rest = ["v1", *rest]  # the Vercel AI SDK takes it for a part of the base URL
        repeated = next((n for n in range(len(base), 0, -1) if base[-n:] == rest[:n]), 0)
        query = "&".join(filter(None, (self.base.raw_query_string, query)))
        return URL(f"{self._origin}/{'/'.join(base + rest[repeated:])}{query and '?'}{query}", encoded=True)


def find_upstreams(given: Iterable[str]) -> dict[str, Upstream]:
    """The catalog's providers, plus each `NAME=URL`."""
    hosts = [host for host in load_hosts().values() if host.base_url]
    known = {host.id: Upstream(host.id, host.base_url, any_version=True) for host in hosts}
    return known | {name: Upstream(name, url) for name, url in map(_parse, given)}


def _parse(option: str) -> tuple[str, str]:
    name, _, url = (part.strip() for part in option.partition("="))
    # The value is not quoted back: a URL can hold a key.
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII) or name in OWN_PATHS:
        raise InputError(f"--upstream needs NAME=URL, with a plain name other than {', '.join(OWN_PATHS)}")
    try:
        parsed = URL(url)
    except ValueError:
        parsed = URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.user:
        raise InputError(f"--upstream {name}: give an http:// or https:// URL without a user name")
    return name, url
