"""Claude Code transcripts."""

import mmap
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field
from stringzilla import contains, find  # type: ignore[import-not-found]

from cachebill.core.agents import agent_tags
from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.fingerprint import Fingerprinter
from cachebill.core.identity import SIDE_THREAD, TRANSCRIPT
from cachebill.core.miss import Cause, Trigger
from cachebill.sources.agents.claude_events import REQUEST_RECORDS, Requests
from cachebill.sources.agents.claude_items import attachment_items
from cachebill.sources.agents.claude_messages import COMPACTIONS, NOTICE, Message, Thread
from cachebill.sources.agents.rate_limits import with_claude_limit
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import folders_in, project_of, read_time
from cachebill.sources.running_totals import ModelUsage, RunningTotal

# Older versions show the effort level only in the output of /effort and /model.
_COMMAND_OUTPUT = re.compile(rb'"<local-command-stdout>Set (effort level|model) to')
_TIMESTAMP = re.compile(rb'"timestamp": ?"(\d{4}-\d\d-\d\dT[\d:.]+Z)"')
_START_TIME = re.compile(rb'"startTime": ?(\d{13})')
_LEVEL = re.compile(rb"(?:level to|with) (?:\\u001b\[1m)?([a-z]+)")


class _Inner(Struct, gc=False):
    type: str | None = None
    timestamp: datetime | float | None = None
    message: Message | str | None = None


class _Progress(Struct, gc=False):
    agent: str | None = field(name="agentId", default=None)
    message: _Inner | str | None = None
    hook: object = field(name="hookEvent", default=None)


class _Line(_Inner, rename="camel", gc=False):
    subtype: str | None = None
    session_id: str | None = None
    is_sidechain: bool | None = None
    agent_id: str | None = None
    git_branch: str | None = None
    effort: str | int | None = None
    data: _Progress | str | list[Any] | None = None
    attachment: Raw = Raw()
    version: object = None
    request_ref: object = None


# Every line has the next two parts. Few need them, so they are decoded on demand.
class _Folder(Struct, gc=False):
    cwd: str | None = None
    forked_from: object = field(name="forkedFrom", default=None)


class _Ids(Struct, rename="camel", gc=False):
    uuid: str | None = None
    parent_uuid: str | None = None
    request_id: str | None = None


class _Refusal(Struct, rename="camel", gc=False):
    quota_limits: Raw = Raw()


class _CostState(Struct, rename="camel", gc=False):
    model_usage: dict[str, ModelUsage] = {}
    start_time: datetime | float | None = None


class Transcript(Struct, gc=False):
    """What the reader remembers between lines. A checkpoint saves it."""

    threads: dict[str, Thread] = field(default_factory=lambda: {"": Thread()})  # by subagent
    latest: str = ""  # the thread of the last line
    roots: dict[str, str] = {}  # for subagents without an id: the first line's uuid, by each line's
    project: str = ""
    opened: datetime | float | None = None  # the first time in the file
    is_fork: bool = False
    requests: Requests = field(default_factory=Requests)

    def unfinished(self) -> Iterator[Call]:
        """The last call of each thread. This is lazy, so it can be chained behind the unread lines."""
        yield from filter(None, map(Thread.finish, self.threads.values()))

    def skim(self, text: bytes) -> bool:
        """Take only the time from a tool result, without decoding it. Most of a transcript is such lines."""
        if self.roots or contains(text, b'"usage"') or not contains(text, b'"tool_use_id"'):
            return False
        written = _TIMESTAMP.match(text, find(text, b'"timestamp"'))
        if not (written and text.endswith((b"}\n", b"}\r\n"))):
            return False
        thread = self.threads[self.latest]
        thread.asked, thread.is_asked = datetime.fromisoformat(written[1].decode()), True
        return True

    def read(self, log: Log, line: _Line) -> Call | RunningTotal | None:
        """Return the previous call if this line begins a new one, or the total that the line states."""
        entry: _Inner = line
        self.opened = self.opened or line.timestamp
        self.latest = self._subagent(log, line, line.agent_id) if line.is_sidechain else ""
        thread = self.threads[self.latest]
        if line.data is not None and type(line.data) is _Progress and type(line.data.message) is _Inner:
            # A subagent's line inside its parent's. It may be the only record of that call.
            entry, thread = line.data.message, self.threads[self._subagent(log, line, line.data.agent)]
        finished = None
        if type(message := entry.message) is not Message:
            if line.subtype in COMPACTIONS:
                thread.hint = Cause.COMPACTED
            elif line.type == "cost-state":
                return self._total(log.again(_CostState), line.session_id or "")
            elif log.fingerprinter:
                self._note(log, log.fingerprinter, thread, line)
        elif entry.type == "user":
            thread.note(log, Part.USER, message)
            thread.asked, thread.is_asked = entry.timestamp, True
            if command := _COMMAND_OUTPUT.match(message.content):
                _note_command(thread, command[1], bytes(message.content))
        elif (counts := message.usage) is not None and message.model != NOTICE:
            if not thread.continues(message, counts):
                finished = thread.finish()
                self._begin_call(log, thread, line, message, read_time(entry.timestamp or line.timestamp))
            thread.take(message, counts)
            thread.note(log, Part.ASSISTANT, message)
        elif thread.call:
            thread.call.limits = with_claude_limit(thread.call.limits, log.again(_Refusal).quota_limits)
        return finished

    def _note(self, log: Log, fingerprinter: Fingerprinter, thread: Thread, line: _Line) -> None:
        """A line that is no message."""
        if line.attachment:
            thread.add(attachment_items(fingerprinter, line.attachment))
            thread.events.note_attachment(line.attachment)
        elif line.type in REQUEST_RECORDS:
            self.requests.read(log, [one.events.request for one in self.threads.values()])
        elif type(line.data) is _Progress and line.data.hook == "SessionStart":
            thread.events.note(Trigger.RESUME)

    def _explain(self, line: _Line, thread: Thread, call: Call, is_first: bool) -> None:
        requests = self.requests
        request = requests.latest if requests.latest and requests.latest.id == line.request_ref else None
        thread.events.explain(call, str(line.version or ""), request)
        if is_first and request and requests.opening:
            call.added = (*requests.opening, *(call.added or ()))
        requests.opening = []

    def _subagent(self, log: Log, line: _Line, agent: str | None) -> str:
        if not agent:  # early versions interleave subagents, told apart only by their chain of parents
            ids = log.again(_Ids)
            agent = self.roots[ids.uuid or "-"] = self.roots.get(ids.parent_uuid or "-") or ids.uuid or "-"
        if agent not in self.threads:
            self.threads[agent] = Thread(f"{line.session_id}{SIDE_THREAD}{agent}")
        return agent

    def _begin_call(
        self, log: Log, thread: Thread, line: _Line, message: Message, written: float | None
    ) -> None:
        self.project = self.project or project_of(log.again(_Folder).cwd or "")
        if thread.call is None and thread is self.threads[""]:
            # Copied lines are older than their file, and may begin with a summary.
            is_older = written is not None and written < (read_time(self.opened) or 0)
            self.is_fork = is_older or thread.hint is Cause.COMPACTED or bool(log.again(_Folder).forked_from)
        is_first = thread.call is None
        call = thread.begin(message.id or _stand_in_id(log), message, written)
        if log.fingerprinter:
            self._explain(line, thread, call, is_first)
        call.session, call.project, call.line = line.session_id or "", self.project, log.line
        call.labels = agent_tags(TRANSCRIPT, line.git_branch)
        if line.effort is not None:
            call.effort = str(line.effort)

    def _total(self, state: _CostState, session: str) -> RunningTotal:
        time, began = self.threads[""].written or 0, read_time(state.start_time)
        return RunningTotal(session, state.model_usage, time=time, began=began, is_fork=self.is_fork)


