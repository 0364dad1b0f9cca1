"""One conversation, written as each coding agent logs it. The shapes are those of the real programs."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple

import zstandard

START = 1_790_000_000
MODEL = "claude-sonnet-4-5"
RESULT = "a line of the file\n" * 200
ODD = [None, True, -1, 0.5, 1e308, 10**30, "", "x", "\ud800", "9999-12-31T00:00:00Z", [], [None], [{}], {}]


class Step(NamedTuple):
    fresh: int
    read: int
    written: int
    output: int
    at: float = 0  # seconds after the start

    @property
    def sent(self):
        return self.fresh + self.read + self.written

    @property
    def ms(self):
        return int((START + self.at) * 1000)

    @property
    def time(self):
        return datetime.fromtimestamp(START + self.at, UTC).isoformat()


def write(path, content, lines=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in (content if lines else [content])))
    return path


def pi_lines(steps, session="s1"):
    yield {"type": "session", "id": session, "timestamp": steps[0].time, "cwd": "/work/shop"}
    for n, step in enumerate(steps):
        usage = {
            "input": step.fresh,
            "output": step.output,
            "cacheRead": step.read,
            "cacheWrite": step.written,
        }
        content = [{"type": "toolCall", "id": f"t{n}", "name": "read", "arguments": {"path": "a"}}]
        answer = {"role": "assistant", "provider": "anthropic", "model": MODEL, "usage": usage}
        yield {"type": "message", "message": answer | {"timestamp": step.ms, "content": content}}
        result = {"role": "toolResult", "toolCallId": f"t{n}", "content": [{"type": "text", "text": RESULT}]}
        yield {"type": "message", "message": result}


def pi(home, steps):
    return write(home / ".pi/agent/sessions/shop/s1.jsonl", pi_lines(steps), True)


def openclaw(home, steps):
    return write(home / ".openclaw/agents/main/sessions/s1.jsonl", pi_lines(steps), True)


def openclaw_database(home, steps):
    path = home / ".openclaw/agents/main/agent/openclaw-agent.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE transcript_events (session_id, seq, event_json, created_at, event_zstd)"
        )
        for n, line in enumerate(map(json.dumps, pi_lines(steps))):
            text, packed = (line, None) if n % 3 else (None, zstandard.compress(line.encode()))
            database.execute("INSERT INTO transcript_events VALUES ('s1', ?, ?, ?, ?)", (n, text, n, packed))
    return path


def opencode_messages(steps, session="ses_1"):
    for n, step in enumerate(steps):
        tokens = {
            "input": step.fresh,
            "output": step.output,
            "cache": {"read": step.read, "write": step.written},
        }
        info = {"id": f"msg_{session}_{n}", "sessionID": session, "role": "assistant", "tokens": tokens}
        info |= {"modelID": MODEL, "providerID": "anthropic", "time": {"created": step.ms}}
        tool = {"type": "tool", "id": f"p{n}", "tool": "read", "state": {"input": {}, "output": RESULT}}
        yield {"info": info, "parts": [tool, {"type": "step-finish", "tokens": tokens}]}


def opencode_export(home, steps):
    info = {"id": "ses_1", "directory": "/work/shop"}
    return write(home / "export.json", {"info": info, "messages": list(opencode_messages(steps))})


def opencode_events(home, steps):
    """A message is restated while it streams. Its first statement has no counts."""
    events = []
    for message in opencode_messages(steps):
        info = message["info"]
        parts = [part | {"messageID": info["id"], "sessionID": "ses_1"} for part in message["parts"]]
        events.append({"type": "message.updated", "properties": {"info": info | {"tokens": {}}}})
        events += [{"type": "message.part.updated", "properties": {"part": part}} for part in parts * 2]
        events += 2 * [{"payload": {"type": "message.updated", "properties": {"info": info}}}]
    return write(home / "events.jsonl", events, lines=True)


def open_opencode(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path)
    database.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE message (id PRIMARY KEY, session_id, time_created, time_updated, data);
        CREATE TABLE session_message (id, session_id, type, time_created, time_updated, data);
        CREATE TABLE part (id, message_id, session_id, data);
    """)
    return database


def add_to_opencode(database, steps, session="ses_1"):
    with database:
        for message in opencode_messages(steps, session):
            info, time = message["info"], message["info"]["time"]["created"]
            row = (info["id"], session, time, time, json.dumps(info))
            if database.execute("INSERT OR IGNORE INTO message VALUES (?, ?, ?, ?, ?)", row).rowcount:
                parts = [
                    (n, info["id"], session, json.dumps(part)) for n, part in enumerate(message["parts"])
                ]
                database.executemany("INSERT INTO part VALUES (?, ?, ?, ?)", parts)


def opencode_database(home, steps, name="opencode"):
    with closing(open_opencode(path := home / f".local/share/{name}/{name}.db")) as database:
        add_to_opencode(database, steps)
    return path


def kilo_database(home, steps):
    return opencode_database(home, steps, "kilo")


def _task(home, extension, steps, request):
    messages = [{"ts": steps[0].ms - 5, "type": "say", "say": "text", "text": "Fix it"}]
    for n, step in enumerate(steps):
        counts = {"tokensOut": step.output, "cacheReads": step.read, "cacheWrites": step.written}
        counts["request"] = f"[read for 'a'] Result:\n{RESULT}" if n else "<task>Fix it</task>"
        text = json.dumps(counts | request(step))
        messages.append({"ts": step.ms, "type": "say", "say": "api_req_started", "text": text})
    return write(
        home / f".vscode-server/data/User/globalStorage/{extension}/tasks/7/ui_messages.json", messages
    )


