"""What all recommendations share: how savings are weighed, which are worth making, and their order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction

from cachebill.core.call import Call
from cachebill.core.money import USD, Money
from cachebill.core.recommendation import Recommendation

# A change is worth making from this share of the bill on, or from this amount; never for less than a cent.
_LEAST_SHARE, _ALWAYS_ENOUGH, _CENT = Fraction(1, 100), 100 * USD, USD // 100
MOST_OF_THE_SAVING = Fraction(4, 5)


@dataclass(frozen=True)
class Scale:
    bill: Money
    weight: Callable[[Call], Fraction | int] | None = None  # where only some of the calls count
    is_sample: bool = False

    @property
    def least(self) -> Money:
        return max(min(int(self.bill * _LEAST_SHARE), _ALWAYS_ENOUGH), _CENT)

    def total(self, amounts: Iterable[tuple[Call, Money]]) -> Money:
        if (weight := self.weight) is None:
            return sum([money for _, money in amounts])
        return round(sum(money * float(weight(call)) for call, money in amounts))


def ranked(found: Iterable[Recommendation], scale: Scale) -> list[Recommendation]:
    """Largest first. Where several findings name one setting, each was replayed with all of its effect."""
    kept: list[Recommendation] = []
    for one in sorted(found, key=lambda one: -one.saving):
        same = (other for other in kept if other.client == one.client)
        if one.saving >= scale.least and not (
            one.client and one.settings and any(o.settings == one.settings for o in same)
        ):
            kept.append(one)
    return kept
