"""Synthetic Claude Code transcripts.

At scale 1: about 1 GB in 600 files (median 0.5 MB, largest 64 MB), four fifths of it in user lines,
and 70,000 calls on 156,000 assistant lines, half of them with a partial count on their first line.
"""

import json
import random
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import NormalDist

_MODELS = ("claude-sonnet-4-5-20250929", "claude-opus-4-5-20251101", "claude-haiku-4-5-20251001")
_BYTES_PER_CALL = 14_500
_FIRST_DAY = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
_SNIPPETS = (
    "def ",
    "return ",
    "self.",
    "value",
    " = ",
    '"name"',
    "\n",
    "\n    ",
    "(item)",
    "import ",
    "the ",
)
_PROSE = ("result ", "for each ", "configuration", " is not None", "request.", "handler", ", ", "→ ")


def write_transcripts(folder: Path, scale: float, as_one_session: bool = False) -> None:
    generator = random.Random(1)
    text = "".join(generator.choices(_SNIPPETS + _PROSE * 2, k=200_000))
    files = max(3, round(600 * scale))
    for number in range(files):
        size = min(64e6, 0.5e6 * 2.718 ** NormalDist(0, 1.6).inv_cdf((number + 0.5) / files))
        if number == 0 or not as_one_session:
            session = _Session(generator, text, f"/home/dev/project-{number % 12}")
        path = folder / "projects" / session.cwd.replace("/", "-") / f"{session.id}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            for _ in range(max(1, round(size / _BYTES_PER_CALL))):
                file.writelines(session.turn())


class _Session:
    def __init__(self, generator: random.Random, text: str, cwd: str) -> None:
        self._random, self._text, self.cwd = generator, text, cwd
        self.id = self._uuid()
        self._model = generator.choice(_MODELS)
        self._clock = _FIRST_DAY + generator.uniform(0, 30 * 86_400)
        self._parent: str | None = None
        self._context = 15_000

    def turn(self) -> Iterator[str]:
        result = self._words(4800)
        block = {"tool_use_id": f"toolu_{self._uuid()[:23]}", "type": "tool_result", "content": result}
        yield self._line("user", {"role": "user", "content": [block]}, toolUseResult={"stdout": result})
        written, output = self._random.randrange(200, 3000), self._random.randrange(20, 1500)
        message_id, request_id = f"msg_{self._uuid()[:23]}", f"req_{self._uuid()[:23]}"
        lines, is_partial = self._random.choice((1, 2, 2, 3, 3)), self._random.random() < 0.5
        for number in range(1, lines + 1):
            is_early = is_partial and number < lines
            message = {
                "model": self._model,
                "id": message_id,
                "type": "message",
                "role": "assistant",
                "content": [{"type": "text", "text": self._words(450)}],
                "stop_reason": None if is_early else "tool_use",
                "usage": self._usage(written, 2 if is_early else output),
            }
            yield self._line("assistant", message, requestId=request_id)
        self._context = self._context + written if self._context < 160_000 else 15_000

    def _usage(self, written: int, output: int) -> dict[str, object]:
        return {
            "input_tokens": 3,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": self._context,
            "cache_creation": {"ephemeral_5m_input_tokens": written, "ephemeral_1h_input_tokens": 0},
            "output_tokens": output,
            "service_tier": "standard",
        }

    def _line(self, kind: str, message: object, **more: object) -> str:
        self._clock += self._random.uniform(0.5, 8)
        parent, self._parent = self._parent, self._uuid()
        time = datetime.fromtimestamp(self._clock, UTC).isoformat(timespec="milliseconds")
        line = {
            "parentUuid": parent,
            "isSidechain": False,
            "userType": "external",
            "cwd": self.cwd,
            "sessionId": self.id,
            "version": "2.1.40",
            "gitBranch": "main",
            "type": kind,
            "message": message,
            "uuid": self._parent,
            "timestamp": time.replace("+00:00", "Z"),
            **more,
        }
        return json.dumps(line, separators=(",", ":"), ensure_ascii=False) + "\n"

    def _words(self, mean_length: int) -> str:
        start = self._random.randrange(len(self._text) // 2)
        return self._text[start : start + int(self._random.expovariate(1 / mean_length))]

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))
