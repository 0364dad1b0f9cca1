"""`status` beside a gigabyte of history, against `ccusage statusline`."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import count

from benchmarks.bench_transcripts import PEER, ccusage_binary
from benchmarks.harness import CACHEBILL, Bench, Row, Timing, alternate, time_command
from benchmarks.transcripts import write_transcripts

_MODEL = "claude-sonnet-4-5"
_TODAYS_FILES, _TODAYS_STEPS = 10, 200


def _step(session: str, number: int) -> str:
    line = {"sessionId": session, "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}.000Z", "uuid": "u"}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "output " * 700}
    usage = {"input_tokens": 3, "cache_read_input_tokens": 90_000, "cache_creation_input_tokens": 1500}
    answer = {"id": f"msg_{session}_{number}", "model": _MODEL, "usage": usage | {"output_tokens": 300}}
    lines = (
        line | {"type": "user", "message": {"role": "user", "content": [result]}},
        line
        | {"type": "assistant", "requestId": answer["id"], "message": answer | {"stop_reason": "tool_use"}},
    )
    return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in lines)


def _codex_step(number: int) -> str:
    usage = {"input_tokens": 50_000 + number, "cached_input_tokens": 48_000, "output_tokens": 300}
    events: list[tuple[str, object]] = [("session_meta", {"id": "t"})] if number == 0 else []
    events.append(("turn_context", {"model": "gpt-5.5"}))
    events.append(("event_msg", {"type": "token_count", "info": {"last_token_usage": usage}}))
    now = datetime.now(UTC).isoformat()
    return "".join(
        json.dumps({"type": kind, "timestamp": now, "payload": each}) + "\n" for kind, each in events
    )


def run(bench: Bench) -> Iterator[Row]:
    ccusage = ccusage_binary(bench)
    write_transcripts(folder := bench.scratch / ".claude", bench.scale)
    paths = sorted(folder.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    for path in paths:
        os.utime(path, (time.time() - 2 * 86400,) * 2)
    todays = paths[len(paths) * 3 // 4 :][:_TODAYS_FILES]
    for path in todays:
        with path.open("a") as file:
            file.writelines(_step(path.stem, number) for number in range(_TODAYS_STEPS))
    transcript, numbers = todays[0], count(_TODAYS_STEPS)
    given = {"session_id": transcript.stem, "transcript_path": str(transcript), "cwd": str(bench.scratch)}
    given |= {"model": {"id": _MODEL, "display_name": "Sonnet"}}
    (stdin := bench.scratch / "input.json").write_text(json.dumps(given))
    ours = partial(time_command, [*CACHEBILL, "status"], given=stdin)
    theirs = partial(
        time_command, [ccusage, "statusline", "--offline"], given=stdin, TMPDIR=str(bench.scratch)
    )

    def after_a_step(command: "partial[Timing]") -> Timing:
        with transcript.open("a") as file:
            file.write(_step(transcript.stem, next(numbers)))
        return command()

    cases = {
        "first of the day": alternate(ours, theirs, rounds=1),
        "after a step": alternate(partial(after_a_step, ours), partial(after_a_step, theirs)),
        "nothing new": alternate(ours, theirs, rounds=9),
    }
    for case, (own, other) in cases.items():
        name = f"status, {case}, beside {megabytes:,.0f} MB"
        yield Row(f"{name}: wall", "ms", own.wall * 1000, PEER, other.wall * 1000)
        yield Row(f"{name}: CPU", "ms", own.cpu * 1000, PEER, other.cpu * 1000)

    (rollout := bench.scratch / ".codex/sessions/rollout.jsonl").parent.mkdir(parents=True)
    codex_numbers = count()

    def after_a_codex_step() -> Timing:
        with rollout.open("a") as file:
            file.write(_codex_step(next(codex_numbers)))
        return ours()

    shutil.rmtree(bench.scratch / ".cache/cachebill/status")  # so that the new file is found at once
    [own] = alternate(after_a_codex_step)
    yield Row("status, after a step of Codex: wall", "ms", own.wall * 1000)
    yield Row("status, after a step of Codex: CPU", "ms", own.cpu * 1000)
