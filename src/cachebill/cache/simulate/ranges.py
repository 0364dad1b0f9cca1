"""How far a modelled saving may be from the real one."""

from fractions import Fraction

from cachebill.core.money import Money

# Followed and billed again by the reference cache, modelled savings stay within this error.
_MODEL_ERROR = Fraction(1, 10)


def saving_range(saving: Money, *others: Money) -> tuple[Money, Money, Money]:
    """The saving, and the ends of a range that covers the other outcomes and the model's error."""
    error = int(abs(saving) * _MODEL_ERROR)
    return saving, min(saving - error, *others, saving), max(saving + error, *others, saving)
