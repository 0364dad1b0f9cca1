"""Tasks of the extensions Cline, Roo Code and Kilo Code: `ui_messages.json` and the files beside it."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

from msgspec import Struct, field, json

from cachebill.core.call import Call
from cachebill.core.content import Part
from cachebill.core.miss import Cause
from cachebill.core.money import Stated
from cachebill.core.usage import NO_TOKENS, Usage
from cachebill.sources.agents.conversation import Conversation, usage_of
from cachebill.sources.format import Format
from cachebill.sources.io.log import Log
from cachebill.sources.io.sample import Sample
from cachebill.sources.io.values import BAD_RECORD, folders_in, project_of, read_time
from cachebill.sources.running_totals import Dollars, in_passes
from cachebill.wire.answer import Count
from cachebill.wire.json.repair import decode

CLINE, ROO, KILO = "cline", "roo-code", "kilo-code"
_EXTENSIONS = {"saoudrizwan.claude-dev": CLINE, "rooveterinaryinc.roo-cline": ROO, "kilocode.kilo-code": KILO}
_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf", "Antigravity", "Kiro", "Trae")
_SERVERS = (".vscode-server/data", ".cursor-server/data", ".local/share/code-server")
# From this day on, Roo Code's `tokensIn` includes the cache for Anthropic's API too.
_ALL_INPUT_SINCE = 1761868800
# Sums that Cline keeps in place of single calls.
_SUMS = ("deleted_api_reqs", "subagent_usage")
_HOSTS = {"vscode-lm": "github-copilot", "openai": "", "openai-native": "openai"}
_MODEL = re.compile(r"<model>([^<\s]{1,200})</model>")
_FOLDER = re.compile(r"# Current Work(?:ing|space) Directory \((.{1,500}?)\) Files")
_RESULT = re.compile(r"\[(\w+)(?: [^\n]*)?\] Result:")


class _Request(Struct, rename="camel", gc=False):
    request: str | None = None
    tokens_in: Count = 0
    tokens_out: Count = 0
    cache_reads: Count = 0
    cache_writes: Count = 0
    cancel_reason: str | None = None
    api_protocol: str | None = None


class _Model(Struct, rename="camel", frozen=True, gc=False):
    provider_id: str = ""
    model_id: str = ""


class _Summary(Struct, gc=False):
    cost: Dollars | None = None
    summary: str = ""


class _Message(Struct, rename="camel", gc=False):
    ts: float | None = None
    say: str | None = None
    ask: str | None = None
    text: str | None = None
    model_info: _Model | None = None
    conversation_history_deleted_range: list[int] | None = None
    context_condense: _Summary | None = None


class _Switch(Struct, gc=False):
    ts: float
    model_id: str = ""
    model_provider_id: str = ""


class _Metadata(Struct, gc=False):
    model_usage: list[_Switch] = []


class _Turn(Struct, gc=False):
    ts: float = 0
    role: str = ""
    content: object = None


class _Task(Conversation, gc=False):
    switches: list[_Switch] = field(default_factory=list)
    dropped: list[int] | None = None  # the range of messages that are no longer sent
    model: _Model = _Model()

    def read(self, log: Log, message: _Message) -> Call | None:
        name, started, text = f"{message.ts or 0:.0f}", read_time(message.ts), message.text or ""
        if message.conversation_history_deleted_range not in (None, self.dropped):
            self.hint, self.dropped = Cause.COMPACTED, message.conversation_history_deleted_range
        if message.say == "api_req_started" or message.say in _SUMS:
            return self._request(log, message, name, json.decode(text or "{}", type=_Request))
        if summary := message.context_condense:
            self.compact(log, summary.summary.encode())
            if summary.cost:  # the log has no counts for this call
                usage = Usage(NO_TOKENS, stated=Stated(Decimal(f"{summary.cost:.12f}"), "USD"))
                return self.side_call(name, started, self.model.provider_id, self.model.model_id, usage)
        elif message.say == "sliding_window_truncation":
            self.hint = Cause.COMPACTED
        elif message.say in ("text", "reasoning", "completion_result") or message.ask == "plan_mode_respond":
            if self.model.model_id:  # the first text is the user's task, which the request repeats
                self.note(
                    log, Part.REASONING if message.say == "reasoning" else Part.ASSISTANT, text.encode()
                )
        elif (kind := message.say or message.ask) in ("tool", "command", "use_mcp_server"):
            self.note(log, Part.TOOL_CALL, text.encode(), _tool_of(text) if kind == "tool" else kind)
        return None

    def _request(self, log: Log, message: _Message, name: str, request: _Request) -> Call | None:
        sent, started = request.request or "", read_time(message.ts)
        if request.api_protocol and self.agent == CLINE:
            self.agent = ROO  # only its forks name the protocol
        if found := _FOLDER.search(sent):
            self.project = self.project or project_of(found[1])
        # A switch of model is logged just after the request that it applies to.
        switch = self.switches[
            : max(bisect_left(self.switches, (message.ts or 0) + 1000, key=lambda s: s.ts), 1)
        ][-1:]
        logged = [_Model(each.model_provider_id, each.model_id) for each in switch]
        named = [_Model("", model) for model in _MODEL.findall(sent)[-1:]]
        self.model = model = message.model_info or [*named, *logged, self.model][0]
        result = _RESULT.match(sent)
        self.note(log, Part.TOOL_RESULT if result else Part.USER, sent.encode(), result and result[1])

        fresh, read, written = request.tokens_in or 0, request.cache_reads or 0, request.cache_writes or 0
        if self.agent == CLINE and model.provider_id == "openai":
            # Cline's "OpenAI Compatible" counts all input, and files DeepSeek's fresh input under writes.
            fresh, written = fresh - read if fresh >= read else fresh, 0
        elif self.agent != CLINE and fresh >= read + written:
            is_all = request.api_protocol == "openai" or (started or 0) >= _ALL_INPUT_SINCE
            fresh -= read + written if is_all else 0
        usage = usage_of(fresh, read, written, request.tokens_out)
        if usage.tokens == NO_TOKENS:
            return None
        usage.lower_bound = bool(request.cancel_reason)
        host, model_id = (
            _HOSTS.get(model.provider_id, model.provider_id),
            model.model_id.removeprefix("copilot/"),
        )
        if message.say in _SUMS:
            usage.passes = in_passes("message", usage.tokens, model_id)
        call = (self.side_call if usage.passes else self.next_call)(name, started, host, model_id, usage)
        call.record = f"{name}:{usage.tokens.prompt}"
        return call


def _tool_of(text: str) -> str:
    found = re.match(r'\{"tool": ?"(\w+)"', text)
    return found[1] if found else ""


def _switches(log: Log) -> list[_Switch]:
    """Cline lists its models in a file of their own. Its forks name the model in each prompt."""
    with suppress(*BAD_RECORD):
        if listed := decode(
            partial(json.decode, type=_Metadata), log.beside("task_metadata.json") or b"{}"
        ).model_usage:
            return sorted(listed, key=lambda switch: switch.ts)
    with suppress(*BAD_RECORD):
        turns = decode(
            partial(json.decode, type=list[_Turn]), log.beside("api_conversation_history.json") or b"[]"
        )
        named = ((turn.ts, _MODEL.findall(str(turn.content))) for turn in turns if turn.role == "user")
        return sorted(
            (_Switch(ts, models[-1]) for ts, models in named if models), key=lambda switch: switch.ts
        )
    return []


def _read(log: Log) -> Iterator[Call]:
    path = Path(log.name).absolute()
    agent = next((_EXTENSIONS[name] for name in path.parts if name in _EXTENSIONS), CLINE)
    task = _Task(agent, path.parent.name, switches=_switches(log))
    return log.records(_Message, partial(task.read, log))


def _recognises(sample: Sample) -> bool:
    return (sample.has("ts", "type") and sample.has_any("say", "ask")) or sample.has("files_in_context")


def _usual_places() -> list[Path]:
    from platformdirs import user_config_path

    home, config = Path.home(), user_config_path(roaming=True)
    editors = [*(config / name for name in _EDITORS), *(home / name for name in _SERVERS)]
    storages = [storage for editor in editors if (storage := editor / "User/globalStorage").is_dir()]
    return [
        *(storage / name / "tasks" for storage in storages for name in _EXTENSIONS),
        cline_data() / "tasks",
    ]


def cline_data() -> Path:
    roots = folders_in("CLINE_DIR") or [Path.home() / ".cline"]
    return (folders_in("CLINE_DATA_DIR") or [roots[0] / "data"])[0]


FORMAT = Format(
    name=CLINE,
    title="Cline, Roo Code and Kilo Code tasks",
    recognises=_recognises,
    read=_read,
    usual_places=_usual_places,
    relatives=(ROO, KILO),
    file_name="ui_messages.json",
)
