"""Token counts and names under a log's own words, restated so that `wire` can read them."""

from functools import lru_cache

from msgspec import Struct

from cachebill.catalog.hosts import UNKNOWN_HOST, host_named, maker_of
from cachebill.core.usage import NO_TOKENS, Usage
from cachebill.wire.answer import Body, Count


class Counts(Struct, frozen=True, gc=False):
    """`input` includes the cache and `output` the reasoning, unless the numbers prove otherwise."""

    input: Count = 0
    output: Count = 0
    read: Count = 0
    written: Count = 0
    written_long: Count = 0
    reasoning: Count = 0
    total: Count = 0

    def as_chat_usage(self) -> Body:
        return {
            "prompt_tokens": self.input or (None if self.total else 0),
            "completion_tokens": self.output,
            "cache_read_input_tokens": self.read,
            "cache_creation_input_tokens": self.written,
            "cache_creation": {"ephemeral_1h_input_tokens": self.written_long},
            "reasoning_tokens": self.reasoning,
            "total_tokens": self.total,
        }

    def to_usage(self) -> Usage:
        from cachebill.wire.chat.usage import read_answer

        return read_answer({"usage": self.as_chat_usage()}).usage or Usage(NO_TOKENS)


@lru_cache(maxsize=1024)
def load_provider(name: str, model: str) -> str:
    """Tools call a host `openai.chat`, or by a name of their own. Then the model's maker stands in."""
    host = host_named(name) or host_named(name.partition(".")[0]) or maker_of(model)
    return host.id if host else name.lower() or UNKNOWN_HOST
