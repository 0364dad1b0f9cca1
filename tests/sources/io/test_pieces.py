"""A huge log is read in pieces on several cores, with the result of reading it in one go."""

import gzip
import json
import random
import tarfile

import pytest

from cachebill.core.prompt import PromptTree
from cachebill.sources.io import batches, pieces, workers
from cachebill.sources.read import read_calls


def transcript(seed, turns, oddities):
    rng = random.Random(seed)

    def line(kind, message, **more):
        time = f"2026-10-01T{turn // 60:02}:{turn % 60:02}:00Z"
        facts = {"type": kind, "sessionId": "s", "uuid": str(rng.random()), "timestamp": time}
        return json.dumps(facts | {"message": message} | more) + "\n"

    for turn in range(turns):
        oddity = rng.choice(["effort", "subagent", "broken"]) if rng.random() < oddities else ""
        side = {"isSidechain": True, "agentId": f"a{turn}"} if oddity == "subagent" else {}
        text = "x" * rng.randrange(900)
        if oddity == "effort":
            text = f"<local-command-stdout>Set effort level to {rng.choice(['low', 'high'])}"
        yield "{not JSON\n" if oddity == "broken" else line("user", {"content": text}, **side)
        for output in range(1, rng.randint(2, 4)):
            usage = {"input_tokens": 3, "cache_read_input_tokens": 100 * turn, "output_tokens": output}
            message = {"id": f"msg_{turn:020}", "model": "claude-sonnet-4-6", "usage": usage}
            yield line("assistant", message | {"content": [{"type": "text", "text": "y"}]}, **side)


@pytest.fixture
def in_pieces(monkeypatch):
    """Returns a function that reads both ways, compares them, and counts the pieces."""
    counts, original = [], pieces.read_in_pieces

    def counted(*arguments):
        counts.append(len(results := original(*arguments)))
        return results

    def compare(path, **options):
        whole = read_calls([path], PromptTree(b"key"), **options)
        with monkeypatch.context() as patch:
            patch.setattr(batches, "_HUGE_BYTES", 1)
            patch.setattr(workers, "spare_processes", lambda: 2)
            patch.setattr(pieces, "read_in_pieces", counted)
            for name, size in {
                "_WARM_UP_BYTES": 6000,
                "_SMALLEST_PIECE": 20_000,
                "_LARGEST_PIECE": 50_000,
            }.items():
                patch.setattr(pieces, name, size)
            assert read_calls([path], PromptTree(b"key"), **options) == whole
        assert whole.calls
        return counts.pop()

    return compare


@pytest.mark.parametrize("starts", [None, {}], ids=["files", "pick-up"])
@pytest.mark.parametrize("oddities", [0, 0.01, 0.3])
def test_pieces_give_the_same_calls_warnings_and_checkpoint(tmp_path, in_pieces, oddities, starts):
    for seed in range(3):
        text = "".join(transcript(seed, 500, oddities))
        (path := tmp_path / f"{seed}.jsonl").write_text(text[: -seed * 40 or None])
        assert in_pieces(path, starts=starts) >= (3 if oddities else 12)


def test_packed_logs_are_not_cut(tmp_path, in_pieces):
    (log := tmp_path / "log.jsonl").write_text("".join(transcript(0, 500, 0)))
    (packed := tmp_path / "log.gz").write_bytes(gzip.compress(log.read_bytes()))
    with tarfile.open(archive := tmp_path / "log.tar", "w") as file:
        file.add(log, "log.jsonl")
    assert in_pieces(packed) == in_pieces(archive) == 0
