"""A script for the emulator: the tool calls, answers and summaries that take an agent through a session."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError, convert, json

from cachebill.cache.model.request import BYTES_PER_TOKEN
from cachebill.core.errors import InputError
from cachebill.core.prompt import Node
from cachebill.lab.api import ToolCall
from cachebill.lab.texts import filler

_Tokens = Annotated[int, Meta(ge=0, le=200_000)]


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    tool: str = ""  # without one, the answer ends the turn
    input: dict[str, Any] = {}  # `{n}` in it stands for the step's number, from 1
    tokens: _Tokens = 0  # of the text before the tool call
    repeat: Annotated[int, Meta(ge=1)] = 1


class Script(Struct, frozen=True, forbid_unknown_fields=True):
    steps: list[Step] = []
    summary_tokens: _Tokens = 2000
    # How Claude Code, Codex and OpenCode ask for a summary.
    summary_when: tuple[str, ...] = ("detailed summary", "CONTEXT CHECKPOINT COMPACTION", "anchored summary")


class Player:
    """Follows a script across requests, whoever sends them."""

    def __init__(self, script: Mapping[str, Any]) -> None:
        try:
            self._script = convert(script, Script)
        except ValidationError as error:
            raise InputError(f"not a script: {error}") from None
        self._steps = enumerate(self._each_step(), 1)
        self.played = self.summaries = 0

    def _each_step(self) -> Iterator[Step]:
        return (step for step in self._script.steps for _ in range(step.repeat))

    def answer(self, path: list[Node], compacts: bool) -> tuple[str, ToolCall | None] | None:
        """The text and the tool call. None after the last step, and for a side request, as for a title."""
        if compacts or self._asks_for_summary(path):
            self.summaries += 1
            # Claude Code asks again for a summary that lacks the tags.
            return _text(f"<summary>Part {self.summaries}.", self._script.summary_tokens) + "</summary>", None
        if not any(node.block.kind == "tool" for node in path) or not (upcoming := next(self._steps, None)):
            return None
        self.played, step = upcoming
        text = _text(f"Step {self.played}.", step.tokens)
        arguments = json.encode(step.input).decode().replace("{n}", str(self.played))
        return text, ToolCall(step.tool, arguments) if step.tool else None

    def _asks_for_summary(self, path: list[Node]) -> bool:
        news = takewhile(lambda node: node.block.role in ("user", "tool", "system"), reversed(path))
        asked = b"".join(node.block.text or b"" for node in news if _is_users_text(node))
        return any(words.encode() in asked for words in self._script.summary_when)


def _is_users_text(node: Node) -> bool:
    return (node.block.role, node.block.kind) == ("user", "text")


def _text(first_line: str, tokens: int) -> str:
    return filler(first_line, tokens * BYTES_PER_TOKEN)
