"""A clock that runs with the real one and can be moved ahead."""

import time

from cachebill.core.errors import InputError

_LATEST = 7_258_118_400  # the year 2200


class Clock:
    def __init__(self) -> None:
        self._lead = 0.0

    def now(self) -> float:
        return time.time() + self._lead

    def advance(self, seconds: float) -> None:
        if not 0 <= seconds < _LATEST - self.now():
            raise InputError("the clock moves only forwards, and not beyond the year 2200")
        self._lead += seconds

    def reach(self, moment: float) -> float:
        """Move to `moment`, unless it has passed."""
        if not 0 < moment < _LATEST:
            raise InputError("a time must be in Unix seconds, before the year 2200")
        self._lead += max(0, moment - self.now())
        return moment