def _stand_in_id(log: Log) -> str:
    ids = log.again(_Ids)
    return ids.request_id or ids.uuid or f"{log.name}:{log.line}"


def _note_command(thread: Thread, setting: bytes, output: bytes) -> None:
    level = _LEVEL.search(output)
    if setting == b"effort level":
        thread.hint = thread.hint or Cause.EFFORT_CHANGED
        thread.effort = level[1].decode() if level else ""
    elif level and b" effort" in output:
        thread.effort = level[1].decode()


def _read(log: Log) -> Iterator[Call | RunningTotal]:
    transcript = log.state(Transcript())
    skim = None if log.fingerprinter else transcript.skim
    lines = log.records(_Line, partial(transcript.read, log), skim, keeps_raw=False)
    return chain(lines, transcript.unfinished())


def subagent_files(totals: list[RunningTotal], known: Collection[str]) -> list[str]:
    """A transcript's total includes its subagents, which have files of their own."""
    files = {(Path(total.file), total.session) for total in totals}
    folders = {file.parent / session for file, session in files if file.name.partition(".")[0] == session}
    return sorted(
        {str(path) for folder in folders for path in folder.glob("subagents/**/agent-*.jsonl*")}.difference(
            known
        )
    )


def relatives(totals: list[RunningTotal], known: Collection[str]) -> Iterator[str]:
    """Other transcripts of the project whose totals began at the same time, such as a fork's parent."""
    moments: dict[Path, set[float]] = {}
    for total in totals:
        if total.began and Path(total.file).name == f"{total.session}.jsonl":
            moments.setdefault(Path(total.file).parent, set()).add(total.began)
    for folder, began in moments.items():
        for path in folder.glob("*.jsonl"):
            with suppress(OSError, ValueError):
                if str(path) in known or not path.is_file() or path.stat().st_mtime < min(began):
                    continue
                with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                    if any(int(found[1]) / 1000 in began for found in _START_TIME.finditer(text)):
                        yield str(path)


def is_qwen(sample: Sample) -> bool:
    """Qwen Code's lines have the same outer keys as those of Claude Code."""
    message = sample.record.get("message", Raw())
    has_parts = b'"parts"' in memoryview(message)[:40].tobytes()
    return sample.has("uuid", "sessionId") and (has_parts or sample.has_any("systemPayload", "usageMetadata"))


def _recognises(sample: Sample) -> bool:
    if is_qwen(sample):
        return False
    if sample.has("type") and sample.has_any("sessionId", "leafUuid", "isSnapshotUpdate"):
        return sample.has_any("uuid", "leafUuid", "isSnapshotUpdate") or len(sample.record) <= 5
    return (
        sample.has("message")
        and not sample.has_any("usage", "parent_tool_use_id")
        and sample.get("message", "usage", "input_tokens") is not None
    )


def _usual_places() -> list[Path]:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    roots = folders_in("CLAUDE_CONFIG_DIR") or (Path.home() / ".claude", config / "claude")
    return [root if root.name == "projects" else root / "projects" for root in roots]


FORMAT = Format(
    name=TRANSCRIPT,
    title="Claude Code transcripts",
    recognises=_recognises,
    read=_read,
    can_be_cut=True,
    usual_places=_usual_places,
)
