"""A conversation's context as a list of entries, whose tokens add up to the provider's count."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, count
from operator import add

from msgspec import Struct, field

from cachebill.core.call import Call
from cachebill.core.content import Item, Part
from cachebill.core.money import Money

INSTRUCTION_PARTS = (Part.INSTRUCTIONS, Part.TOOL_DEFINITION, Part.OPENING)
# A conversation starts from this guess at its tokens per byte, and soon outweighs it.
_GUESSED_TOKENS, _GUESSED_BYTES = 1200, 4000
_SAID = (Part.ASSISTANT, Part.TOOL_CALL)
_FRAMING = 50  # tokens at most around an item, such as a tool's name


class Entry(Struct, gc=False, eq=False):
    """An item in a context."""

    part: Part  # `REASONING` is thinking that is sent back
    name: str
    digest: int
    step: int  # on which it was added
    added: int  # its tokens then
    tokens: int  # 0 once it has left the context
    link: int  # the entries of one tool's call and result share it
    is_repeat: bool = False  # the context held the same content already

    # What `Charges` has charged, and how far.
    cost: Money = 0
    calls: int = 0
    surcharge: Money = 0
    rate_from: Money = 0
    call_from: int = 0


class Step(Struct, gc=False):
    """One call, and how its context differs from that of the call before."""

    call: Call
    context: "Context"  # which later steps change
    number: int  # from 1
    prompt: int
    growth: int
    new: list[Entry] = []
    resized: list[tuple[Entry, int]] = []  # with their tokens before
    removed: dict[Entry, int] | None = None  # with their tokens, where requests show what left the context
    is_compacted: bool = False  # a summary has replaced the history
    summary: int = 0  # the tokens of that summary's own text, where known
    opening: int = 0  # the tokens that a compaction leaves in place
    instructions: int = 0  # those of them that are tools and system prompt
    tools: dict[str, int] = {}  # the tokens of each definition


class Context(Struct, eq=False):
    name: str
    entries: list[Entry] = []
    number: int = field(default_factory=count().__next__)  # unlike `id()`, it is never used again
    steps: int = 0
    prompt: int = 0
    last: Call | None = None
    opening: int = 0
    instructions: int = 0
    tools: dict[str, int] = {}
    counted: int = _GUESSED_TOKENS
    measured: int = _GUESSED_BYTES
    names: dict[int, str] = {}  # of tools, by the links of their calls
    digests: Counter[int] = field(default_factory=Counter)

    @property
    def density(self) -> float:
        return self.counted / self.measured

    def begin(self, call: Call, prompt: int) -> Step:
        self.steps += 1
        return Step(call, self, self.steps, prompt, prompt - self.prompt)

    def end(self, step: Step) -> Step:
        self.prompt, self.last = step.prompt, step.call
        step.opening, step.instructions, step.tools = self.opening, self.instructions, self.tools
        return step

    def entry(self, step: Step, item: Item, tokens: int) -> Entry:
        """A new entry, which the caller puts into `entries`."""
        name = item.name
        if item.link:
            name = self.names[item.link] = name or self.names.get(item.link, "")
        entry = Entry(item.part, name, item.digest, step.number, tokens, tokens, item.link)
        if item.digest and tokens:
            entry.is_repeat = bool(self.digests.get(item.digest))
            self.digests[item.digest] += 1
        step.new.append(entry)
        return entry

    def resize(self, step: Step, entry: Entry, tokens: int) -> None:
        if tokens != entry.tokens:
            step.resized.append((entry, entry.tokens))
            if entry.digest:
                self.digests[entry.digest] += bool(tokens) - bool(entry.tokens)
            entry.tokens = tokens

    def split(self, items: Sequence[Item], tokens: int) -> list[int]:
        """Share out new tokens by size. The last call's output tells how many of them the model wrote."""
        if self.last is None or not items:  # a repeated request adds nothing
            return shares(tokens, [item.size for item in items])
        said, others = [0] * len(items), [0] * len(items)
        thinking, thinks_at = 0, None
        for at, item in enumerate(items):
            if item.part in _SAID:
                said[at] = item.size
            elif item.part is Part.REASONING:
                thinking += item.size
                thinks_at = at if thinks_at is None else thinks_at
            else:
                others[at] = item.size
        density, made, spoken, rest = self.density, self.last.tokens, sum(said), sum(others)
        expected, hidden = spoken * density, 0
        if thinks_at is not None:  # logs hide most of it
            thought = max(made.reasoning or made.output - expected, thinking * density)
            hidden = (
                max(int(min(thought, tokens - expected - rest * density)), 0) if spoken + rest else tokens
            )
        written, left = made.output - (0 if made.reasoning else hidden), tokens - hidden
        # Some logs have only a placeholder for the output.
        if spoken and rest and expected / 2 < written < min(2 * expected + _FRAMING * len(items), left):
            counts = list(map(add, shares(written, said), shares(left - written, others)))
        else:
            counts = shares(left, list(map(add, said, others)))
        counts[thinks_at or 0] += hidden
        return counts

    def learn(self, items: Sequence[Item], tokens: int) -> None:
        """Note the tokens that these items have added."""
        size = 0
        for item in items:
            if item.part is Part.REASONING:
                return
            size += item.size
        if size:
            self.counted, self.measured = self.counted + tokens, self.measured + size


def shares(whole: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers in proportion to the weights, which add up exactly."""
    if not (total := sum(weights)):
        weights, total = [1] * len(weights), len(weights)
    parts, done = [], 0
    for weight in accumulate(weights):
        end = whole * weight // total
        parts.append(end - done)
        done = end
    return parts
