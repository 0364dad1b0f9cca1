"""Build small log files."""

import json
from datetime import UTC, datetime, timedelta

MODEL = "claude-sonnet-4-5-20250929"  # 3 USD per million fresh tokens, 15 for output
NOON = datetime(2026, 3, 10, 12, tzinfo=UTC)


def at(seconds):
    return (NOON + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def usage(fresh=1000, read=0, write=0, output=100, **more):
    return {
        "input_tokens": fresh,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": write,
        "output_tokens": output,
        **more,
    }


def answer(id="msg_1", model=MODEL, stop="end_turn", **counts):
    return {"id": id, "type": "message", "model": model, "stop_reason": stop, "usage": usage(**counts)}


def exchange(id="a", seconds=0, response=None, **more):
    return {
        "id": id,
        "time": at(seconds),
        "url": "https://api.anthropic.com/v1/messages",
        "response": response or answer(f"msg_{id}"),
        **more,
    }


def assistant_line(message, seconds=0, **more):
    line = {"type": "assistant", "sessionId": "s1", "uuid": f"u{seconds}", "cwd": "/home/dev/shop"}
    return line | {"timestamp": at(seconds), "message": message} | more


def user_line(content, seconds=0, **more):
    return assistant_line({"role": "user", "content": content}, seconds, type="user", **more)


def as_lines(*records):
    return b"".join(
        (each if isinstance(each, bytes) else json.dumps(each).encode()) + b"\n" for each in records
    )


def write(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_lines(*records))
    return path
