"""Coding agents, and a wanted change as their own settings. The values are in `data/clients.toml`."""

import json
import re
from collections.abc import Iterable
from datetime import date
from functools import cache, lru_cache
from typing import Any

from msgspec import Struct, convert

from cachebill.catalog.files import nested, read_shipped
from cachebill.core.agents import AGENT
from cachebill.core.call import Call
from cachebill.core.prompt import Lifetime


class Setting(Struct, frozen=True, forbid_unknown_fields=True):
    key: str  # a dotted path
    values: dict[str, str] = {}  # the client's word for each of ours
    # A size is `tokens + offset`, kept between `least` and `most`.
    offset: int = 0
    least: int = 1
    most: int = 2**31 - 1
    tools: str = ""  # matches the tools that the list takes. Its groups give the entry, and fill in `key`
    needs_table: bool = False  # the client rejects its table if that has no other keys
    variables: tuple[str, ...] = ()  # environment variables that outrank it
    rivals: tuple[str, ...] = ()  # keys that outrank it; `*` stands for any name
    switch: str = ""  # a key that makes it void when false

    @property
    def pattern(self) -> str:
        return re.sub(r"\{\w+\}", "*", self.key)


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    """The user's own settings file, and the files that outrank it."""

    folder: str
    folder_variable: str
    file: str
    variables_key: str = ""  # the table that sets environment variables
    project_files: tuple[str, ...] = ()
    managed_files: tuple[str, ...] = ()  # with wildcards
    profile_files: str = ""  # in `folder`, with wildcards


class Client(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    source: str = ""
    version: str = ""  # that the row was tried on
    checked: date | None = None
    formats: tuple[str, ...] = ()  # of its logs
    signs: tuple[str, ...] = ()  # words near the start of its system prompt
    user_agents: tuple[str, ...] = ()  # how its User-Agent header starts
    hosts: tuple[str, ...] = ()  # that serve no other client
    commands: dict[str, str] = {}
    long_lifetime: str = ""  # how to get it, where that is no setting that `apply` can write
    config: Config | None = None
    settings: dict[str, Setting] = {}


class SettingChange(Struct, frozen=True):
    settings: dict[str, Any]  # nested, as in the client's file. Lists add to those that are there
    sentence: str
    tokens: int = 0  # the threshold that the setting really gives, where it is one


@cache
def load_clients() -> dict[str, Client]:
    return convert(read_shipped("clients.toml"), dict[str, Client])


def client_named(client: str) -> Client:
    return load_clients().get(client) or Client(client)


def client_of(call: Call) -> str:
    """The coding agent that made the call, or "" for an application."""
    if call.prompt and call.prompt.agent:
        return call.prompt.agent
    if (tagged := call.tags.get(AGENT, "")) in load_clients():
        return tagged
    # Only the logs of coding agents have threads.
    return _client_at(call.source, call.provider) or (call.source if call.thread else "")


@cache
def _client_at(source: str, host: str) -> str:
    clients = load_clients().items()
    by_format = (client for client, row in clients if source in row.formats)
    return next(by_format, "") or next((client for client, row in clients if host in row.hosts), "")


@lru_cache(maxsize=256)
def client_sending(user_agent: str) -> str:
    return next((name for name, row in load_clients().items() if user_agent.startswith(row.user_agents)), "")


def client_in(instructions: bytes) -> str:
    opening = instructions[:200]
    return next((client for words, client in _signs() if words in opening), "")


@cache
def _signs() -> list[tuple[bytes, str]]:
    return [(words.encode(), client) for client, row in load_clients().items() for words in row.signs]


def compact_at(client: str, tokens: int) -> SettingChange | None:
    """Like the functions below, this returns None where the client has no such setting."""
    if (row := client_named(client).settings.get("compact")) is None:
        return None
    value = min(max(tokens + row.offset, row.least), row.most)
    given = value - row.offset
    return _change(
        client, {row.key: value}, f"so that it compacts at about {given:,} tokens of context", given
    )


def cache_lifetime(
    client: str, lifetime: Lifetime, main: bool = True, subagents: bool = False
) -> SettingChange | None:
    names = (name for name, wanted in (("lifetime", main), ("subagent_lifetime", subagents)) if wanted)
    rows = filter(None, map(client_named(client).settings.get, names))
    return _change(client, {row.key: row.values[lifetime] for row in rows})


def defer_tools(client: str) -> SettingChange | None:
    row = client_named(client).settings.get("defer_tools")
    return _change(
        client, {row.key: row.values["on"]} if row else {}, "so that MCP tools load only when needed"
    )


def droppable_tools(client: str, names: Iterable[str]) -> list[str]:
    """Those of the tools that the client can be told to leave out."""
    row = client_named(client).settings.get("drop_tools")
    return sorted({name for name in names if row and re.fullmatch(row.tools, name)})


def drop_tools(client: str, names: Iterable[str]) -> SettingChange | None:
    """It covers only `droppable_tools`."""
    row = client_named(client).settings.get("drop_tools")
    lists: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        if row and (found := re.fullmatch(row.tools, name)):
            lists.setdefault(row.key.format_map(found.groupdict()), []).append(found["tool"])
    return _change(client, lists, "so that these tools are not sent")


def _change(client: str, values: dict[str, Any], effect: str = "", tokens: int = 0) -> SettingChange | None:
    row = client_named(client)
    if not values or row.config is None:
        return None
    settings = nested(values)
    form = '"{}": {}' if row.config.file.endswith(".json") else "{} = {}"
    shown = " and ".join(_spelled(form, key, value) for key, value in values.items())
    sentence = f"Set {shown} in {row.name}'s {row.config.file}" + (f", {effect}." if effect else ".")
    return SettingChange(settings, sentence, tokens)


def _spelled(form: str, key: str, value: object) -> str:
    table, _, name = key.rpartition(".")
    return form.format(name, json.dumps(value)) + (f" under {table}" if table else "")
