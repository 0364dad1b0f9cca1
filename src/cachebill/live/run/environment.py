"""The variables through which programs find the proxy of a run, and Python finds cachebill."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import getproxies

from msgspec import json

from cachebill.catalog.hosts import host_id
from cachebill.core.errors import InputError
from cachebill.ledger.open import ledger_location
from cachebill.live.proxy.upstreams import Upstream, find_upstreams
from cachebill.live.run.child import RUN_VARIABLE

_BOOT_FOLDER = Path(__file__).with_name("boot")
_TEMPLATES = (".example", ".sample", ".template")


class _Variables(NamedTuple):
    names: tuple[str, ...]  # libraries disagree on which they read, and on which comes first
    version: str = ""  # the end of the base URL, where SDKs do not add it themselves


_VARIABLES = {
    "anthropic": _Variables(("ANTHROPIC_BASE_URL",)),
    "openai": _Variables(("OPENAI_BASE_URL", "OPENAI_API_BASE"), "/v1"),
    "gemini": _Variables(("GOOGLE_GEMINI_BASE_URL",)),
    "azure": _Variables(("AZURE_OPENAI_ENDPOINT",)),
}


class Routes:
    """Where each variable leads: for Python directly, and for other programs through the proxy."""

    def __init__(self, proxy: str, given: Sequence[str]) -> None:
        self._proxy = proxy
        self.upstreams = find_upstreams(given)
        named = {option.partition("=")[0].strip() for option in given}
        self._variables: dict[str, tuple[str | None, str]] = {}
        self._providers: dict[str, list[str]] = {}
        for upstream in (self.upstreams[name] for name in named):
            self._providers.setdefault(_root(upstream) + "/", []).append(host_id(upstream.provider))
        for provider, (names, version) in _VARIABLES.items():
            usual = f"{proxy}/{provider}{version}"
            if provider in named:
                self._variables |= dict.fromkeys(names, (_root(self.upstreams[provider]) + version, usual))
            elif own := [name for name in names if os.environ.get(name)]:
                for name in own:
                    self._keep_destination(name)
            # Our value would hide one from such a file, and send the program's calls and key elsewhere.
            elif provider in self.upstreams and not any(map(_is_in_dotenv, names)):
                self._variables |= dict.fromkeys(names, (None, usual))

    def _keep_destination(self, name: str) -> None:
        with suppress(InputError):  # an address that the proxy cannot forward to stays as it is
            self.upstreams[name] = find_upstreams([f"{name}={os.environ[name]}"])[name]
            self._variables[name] = os.environ[name], f"{self._proxy}/{name}"

    def environment(self, **run: Any) -> dict[str, str]:
        """`run` holds the options for Python processes."""
        run |= {"proxy": self._proxy, "variables": self._variables, "providers": self._providers}
        own = {name: proxied for name, (_, proxied) in self._variables.items()} | {
            RUN_VARIABLE: json.encode(run).decode(),
            "CACHEBILL_PROXY_URL": self._proxy,
            "CACHEBILL_LEDGER": ledger_location(),  # a child may change its folder or its HOME
            "PYTHONPATH": _joined(os.pathsep, str(_BOOT_FOLDER), os.environ.get("PYTHONPATH")),
        }
        if "http" in getproxies() or "all" in getproxies():
            own |= dict.fromkeys(("NO_PROXY", "no_proxy"), _joined(",", getproxies().get("no"), "127.0.0.1"))
        # Behind a base URL, Claude Code would otherwise send all MCP tools in full, and so raise the bill.
        defaults = {} if os.environ.get("ANTHROPIC_BASE_URL") else {"ENABLE_TOOL_SEARCH": "true"}
        return defaults | dict(os.environ) | own


def _root(upstream: Upstream) -> str:
    return str(upstream.base.with_query(None)).rstrip("/").removesuffix("/v1")


def _is_in_dotenv(name: str) -> bool:
    setting = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?\s*(?:export\s+)?%b\s*=[ \t]*\S" % name.encode())
    for file in Path().glob(".env*"):
        with suppress(OSError):
            if file.suffix not in _TEMPLATES and file.is_file() and setting.search(file.read_bytes()):
                return True
    return False


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))
