"""What a provider does with one request: check it, route it, bill it and answer. No HTTP here."""

import os
from collections import Counter
from dataclasses import replace
from datetime import date
from itertools import accumulate
from math import ceil
from zlib import crc32

from msgspec import Struct, json, structs

from cachebill.billing.price import price
from cachebill.cache.model.prompt_cache import PromptCache
from cachebill.cache.model.request import BYTES_PER_TOKEN, Request, TokenEstimator
from cachebill.catalog.cache_rules import rules_for
from cachebill.catalog.efforts import SCALE
from cachebill.catalog.exchange_rates import load_exchange_rate
from cachebill.catalog.hosts import Host
from cachebill.catalog.pins import check_upstream, load_pin_rules
from cachebill.core.call import Call, Exchange
from cachebill.core.content import Part
from cachebill.core.errors import InputError
from cachebill.core.money import EXACT, Money, scale, to_usd
from cachebill.core.prompt import Block, Prompt, PromptTree
from cachebill.core.usage import Tokens, Usage
from cachebill.lab.api import Api, Reply, ResponseOptions
from cachebill.lab.efforts import budget_of
from cachebill.lab.emulator.faults import PlantedFaults
from cachebill.lab.emulator.refusals import effort_refusal, prompt_refusal
from cachebill.lab.emulator.script import Player
from cachebill.wire.answer import Body
from cachebill.wire.edit.effort_items import effort_in_force
from cachebill.wire.edit.pins import read_pin
from cachebill.wire.json.raw import put
from cachebill.wire.prompts import split_prompt
from cachebill.wire.route import load_route

ANSWER = "This is an emulated answer."
_THOUGHTS = "This is emulated reasoning."
_REASONING_TOKENS: dict[str, int] = dict(zip(SCALE, (0, 16, 48, 128, 320, 640, 1280), strict=True))
_FRAMING_TOKENS = 3  # what follows the last block, and so is never cached
_MOST_PREFIXES = 200_000
_SWEEP_EVERY = 5000  # calls


class Served(Struct):
    body: Body
    options: ResponseOptions
    headers: dict[str, str] = {}


def _size(block: Block) -> int:
    """Unlike a client, the provider can read an encrypted summary."""
    is_summary = any(item.part is Part.SUMMARY for item in block.items)
    return len(block.text) if is_summary and block.text else block.size


