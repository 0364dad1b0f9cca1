"""Replay recorded traffic under other cache policies, and write it as one of them would have sent it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec import json

from cachebill.app.editing.editor import steer_cache
from cachebill.app.editing.rewrite import Rewriter
from cachebill.app.editing.switches import Switches
from cachebill.billing.currency import Converter
from cachebill.billing.price import price
from cachebill.billing.totals import select
from cachebill.cache.simulate.context import ContextPolicy
from cachebill.cache.simulate.policies import POLICIES, AutopilotPolicy
from cachebill.cache.simulate.repairs import stable_tools
from cachebill.cache.simulate.replay import FLOOR, LIFETIMES, SCENARIO, Replay, compare_policies
from cachebill.cache.simulate.run import AS_SENT, Recording, Scenario, simulate
from cachebill.cache.simulate.what_if import WhatIf, add_scenario
from cachebill.catalog.clients import client_of
from cachebill.core.call import Call, Exchange
from cachebill.core.errors import InputError
from cachebill.core.identity import exchange_record, in_time_order
from cachebill.core.money import Money
from cachebill.core.prompt import PromptTree
from cachebill.core.query import Selection, Traffic
from cachebill.core.tally import rate_day
from cachebill.ingest.steps import ingest
from cachebill.sources.io.files import PathLike
from cachebill.sources.io.problems import Problems
from cachebill.sources.read import read_exchanges
from cachebill.wire.edit.caching import apply_plan
from cachebill.wire.exchange import read_call
from cachebill.wire.json.raw import open_object
from cachebill.wire.subscriptions import is_subscription


@dataclass(frozen=True)
class Changes:
    """What the row named `scenario` does differently, besides the switches."""

    context: ContextPolicy = field(default_factory=ContextPolicy)
    drops_unused_tools: bool = False
    model: str = ""
    provider: str = ""
    tier: str = ""


def replay(
    traffic: Traffic,
    selection: Selection,
    switches: Switches | None = None,
    policies: Sequence[str] = (),
    currency: str = "USD",
    changes: Changes | None = None,
    workers: int = 1,
) -> Replay:
    """Amounts are in `currency`, at each call's daily rate."""
    converter = Converter(currency)

    def convert(money: Money, call: Call) -> Money:
        return money if currency == "USD" else converter.convert(money, rate_day(call))

    calls, switches, changes = list(traffic.calls(selection)), switches or Switches(), changes or Changes()
    result = compare_policies(calls, policies, partial(scenario_for, switches, workers=workers), convert)
    if any(one.policy == "keep-warm" for one in result.outcomes) and any(map(client_of, calls)):
        result.notes.append(
            "For a coding agent, keep-warm is no advice: it is untested there, and skips subscriptions."
        )
    if changes != Changes() or switches.effort:
        target, target_of = (changes.model, changes.provider, changes.tier), None
        if any(target):
            from cachebill.app.targets import find_targets

            target_of = find_targets(calls, *target, result.notes)
        what_if = WhatIf(changes.context, changes.drops_unused_tools, target_of, switches.effort)
        add_scenario(result, calls, what_if, scenario_for(switches, SCENARIO), convert)
    return result


def scenario_for(switches: Switches, policy: str, workers: int = 1) -> Scenario:
    """The switches apply to every policy but `as-sent`."""
    if policy == "as-sent":
        return AS_SENT
    pings = policy == "keep-warm" or (switches.keep_warm and policy not in ("no-cache", FLOOR))
    return Scenario(
        repairs=(stable_tools,) if switches.stable_tools else (),
        held=tuple(
            name for name, value in (("upstream", switches.pin), ("effort", switches.effort)) if value
        ),
        lifetime=LIFETIMES.get(policy),
        policy=partial(AutopilotPolicy, workers)
        if policy == "autopilot"
        else POLICIES.get(policy, AS_SENT.policy),
        keep_warm=switches.daily_cap if pings else None,
    )


class Emission:
    """The exchanges of some logs, held so that each can be written with its new request."""

    def __init__(self, paths: Sequence[PathLike], switches: Switches, problems: Problems) -> None:
        self._switches = switches
        tree = PromptTree()
        rewriter = Rewriter(tree, switches)
        self.as_recorded: list[Call] = []
        self._rewritten: dict[str, tuple[Exchange, Call]] = {}
        for number, exchange in enumerate(read_exchanges(paths, problems)):
            place = f"exchange {exchange.id or number + 1}"
            try:
                call = read_call(exchange, tree, warn=partial(problems.add_flaw, place))
            except InputError as error:
                problems.add(place, error)
                continue
            if (
                call is None
                or (record := exchange_record(exchange, call.response_id, number)) in self._rewritten
            ):
                continue
            self._rewritten[record] = exchange, call
            with suppress(InputError):  # a misshapen request goes out as it came, as it would live
                if not is_subscription(exchange.url, exchange.request_headers):
                    self._rewritten[record] = rewriter.rewrite(exchange, call, [])
            self.as_recorded.append(call)
            price(self._rewritten[record][1])
        self.as_recorded = in_time_order(self.as_recorded)
        ingest(self.as_recorded)

    def exchanges(self, policy: str, selection: Selection, workers: int = 1) -> Iterator[Exchange]:
        """In the logs' order. Answers stay as recorded; a call that autopilot holds starts later."""
        if policy not in POLICIES:
            raise InputError(f"{policy!r} is no way of sending requests; use one of {', '.join(POLICIES)}")
        calls = select(in_time_order([call for _, call in self._rewritten.values()]), selection)
        only_pings = Switches(keep_warm=self._switches.keep_warm, daily_cap=self._switches.daily_cap)
        requests = (
            one.request
            for one in simulate(Recording(calls).requests(), scenario_for(only_pings, policy, workers))
        )
        sent = {id(request.call): (request.plan, request.time, request.rules) for request in requests}
        chosen = set(map(id, calls))
        for exchange, call in self._rewritten.values():
            if (
                id(call) in sent
                and call.prompt
                and not is_subscription(exchange.url, exchange.request_headers)
            ):
                plan, exchange.started, rules = sent[id(call)]
                body = open_object(exchange.request)
                with suppress(InputError):
                    if policy == "autopilot":
                        steer_cache(body, call.prompt, plan, rules)
                    elif plan != call.prompt.plan:
                        apply_plan(body, call.prompt, plan, rules)
                    exchange.request = json.encode(body)
            if id(call) in chosen:
                yield exchange
