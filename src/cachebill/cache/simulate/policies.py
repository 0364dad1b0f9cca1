"""Ways to use a cache. Each bills the requests it is given against a cache of its own."""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from random import Random

from cachebill.cache.model.prompt_cache import PromptCache
from cachebill.cache.model.request import Request
from cachebill.cache.optimize.autopilot import Autopilot, summary_of
from cachebill.cache.optimize.holds import HOLD_SECONDS
from cachebill.cache.optimize.summary import Summary
from cachebill.catalog.cache_rules import Family
from cachebill.core.call import Call
from cachebill.core.prompt import Level, Lifetime, Marker, MarkerPlan, Prompt
from cachebill.core.usage import Tokens

_JOURNAL_SECONDS = 1  # until other workers know of an answer


class Policy:
    """As sent."""

    def __init__(self) -> None:
        self.cache = PromptCache()

    def serve(self, request: Request) -> Tokens:
        """May change the request's plan and time to what it would have sent."""
        return self.cache.serve(request)


class NoCache(Policy):
    def serve(self, request: Request) -> Tokens:
        request.replan(MarkerPlan(explicit_only=request.rules.family is Family.MESSAGE_ENDS))
        return Tokens(request.total)


class Recipe(Policy):
    """Markers in fixed places, as gateways put them."""

    def __init__(self, on_system: bool, on_last: bool, lifetime: Lifetime) -> None:
        super().__init__()
        self._on_system, self._on_last, self._lifetime = on_system, on_last, lifetime

    def serve(self, request: Request) -> Tokens:
        if is_steerable(request):
            request.replan(self._plan(request))
        return super().serve(request)

    def _plan(self, request: Request) -> MarkerPlan:
        rules = request.rules
        lifetime = self._lifetime if self._lifetime in request.lifetimes else Lifetime.SHORT
        markable = [node for node in request.path if node.block.markable]
        places = [node for node in markable if node.block.level is not Level.MESSAGES][-1:] * self._on_system
        dialect = request.call.prompt.dialect if request.call.prompt else ""
        automatic = self._on_last and (
            rules.takes_top_level_marker(dialect) or rules.family is Family.MESSAGE_ENDS
        )
        places += markable[-1:] * (self._on_last and not automatic)
        markers = tuple(Marker(depth, lifetime) for depth in sorted({node.depth for node in places}))
        explicit_only = rules.family is Family.MESSAGE_ENDS and not automatic
        return MarkerPlan(markers, lifetime if automatic else None, explicit_only)


class _Worker:
    def __init__(self) -> None:
        self.autopilot = Autopilot()
        self.being_written: dict[int, float] = {}  # when each entry becomes readable


class AutopilotPolicy(Policy):
    """Each call goes to a random one of `workers`, which hear of each other's calls through the ledger."""

    def __init__(self, workers: int = 1) -> None:
        super().__init__()
        self._workers = [_Worker() for _ in range(workers)]
        self._balancer = Random(0)
        self._journal: deque[tuple[float, Summary]] = deque()  # with the time at which each is heard

    def serve(self, request: Request) -> Tokens:
        call = request.call
        if not is_steerable(request) or not call.prompt or not (call.rates and call.rates.input):
            return super().serve(request)
        while self._journal and (request.time is None or self._journal[0][0] <= request.time):
            _, summary = self._journal.popleft()
            for worker in self._workers:
                worker.autopilot.learn(summary)
        worker = self._balancer.choice(self._workers)
        prompt = Prompt(request.path[-1], request.plan, call.prompt.dialect, request.settings)
        unanswered = Call(
            call.id, request.time, call.provider, call.model, None, account=call.account, prompt=prompt
        )
        decision = worker.autopilot.decide(unanswered, call.rates)
        request.replan(decision.plan)
        if request.time is not None:
            wait = worker.being_written.get(decision.reads or 0, -inf) - request.time
            if 0 < wait <= HOLD_SECONDS:
                request.time += wait
                request.answers_at += wait
                decision.was_held = True
            request.sees_until = request.time
            worker.being_written.update(dict.fromkeys(decision.writes, request.answers_at))
        tokens = super().serve(request)
        answer = (decision, tokens, call.rates, call.first_byte_ms)
        worker.autopilot.settle(*answer)
        if len(self._workers) > 1:
            self._journal.append((request.answers_at + _JOURNAL_SECONDS, summary_of(*answer)))
        return tokens


def is_steerable(request: Request) -> bool:
    """Whether we can place this request's markers."""
    prompt, rules = request.call.prompt, request.rules
    return bool(prompt and not prompt.held_by_server and rules.takes_markers(prompt.dialect))


def _recipes() -> dict[str, Callable[[], Policy]]:
    places = {"top-level": (False, True), "system": (True, False), "both": (True, True)}
    return {
        name + suffix: partial(Recipe, *where, lifetime)
        for name, where in places.items()
        for suffix, lifetime in (("", Lifetime.SHORT), ("-long", Lifetime.LONG))
    }


RECIPES = _recipes()
POLICIES: dict[str, Callable[[], Policy]] = {
    "as-sent": Policy,
    "no-cache": NoCache,
    **RECIPES,
    "keep-warm": Policy,
    "autopilot": AutopilotPolicy,
}
