"""Where links lead: to another address in the dashboard, or to a place further down in the file."""

from collections.abc import Iterable
from datetime import timedelta
from urllib.parse import urlencode

from cachebill.core.call import Call
from cachebill.dashboard.queries.conversations import call_key
from cachebill.dashboard.queries.filters import Filters


class ServedLinks:
    """Relative links that keep the current filters."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters

    def page(self, name: str, filters: Filters | None = None, **more: str) -> str:
        query = urlencode([*(filters or self._filters).query(), *more.items()], errors="replace")
        return f"./{'' if name == 'overview' else name}{query and '?'}{query}"

    def finding(self, number: int) -> str:
        return f"{self.page('findings')}#finding-{number}"

    def call(self, call: Call, is_listed: bool = True) -> str | None:
        """A large ledger lists only its newest calls, so an older one is shown by ending the range there."""
        if is_listed:
            return self.page("conversation", call=call_key(call))
        filters = call.time and self._filters.ending(call.time + timedelta(minutes=1))
        return self.page("conversation", filters, call=call_key(call)) if filters else None


class FileLinks:
    def __init__(self, pictured: Iterable[Call]) -> None:
        self._pictured = set(map(call_key, pictured))

    def page(self, name: str) -> str:
        return f"#{name}"

    def finding(self, number: int) -> str:
        return f"#finding-{number}"

    def call(self, call: Call, is_listed: bool = True) -> str | None:
        return f"#{call_key(call)}" if call_key(call) in self._pictured else None
