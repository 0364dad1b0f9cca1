"""What one worker tells the others about a call: keyed fingerprints, sizes and counts, and no text."""

from msgspec import Struct

from cachebill.core.call import Call
from cachebill.core.prompt import Block, Level, MarkerPlan, Node, Prompt
from cachebill.core.usage import Rates, Tokens


class Chain(Struct, array_like=True):
    # The node's id; the block's size, level, role, kind and whether it is markable; its place.
    nodes: list[tuple[int, int, Level, str, str, bool, str, int, int]]
    plan: MarkerPlan
    dialect: str
    settings: dict[str, str]


class Summary(Struct, array_like=True):
    id: int
    started: float | None
    provider: str
    model: str
    account: str
    chain: Chain  # with the application's markers
    written: Chain | None  # where another switch has changed the prompt
    plan: MarkerPlan  # as sent
    tokens: Tokens
    rates: Rates
    first_byte_ms: float | None
    was_held: bool = False
    is_ping: bool = False

    def call(self, chain: Chain) -> Call:
        tip = None
        for depth, (id_, size, level, role, kind, markable, section, index, part) in enumerate(chain.nodes):
            block = Block(id_, size, level, role, kind, markable)
            tip = Node(id_, tip, block, section, index, part, depth, size + (tip.end if tip else 0))
        assert tip
        prompt = Prompt(tip, chain.plan, chain.dialect, chain.settings)
        call = Call("", self.started, self.provider, self.model, None, account=self.account, prompt=prompt)
        call.first_byte_ms = self.first_byte_ms
        return call


def chain_of(call: Call) -> Chain:
    prompt = call.prompt
    assert prompt
    pairs = ((node, node.block) for node in prompt.tip.path())
    nodes = [
        (n.id, b.size, b.level, b.role, b.kind, b.markable, n.section, n.index, n.part) for n, b in pairs
    ]
    return Chain(nodes, prompt.plan, prompt.dialect, prompt.settings)
