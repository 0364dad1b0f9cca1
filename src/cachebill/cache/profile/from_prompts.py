"""Follow contexts through request bodies: find each call's conversation, and measure its new blocks."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import takewhile

from msgspec import Struct

from cachebill.cache.model.request import TokenEstimator, is_plain
from cachebill.cache.profile.context import INSTRUCTION_PARTS, Context, Entry, Step, shares
from cachebill.cache.thresholds import SUMMARY_TOKENS, THROWAWAY_BLOCKS
from cachebill.core.call import Call
from cachebill.core.content import REPEAT_BYTES, Item, Part
from cachebill.core.prompt import Level, Node
from cachebill.core.usage import Tokens

_ROLES = {"assistant": Part.ASSISTANT, "system": Part.INSTRUCTIONS, "tool": Part.TOOL_RESULT}
_OPENS = (*INSTRUCTION_PARTS, Part.USER)  # the task belongs to the opening, as in an agent's log
_MOST_COUNTS = 500_000
_RECENT = 32  # conversations among which a summary's origin is sought
_SEARCHED_BLOCKS = 200
_SUMMARY_WITHIN = 8  # blocks
# A conversation is worth summarising from this size on, and a summary leaves at most this share of it.
_LONG_TOKENS, _SUMMARISED = 10_000, 0.8
_Ending = tuple[str, int, int]  # the session, a block, and the message block before it


class _Conversation(Struct, eq=False):
    context: Context
    tip: Node | None = None
    blocks: list[tuple[int, list[Entry]]] = []  # each block's digest and entries
    endings: list[_Ending] = []


class PromptFollower:
    def __init__(self) -> None:
        self._estimator = TokenEstimator()
        self._by_ending: dict[_Ending, dict[_Conversation, None]] = defaultdict(dict)
        self._by_context: dict[Context, _Conversation] = {}
        self._long: deque[_Conversation] = deque(maxlen=_RECENT)

    def follow(self, call: Call, tokens: Tokens) -> Step:
        assert call.prompt
        tip, summary = call.prompt.tip, None
        if (conversation := self._continued(call, tip)) is None:
            conversation, summary = self._summarised(call, tip, tokens.prompt)
        context = conversation.context
        self.close(context)
        step = context.begin(call, tokens.prompt)
        new = _blocks_after(conversation.tip, tip)
        if new is not None and step.growth >= 0 and is_plain(call) and (new or not step.growth):
            conversation.blocks += _measured(step, new, step.growth, None)
            context.entries += [entry for entry in step.new if entry.tokens]
            context.learn([item for node in new for item in _items(node, None)], step.growth)
        else:
            self._rebuild(conversation, step, tokens, summary)
        conversation.tip, conversation.endings = tip, list(_endings(call.session, tip))
        self._by_context[context] = conversation
        for ending in conversation.endings:
            self._by_ending[ending][conversation] = None
        if step.number > 1 and step.prompt >= _LONG_TOKENS:
            if conversation in self._long:
                self._long.remove(conversation)
            self._long.append(conversation)
        return context.end(step)

    def close(self, context: Context) -> None:
        """No later call continues it."""
        if conversation := self._by_context.pop(context, None):
            for ending in conversation.endings:
                self._by_ending[ending].pop(conversation, None)
                if not self._by_ending[ending]:
                    del self._by_ending[ending]

    def _continued(self, call: Call, tip: Node) -> _Conversation | None:
        """One whose last call ended with a block that this call has answered. Its start may have changed."""
        node: Node | None = tip
        is_answered = False
        while node and node.block.level is Level.MESSAGES and tip.depth - node.depth < _SEARCHED_BLOCKS:
            if is_answered and (found := self._by_ending.get(_ending(call.session, node))):
                return next((one for one in found if one.tip and one.tip.id == node.id), next(iter(found)))
            is_answered |= node.block.role == "assistant"
            node = node.parent
        return None

    def _summarised(self, call: Call, tip: Node, prompt: int) -> tuple[_Conversation, Node | None]:
        """A long conversation whose last answer opens this prompt, and that answer. Else a new one."""
        path = tip.path() if self._long else []
        messages = [node for node in path if node.block.level is Level.MESSAGES][:_SUMMARY_WITHIN]
        start = {node.block.digest for node in path[:_SUMMARY_WITHIN]}
        for conversation in reversed(self._long):
            context, last = conversation.context, conversation.context.last
            if not last or context not in self._by_context or last.session != call.session:
                continue
            if start.isdisjoint(digest for digest, _ in conversation.blocks[:_SUMMARY_WITHIN]):
                continue
            made, is_shorter = last.tokens.output, prompt < _SUMMARISED * context.prompt
            for node in messages:
                is_named = any(item.part is Part.SUMMARY for item in node.block.items)
                size = node.block.size * prompt / (tip.end or 1)
                is_alike = is_shorter and made >= SUMMARY_TOKENS and 0.75 < size / made < 1.33
                if (is_named or is_alike) and not context.digests.get(node.block.digest):
                    return conversation, node
        return _Conversation(Context(call.session or call.id)), None

    def _rebuild(self, conversation: _Conversation, step: Step, tokens: Tokens, summary: Node | None) -> None:
        """Blocks that the last call had too keep their size. The others share what is left of the count."""
        context, call = step.context, step.call
        assert call.prompt
        path = call.prompt.tip.path()
        before: dict[int, list[list[Entry]]] = defaultdict(list)
        for digest, entries in reversed(conversation.blocks):
            before[digest].append(entries)
        kept = [known.pop() if (known := before.get(node.block.digest)) else None for node in path]
        new = [node for node, entries in zip(path, kept, strict=True) if entries is None]
        old = [entry for entries in kept if entries for entry in entries]
        gone = [entry for lists in before.values() for entries in lists for entry in entries]
        step.removed = {entry: entry.tokens for entry in gone}
        for entry in gone:
            context.resize(step, entry, 0)
        left = step.prompt - sum(entry.tokens for entry in old)
        expected = int(sum(node.block.size for node in new) * context.density)
        hidden = 0
        if not is_plain(call):  # the provider added to the prompt, or keeps its start
            hidden = max(left - expected, 0)
        if old and (left < expected // 4 or (left > hidden and not new)):
            left = min(expected, step.prompt) + hidden
            for entry, count in zip(old, shares(step.prompt - left, [e.tokens for e in old]), strict=True):
                context.resize(step, entry, count)
        sizes = self._first_sizes(call, tokens) if len(new) == len(path) and not hidden else None
        measured = iter(_measured(step, new, left - hidden, summary, sizes))
        conversation.blocks = [
            next(measured) if entries is None else (node.block.digest, entries)
            for node, entries in zip(path, kept, strict=True)
        ]
        start = sum(node.block.level is not Level.MESSAGES for node in path)
        context.instructions = sum(
            entry.tokens for _, entries in conversation.blocks[:start] for entry in entries
        )
        if hidden:
            conversation.blocks.insert(start, (0, [context.entry(step, Item(Part.UNKNOWN, 0), hidden)]))
        context.entries = [entry for _, entries in conversation.blocks for entry in entries if entry.tokens]
        context.opening = sum(
            one.tokens for one in takewhile(lambda one: one.part in _OPENS, context.entries)
        )
        context.tools = {one.name: one.tokens for one in context.entries if one.part is Part.TOOL_DEFINITION}
        step.summary = sum(entry.tokens for entry in step.new if entry.part is Part.SUMMARY)
        step.is_compacted = bool(step.summary) and step.growth < 0

    def _first_sizes(self, call: Call, tokens: Tokens) -> list[int]:
        """By size, between the counts that the cache has revealed."""
        if len(self._estimator) > _MOST_COUNTS:
            self._estimator = TokenEstimator()
        self._estimator.learn(self._estimator.request(call), tokens)
        offsets = self._estimator.request(call).offsets
        return [max(end - start, 0) for start, end in zip([0, *offsets], offsets, strict=False)]


def _blocks_after(before: Node | None, tip: Node) -> list[Node] | None:
    """None unless the prompt extends the one before."""
    if before is None or before.depth > tip.depth:
        return None
    nodes, node = [], tip
    while node.depth > before.depth and node.parent:
        nodes.append(node)
        node = node.parent
    return nodes[::-1] if node.id == before.id else None


def _ending(session: str, node: Node) -> _Ending:
    before = node.parent.block if node.parent else None
    return session, node.block.digest, before.digest if before and before.level is Level.MESSAGES else 0


def _endings(session: str, tip: Node) -> Iterator[_Ending]:
    """The last blocks, since the very last may be sent only once.

    Tool results may have been cleared by the next call, so the tool call before them counts too.
    """
    node: Node | None = tip
    while node and tip.depth - node.depth < _SEARCHED_BLOCKS and node.block.level is Level.MESSAGES:
        if node.block.role == "assistant" and node is not tip:
            if any(item.link for item in node.block.items):
                yield _ending(session, node)
            return
        if tip.depth - node.depth <= THROWAWAY_BLOCKS:
            yield _ending(session, node)
        node = node.parent


def _measured(
    step: Step, nodes: list[Node], tokens: int, summary: Node | None, sizes: list[int] | None = None
) -> list[tuple[int, list[Entry]]]:
    """New entries for these blocks, which share `tokens` by their `sizes`, or else by their bytes."""
    context, items = step.context, [_items(node, summary) for node in nodes]
    if sizes is None:
        counts = context.split([item for own in items for item in own], tokens)
    else:
        pairs = zip(shares(tokens, sizes), items, strict=True)
        counts = [count for size, own in pairs for count in shares(size, [item.size for item in own])]
    each = iter(counts)
    return [
        (node.block.digest, [context.entry(step, item, next(each)) for item in own])
        for node, own in zip(nodes, items, strict=True)
    ]


def _items(node: Node, summary: Node | None) -> tuple[Item, ...]:
    block = node.block
    if node is summary:
        return (Item(Part.SUMMARY, block.size),)
    digest = block.digest if block.size >= REPEAT_BYTES else 0
    if block.role == "tool" and not any(item.link or item.name for item in block.items):
        # The id of the call stands in an earlier block of the same message.
        first = node
        while first.parent and (first.parent.section, first.parent.index) == (node.section, node.index):
            first = first.parent
        named = first.block.items[0] if first.block.items else Item(Part.TOOL_RESULT, 0)
        return (Item(Part.TOOL_RESULT, block.size, named.name, named.link, digest),)
    if block.items:
        return block.items
    kinds = {
        "thinking": Part.REASONING,
        "tool": Part.TOOL_DEFINITION,
        "tool_call": Part.TOOL_CALL,
        "tool_result": Part.TOOL_RESULT,
    }
    return (Item(kinds.get(block.kind) or _ROLES.get(block.role, Part.USER), block.size, digest=digest),)
