"""What changed between two sets of calls, split into volume, price and efficiency."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from math import sqrt
from statistics import NormalDist

from msgspec import Struct

from cachebill.billing.price import load_tariff
from cachebill.cache.model.request import context_tokens
from cachebill.catalog.names import model_key
from cachebill.catalog.tokenizers import token_ratio
from cachebill.core.call import Call
from cachebill.core.money import Money
from cachebill.core.usage import Rates, Tokens

FEWEST_CONVERSATIONS = 5  # on each side, for an interval
_CONFIDENCE = 0.95
_DAY = 86_400
_Terms = tuple[str, str, str, str, str]  # host, model, tier, region and upstream


class Sample(Struct, gc=False):
    """A priced call. Those of one conversation are alike, so conversations are the units of the interval."""

    conversation: Hashable
    terms: _Terms
    time: float | None
    cost: Money
    tokens: Tokens
    prompt: int
    rates: Rates | None
    is_work: bool = True  # a summary call or a ping is a cost of the other calls, and no volume

    @property
    def model(self) -> str:
        return self.terms[1]


def sample_of(call: Call, conversation: Hashable) -> Sample:
    usage = call.usage
    terms = (
        call.provider,
        call.model,
        usage.tier if usage else "",
        usage.region if usage else "",
        call.upstream,
    )
    time = call.started or call.committed
    return Sample(
        conversation, terms, time, call.cost or 0, call.tokens, context_tokens(call).prompt, call.rates
    )


class Effects(Struct):
    """They add up to the cost after less the cost before."""

    volume: Money  # more or fewer calls to each model, at what such a call cost before
    price: Money  # other rates, hosts, tiers and new models, for the same tokens
    efficiency: Money  # what is left: the size of calls, and how much of them was cached
    margin: Money | None  # of `efficiency`; None with too few conversations


def effects(before: Sequence[Sample], after: Sequence[Sample]) -> Effects:
    """Neither side is empty."""
    old = _OldPrices(before)
    strata: dict[_Terms, list[Sample]] = defaultdict(list)
    for one in before:
        strata[one.terms].append(one)
    counts = {terms: sum(one.is_work for one in own) or 1 for terms, own in strata.items()}
    means = {terms: sum(one.cost for one in own) // counts[terms] for terms, own in strata.items()}
    peers = [old.terms_for(one.terms) for one in after]
    repriced = [old.cost(one, terms) for one, terms in zip(after, peers, strict=True)]
    usual = [means[terms] * one.is_work for one, terms in zip(after, peers, strict=True)]
    expected = sum(usual)
    result = Effects(
        expected - sum(one.cost for one in before),
        sum(one.cost for one in after) - sum(repriced),
        sum(repriced) - expected,
        None,
    )
    gaps = [cost - mean for cost, mean in zip(repriced, usual, strict=True)]
    uses, mean_gap = Counter(peers), result.efficiency / len(after)
    errors = [
        _by_conversation(after, [gap - mean_gap for gap in gaps]),
        _by_conversation(
            before,
            [
                (one.cost - means[one.terms] * one.is_work) * uses[one.terms] / counts[one.terms]
                for one in before
            ],
        ),
    ]
    if (fewest := min(map(len, errors))) >= FEWEST_CONVERSATIONS:
        variance = sum(sum(error**2 for error in side) * len(side) / (len(side) - 1) for side in errors)
        result.margin = round(_student(fewest - 1) * sqrt(variance))
    return result


def _by_conversation(samples: Sequence[Sample], errors: list[float]) -> list[float]:
    sums: dict[Hashable, float] = defaultdict(float)
    for one, error in zip(samples, errors, strict=True):
        sums[one.conversation] += error
    return list(sums.values())


def _student(freedom: int) -> float:
    """The two-sided quantile of Student's t, by Fisher's expansion. From 4 degrees on it errs by under 2%."""
    z = NormalDist().inv_cdf((1 + _CONFIDENCE) / 2)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


class _OldPrices:
    def __init__(self, before: Sequence[Sample]) -> None:
        self._uses = Counter(one.terms for one in before)
        self._last = max((one.time for one in before if one.time), default=None)
        self._peers: dict[_Terms, _Terms] = {}

    def terms_for(self, terms: _Terms) -> _Terms:
        """The same if they were in use, else the commonest of that model, else the commonest of all."""
        if terms not in self._peers:
            key = model_key(terms[1].rpartition("/")[2])

            def likeness(other: _Terms) -> tuple[bool, bool, int]:
                return other == terms, model_key(other[1].rpartition("/")[2]) == key, self._uses[other]

            self._peers[terms] = max(self._uses, key=likeness)
        return self._peers[terms]

    def cost(self, one: Sample, terms: _Terms) -> Money:
        """On these terms, on the last day before the change, at the same hour: prices can vary by it."""
        if one.rates is None or one.time is None or self._last is None:
            return one.cost
        when = one.time - max(one.time // _DAY - self._last // _DAY, 0) * _DAY
        ratio = (token_ratio(terms[1], one.model) if terms[1] != one.model else None) or 1
        quote = load_tariff(*terms).quote(when, round(one.prompt * ratio))
        if quote is None:
            return one.cost
        return one.cost + round(quote.rates.cost(one.tokens) * ratio) - one.rates.cost(one.tokens)
