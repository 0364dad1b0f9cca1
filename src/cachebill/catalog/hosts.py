"""Who answers at an address, and how they name their upstream, model and cost."""

import re
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cachebill.catalog.files import read_shipped
from cachebill.catalog.settings import load_settings
from cachebill.core.errors import InputError, SettingsError

UNKNOWN_HOST = "unknown"


class CostField(Struct, frozen=True, forbid_unknown_fields=True):
    """Where an answer states its own cost."""

    field: str  # a dotted path
    unit: Decimal = Decimal(1)  # of `currency`
    currency: str = "USD"
    currency_header: str = ""  # a request header that asks for whole units of another currency
    rounding: Decimal = Decimal(0)  # in USD: how far the stated cost may be from the exact one


class Host(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    base_url: str = ""
    key_variable: str = ""
    dialects: tuple[str, ...] = ("chat",)  # the APIs that a probe uses; the first is the default
    chat_limit_field: str = ""  # the output limit of Chat Completions, where `max_tokens` is refused
    names: tuple[str, ...] = ()  # host names besides that of `base_url`, with wildcards
    aliases: tuple[str, ...] = ()  # what people and other tools' logs call it
    url_pattern: str = ""  # its groups `region`, `upstream` and `site` (of a cache) are read from the URL
    region: str = ""  # where the URL cannot tell, as on Azure
    id_prefix: str = ""  # identifies its answers by their id, where a log has no URL
    priced_as_requested: bool = False  # the requested name picks the region or upstream; answers drop that
    unsplit_writes: bool = False  # it bills long cache writes as such, yet reports only the sum
    router: bool = False
    upstream_header: str = ""
    model_header: str = ""
    cost: CostField | None = None
    resells: tuple[str, ...] = ()  # hosts whose list prices hold here too
    closed_models: tuple[str, ...] = ()  # its own models that cost about the same everywhere
    open_models: tuple[str, ...] = ()  # its own models that other hosts price as they like
    serves_open_models: bool = False  # it runs other makers' open models, so they may be recommended here
    source: str = ""
    checked: date | None = None
    otel_name: str = ""  # `gen_ai.provider.name` in OpenTelemetry, where it is not the id

    def __post_init__(self) -> None:
        try:
            re.compile(self.url_pattern)
        except re.error as error:
            raise ValueError(f"url_pattern: {error}") from None


@cache
def load_hosts() -> dict[str, Host]:
    """Hosts by id, the user's first. A table in `cachebill.toml` changes only the keys it names."""
    settings = load_settings()
    own = settings.section("hosts", dict[str, dict[str, Any]], {})
    shipped = read_shipped("hosts.toml")
    ids = {_folded(name): name for name in shipped}
    own = {ids.get(_folded(name), name): table for name, table in own.items()}
    hosts = {}
    for name in own | shipped:
        try:
            hosts[name] = msgspec.convert(shipped.get(name, {}) | own.get(name, {}) | {"id": name}, Host)
        except msgspec.ValidationError as error:
            raise SettingsError(f"{settings.path}: in [hosts.{name}]: {error}") from None
    for name, host in hosts.items():
        if host.resells:
            hosts[name] = replace(host, resells=tuple(ids.get(_folded(each), each) for each in host.resells))
    return hosts


@cache
def load_host_names() -> dict[str, Host]:
    hosts = load_hosts().values()
    aliases = {alias.lower(): host for host in hosts for alias in host.aliases}
    names = aliases | {host.id.lower(): host for host in hosts}
    return {_folded(name): host for name, host in names.items()} | names


def host_named(name: str) -> Host | None:
    """The host with this id, or with this name in another tool's logs, however it is spaced."""
    names = load_host_names()
    return names.get(name.lower()) or names.get(_folded(name))


def _folded(name: str) -> str:
    return re.sub(r"[\s._-]", "", name.lower())


def host_id(name: str) -> str:
    """The id of the host with this name, else the name."""
    return host.id if (host := host_named(name)) else name


def host_for(url: str) -> Host:
    """The host of a URL. One that the catalog lacks has its host name as id."""
    name, port = _address(url)
    for host in load_hosts().values():
        own = urlsplit(host.base_url).netloc
        patterns = (*host.names, own) if own else host.names
        if matches(name, patterns) or matches(f"{name}:{port}", patterns):
            return host
    return Host(name or UNKNOWN_HOST)


def maker_of(model: str) -> Host | None:
    """The vendor of a model, going by its name."""
    name = model.lower()
    return next((h for h in load_hosts().values() if matches(name, h.closed_models + h.open_models)), None)


def matches(name: str, patterns: Iterable[str]) -> bool:
    # The substring test spares start-up the compiling of a hundred patterns.
    return any(
        re.split(r"[*?[]", pattern.lstrip("*"))[0] in name and fnmatchcase(name, pattern)
        for pattern in map(str.lower, patterns)
    )


def _address(url: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        return parts.hostname or "", parts.port
    except ValueError:
        # The message leaves the URL out, as its query may hold a key.
        raise InputError("the URL has no valid host and port") from None