class Provider:
    def __init__(self, faults: PlantedFaults) -> None:
        self.faults = faults
        self._tree = PromptTree()
        self._cache = PromptCache()
        self._turns: Counter[str] = Counter()  # unpinned calls by router
        self._served = 0
        self.player: Player | None = None
        self.bill: Money = 0

    def serve(self, exchange: Exchange, api: Api) -> Served:
        """Raises a `ValueError` where the API would answer 400.

        The exchange must have a provider, a start time, and the delay until its entries can be read.
        """
        route = load_route(exchange.url, exchange.provider)
        host, body = route.host, json.decode(exchange.request, type=Body)
        options = api.response_options(body, exchange.url)
        asked = route.model or body["model"]
        url = exchange.url.removesuffix("/count_tokens").removesuffix("/input_tokens")  # of the real call
        prompt, effort = self._split(structs.replace(exchange, url=url)), effort_in_force(body)
        refusal = prompt_refusal(host, asked, prompt)
        if refusal := refusal or effort_refusal(host, asked, prompt.dialect, body, effort):
            raise InputError(refusal)

        call = Call(os.urandom(12).hex(), exchange.started, host.id, self.faults.swap_model or asked, None)
        call.prompt, call.first_byte_ms = prompt, exchange.first_byte_ms
        call.account = self._tree.fingerprinter.name(exchange.account)
        if route.free:
            return Served(api.count(self._measured(call).total), ResponseOptions())
        call.upstream = self._route(host, asked, body) if host.router else ""
        request = self._measured(call)
        # A router that has a header for the true model leaves the requested one in the body.
        reply = self._reply(request, asked if host.model_header else call.model, effort, options)
        answer = api.body(reply)
        call.usage = Usage(reply.tokens)
        self._state_cost(answer, host, call)
        self.bill += call.computed or 0
        if not host.router:
            return Served(answer, options)
        if not host.upstream_header:
            answer["provider"] = call.upstream
        headers = {host.upstream_header: call.upstream, host.model_header: call.model}
        return Served(answer, options, {name: value for name, value in headers.items() if name})

    def _split(self, exchange: Exchange) -> Prompt:
        self._served += 1
        if len(self._tree) > _MOST_PREFIXES or not self._served % _SWEEP_EVERY:
            self._tree.clear()
            self._cache.sweep(exchange.started or 0)
        if (prompt := split_prompt(exchange, self._tree)) is None:
            raise InputError("the request has no prompt")
        return prompt

    def _route(self, host: Host, model: str, body: Body) -> str:
        """Use the pinned upstream, else the one that the cache key selects, else each in turn."""
        is_in_name = load_pin_rules(host.id).in_model_name
        if (pin := read_pin(body, host.id)) and (is_in_name or not self.faults.ignore_pins):
            return check_upstream(pin)
        upstreams = list(self.faults.upstreams)
        if session := body.get(rules_for(host.id, model).key_field):
            return upstreams[crc32(json.encode(session)) % len(upstreams)]
        self._turns[host.id] += 1
        return upstreams[(self._turns[host.id] - 1) % len(upstreams)]

    def _measured(self, call: Call) -> Request:
        """Each block is counted by itself, so a prefix has one size whatever follows it."""
        request = TokenEstimator().request(call)
        rules = self.faults.applied_to(request.rules)
        sizes = (ceil(_size(node.block) / BYTES_PER_TOKEN) for node in request.path)
        offsets = list(accumulate(sizes, initial=request.rules.hidden_prefix))[1:]
        # If hits need a cache key, each call without one goes to a different machine.
        is_stray = rules.needs_key and "cache_key" not in request.settings
        upstream = call.id if is_stray else call.upstream
        return replace(
            request, rules=rules, offsets=offsets, total=offsets[-1] + _FRAMING_TOKENS, upstream=upstream
        )

    def _reply(self, request: Request, model: str, effort: str, options: ResponseOptions) -> Reply:
        """Under a tight output limit, reasoning is cut before text, so that short tests get an answer."""
        limit = options.output_limit
        scripted = self.player.answer(request.path, options.compacts) if self.player and limit != 0 else None
        whole, tool_call = scripted or (ANSWER, None)
        size = len(whole) + (len(tool_call.name + tool_call.arguments) if tool_call else 0)
        is_cut = limit is not None and size > limit * BYTES_PER_TOKEN
        text = whole[: (limit or 0) * BYTES_PER_TOKEN] if is_cut else whole
        output = ceil((len(text) if is_cut else size) / BYTES_PER_TOKEN)
        reasoning = self._reasoning(effort)
        reasoning = reasoning if limit is None else min(reasoning, limit - output)
        return Reply(
            id=request.call.id,
            model=model,
            created=int(request.time or 0),
            tokens=self._cache.serve(request) + Tokens(output=output, reasoning=reasoning),
            text=text,
            thoughts=_THOUGHTS if reasoning and options.shows_thoughts else "",
            is_cut=is_cut,
            is_compaction=options.compacts,
            tool_call=None if is_cut else tool_call,
        )

    def _reasoning(self, effort: str) -> int:
        if not effort:
            return 0
        if self.faults.ignore_effort:
            return _REASONING_TOKENS["medium"]
        budget = budget_of(effort)
        return min(budget // 4, _REASONING_TOKENS["max"]) if budget else _REASONING_TOKENS[effort]

    def _state_cost(self, answer: Body, host: Host, call: Call) -> None:
        price(call)
        if not host.cost or call.computed is None:
            return
        rate = load_exchange_rate(host.cost.currency, call.time.date() if call.time else date.today())
        factor = self.faults.price_factor(call.upstream) * rate.per_usd.numerator / rate.per_usd.denominator
        units = EXACT.divide(to_usd(scale(call.computed, factor)), host.cost.unit)
        put(answer, tuple(host.cost.field.split(".")), round(units) if host.cost.unit < 1 else float(units))
