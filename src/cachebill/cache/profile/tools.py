"""Which tools were defined and never called."""

from cachebill.cache.profile.context import Step
from cachebill.core.content import Part

_MCP = "mcp__"


def server_of(tool: str) -> str:
    """The MCP server in a name such as `mcp__github__get_issue`."""
    return tool.removeprefix(_MCP).partition("__")[0] if tool.startswith(_MCP) else ""


class ToolUse:
    def __init__(self) -> None:
        self._called: set[str] = set()
        self._offered: set[str] = set()  # in a conversation whose log shows that tools are called

    def add(self, step: Step) -> None:
        called = [entry.name for entry in step.new if entry.part is Part.TOOL_CALL]
        if called or step.call.called:
            self._called.update(called, step.call.called or ())
            self._offered.update(step.tools)

    @property
    def has_calls(self) -> bool:
        return bool(self._called)

    def is_unused(self, name: str) -> bool:
        """Providers run built-in tools such as `web_search_20250305` under a shorter name."""
        is_called = name in self._called or (name.rpartition("_")[0] in self._called and name[-1:].isdigit())
        return bool(name) and name in self._offered and not is_called
