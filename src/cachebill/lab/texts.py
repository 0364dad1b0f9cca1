"""The texts that a probe sends."""

from itertools import count
from random import Random

SHORT_TASK = "Reply with the single word OK."
# It takes some working out, so that more effort has something to buy.
PUZZLE = "How many whole numbers from 1 to 500 have digits that add up to a prime? Give only the count."

_PLACES = ("harbour", "northern", "river", "central", "mountain", "island", "eastern", "old town")
_GOODS = ("linen", "copper wire", "dried apples", "roof tiles", "lamp oil", "paper", "rope", "barley")
_FATES = ("was checked and stored", "left again the same week", "still waits for its owner", "was sold")


def filler(first_line: str, size: int) -> str:
    """`size` bytes of prose that begin with `first_line`, and are the same for the same line."""
    random = Random(first_line)
    text = f"{first_line}\n"
    numbers = count(1)
    while len(text) < size:
        text += (
            f"Entry {next(numbers)}: a load of {random.choice(_GOODS)} reached the "
            f"{random.choice(_PLACES)} office on day {random.randint(1, 365)} and {random.choice(_FATES)}. "
        )
    return text[: max(size, len(first_line))].rstrip()


# The same in every run, so that its size can be compared across models.
REFERENCE_TEXT = filler("A register of goods, for counting tokens.", 4000)
