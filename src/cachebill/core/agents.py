"""What coding agents' logs add to a call: the tags `agent` and `branch`, and a subscription's limits."""

from functools import lru_cache

from msgspec import Struct

AGENT, BRANCH = "agent", "branch"
COPILOT = "copilot-cli"  # its calls are lower bounds where the log lacks their input
# Their logs have no response ids, or had none in earlier versions.
WITHOUT_RESPONSE_IDS = ("opencode", "kilo-code", "cline", "roo-code", "gemini-cli", "codex")


class RateLimit(Struct, frozen=True, omit_defaults=True, gc=False):
    """One window of a subscription, as the provider reported it."""

    minutes: int  # its length; 0 if unknown
    used_percent: float | None = None
    resets: float | None = None  # Unix seconds
    name: str = ""  # where it covers only some models


@lru_cache(maxsize=1024)
def agent_tags(agent: str, branch: str | None = None) -> dict[str, str]:
    """Calls share the result, so it must not be changed."""
    return {AGENT: agent, BRANCH: branch} if branch else {AGENT: agent}
