"""What to copy in order to follow a recommendation or a policy."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tomlkit

from cachebill.cache.simulate.policies import RECIPES
from cachebill.cache.simulate.replay import LIFETIMES
from cachebill.catalog.clients import cache_lifetime, client_named
from cachebill.core.recommendation import Recommendation

_SWITCH = re.compile(r"\(--(stable-tools|keep-warm|optimize)\)")
_POLICY_SWITCHES = {"autopilot": "optimize", "keep-warm": "keep-warm"}
_PLACES = {
    "top-level": "the request itself",
    "system": "the last block of the system prompt",
    "both": "the last block of the system prompt and to the request itself",
}


class Snippet(NamedTuple):
    label: str  # where it goes
    text: str  # empty where the label says it all


def for_recommendation(one: Recommendation, apply_options: str) -> list[Snippet]:
    """Empty where the advice is a change to a program that only its sentence can describe."""
    if one.client and one.settings:
        command = f"cachebill apply {one.kind}{apply_options}"
        return [
            _client_setting(one.client, one.settings),
            Snippet("Or let cachebill write it, where the agent runs", command),
        ]
    if one.client:
        client = client_named(one.client)
        named = (command for command in dict.fromkeys(client.commands.values()) if command in one.change)
        return [Snippet(f"In {client.name}", command) for command in named]
    if switch := _SWITCH.search(one.change):
        return _switched_on(switch[1])
    if one.settings and "remove_tools" in one.settings:
        return [Snippet("The tools to leave out", ", ".join(one.settings["remove_tools"]))]
    return [Snippet("The setting", json.dumps(one.settings))] if one.settings else []


def for_policy(policy: str, clients: list[str]) -> Iterator[Snippet]:
    """`clients` are the coding agents that made the calls; "" stands for applications."""
    if policy in _POLICY_SWITCHES:
        yield from _switched_on(_POLICY_SWITCHES[policy])
    elif policy in RECIPES:
        marker = {"type": "ephemeral"} | ({"ttl": "1h"} if policy.endswith("-long") else {})
        place = _PLACES[policy.removesuffix("-long")]
        label = f"Remove your markers. In Anthropic's API, add this to {place}"
        yield Snippet(label, f'"cache_control": {json.dumps(marker)}')
    elif policy in LIFETIMES:
        for client in clients:
            if change := cache_lifetime(client, LIFETIMES[policy], main=True, subagents=True):
                yield _client_setting(client, change.settings)
            else:
                yield Snippet(f"Give every marker of your requests the {policy.replace('-', ' ')}.", "")
    else:
        yield Snippet("Remove the markers from your requests.", "")


def _switched_on(switch: str) -> list[Snippet]:
    return [
        Snippet("In Python", f"cachebill.wrap(client, {switch.replace('-', '_')}=True)"),
        Snippet("Or for any program", f"cachebill proxy --{switch}"),
    ]


def _client_setting(client: str, settings: dict[str, Any]) -> Snippet:
    config = client_named(client).config
    assert config  # a client without one gets no settings
    text = json.dumps(settings) if config.file.endswith(".json") else tomlkit.dumps(settings).strip()
    return Snippet(f"In {config.folder}/{config.file}", text)