def cline(home, steps):
    path = _task(home, "saoudrizwan.claude-dev", steps, lambda step: {"tokensIn": step.fresh})
    models = [{"ts": steps[0].ms + 20, "model_id": MODEL, "model_provider_id": "anthropic"}]
    write(path.with_name("task_metadata.json"), {"files_in_context": [], "model_usage": models})
    return path


def roo(home, steps, extension="rooveterinaryinc.roo-cline"):
    path = _task(home, extension, steps, lambda step: {"tokensIn": step.sent, "apiProtocol": "anthropic"})
    content = [{"type": "text", "text": f"<environment_details><model>{MODEL}</model></environment_details>"}]
    write(
        path.with_name("api_conversation_history.json"),
        [{"role": "user", "ts": steps[0].ms, "content": content}],
    )
    return path


def kilo(home, steps):
    return roo(home, steps, "kilocode.kilo-code")


def _sums(steps):
    sums = Step(*map(sum, zip(*steps, strict=True)))
    cached = {"cacheReadTokens": sums.read, "cacheWriteTokens": sums.written}
    return {"inputTokens": sums.sent, "outputTokens": sums.output} | cached


def cline_cli(home, steps):
    messages = []
    for n, step in enumerate(steps):
        use = {"type": "tool_use", "id": f"t{n}", "name": "read", "input": {}}
        answer = {
            "id": f"m{n}",
            "role": "assistant",
            "ts": step.ms,
            "content": [use],
            "metrics": _sums([step]),
        }
        messages.append(answer | {"modelInfo": {"id": MODEL, "provider": "anthropic"}})
        result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": RESULT}
        messages.append({"role": "user", "content": [result]})
    content = {"updated_at": steps[-1].time, "agent": "lead", "sessionId": "s1", "messages": messages}
    return write(home / ".cline/data/sessions/s1/s1.messages.json", content)


def qwen_lines(steps, session="s1"):
    for n, step in enumerate(steps):
        line = {"uuid": f"u{n}", "sessionId": session, "timestamp": step.time, "gitBranch": "fix"}
        event = {"event.name": "qwen-code.api_response", "model": MODEL, "input_token_count": step.sent}
        event |= {"output_token_count": step.output, "cached_content_token_count": step.read}
        yield line | {"type": "system", "subtype": "ui_telemetry", "systemPayload": {"uiEvent": event}}
        usage = {"promptTokenCount": step.sent, "candidatesTokenCount": step.output}
        usage["cachedContentTokenCount"] = step.read
        message = {"role": "model", "parts": [{"functionCall": {"id": f"t{n}", "name": "read", "args": {}}}]}
        yield line | {"type": "assistant", "model": MODEL, "usageMetadata": usage, "message": message}
        result = {"functionResponse": {"id": f"t{n}", "name": "read", "response": {"output": RESULT}}}
        yield line | {"type": "tool_result", "message": {"role": "user", "parts": [result]}}


def qwen(home, steps):
    return write(home / ".qwen/projects/shop/chats/s1.jsonl", qwen_lines(steps), True)


def copilot_event(kind, step, **data):
    return {"type": kind, "id": f"{kind}@{step.ms}", "timestamp": step.time, "data": data}


def copilot_run(steps, summed=(), itemised=False):
    """`summed` are the steps that the sum at exit covers."""
    for step in steps:
        name = f"call{step.ms}"
        if itemised:
            yield copilot_event(
                "session.usage_record", step, usage=_sums([step]) | {"model": MODEL, "apiCallId": name}
            )
        output = {} if itemised else {"outputTokens": step.output}
        tools = [{"toolCallId": name, "name": "read", "arguments": {}}]
        yield copilot_event(
            "assistant.message", step, model=MODEL, apiCallId=name, toolRequests=tools, **output
        )
        yield copilot_event("tool.execution_complete", step, toolCallId=name, result={"content": RESULT})
    if summed:
        sums = {MODEL: {"requests": {"count": len(summed)}, "usage": _sums(summed)}}
        yield copilot_event("session.shutdown", steps[-1], modelMetrics=sums)


def copilot(home, steps, itemised=True):
    start = copilot_event("session.start", steps[0], sessionId="s1", context={"branch": "fix"})
    lines = [start, *copilot_run(steps, steps, itemised)]
    return write(home / ".copilot/session-state/s1/events.jsonl", lines, True)


def older_copilot(home, steps):
    return copilot(home, steps, itemised=False)


def mini_swe_agent(home, steps):
    messages = [{"role": "system", "content": "Use bash."}, {"role": "user", "content": "Fix it"}]
    for n, step in enumerate(steps):
        usage = {"prompt_tokens": step.sent, "completion_tokens": step.output}
        usage |= {
            "prompt_tokens_details": {"cached_tokens": step.read},
            "cache_creation_input_tokens": step.written,
        }
        answer = {"id": f"c{n}", "created": step.ms // 1000, "model": MODEL, "choices": [], "usage": usage}
        messages.append({"role": "assistant", "content": "cat a", "extra": {"response": answer}})
        messages.append({"role": "user", "content": RESULT})
    content = {"info": {}, "messages": messages, "trajectory_format": "mini-swe-agent-1"}
    return write(home / ".config/mini-swe-agent/last_mini_run.traj.json", content)


# Each writer, with the agent that its calls belong to.
WRITERS = {
    pi: "pi",
    openclaw: "openclaw",
    openclaw_database: "openclaw",
    opencode_export: "opencode",
    opencode_events: "opencode",
    opencode_database: "opencode",
    kilo_database: "kilo-code",
    cline: "cline",
    roo: "roo-code",
    kilo: "kilo-code",
    cline_cli: "cline",
    qwen: "qwen-code",
    copilot: "copilot-cli",
    older_copilot: "copilot-cli",
    mini_swe_agent: "mini-swe-agent",
}
