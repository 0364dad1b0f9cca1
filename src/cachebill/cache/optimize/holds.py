"""How long a call may wait for the entry that another is writing, without making its client time out."""

from collections import deque

HOLD_SECONDS = 10
_UNSTATED_TIMEOUT = 5  # httpx's default, the shortest among common clients
_UNSEEN_ANSWER = 30  # seconds that a model is assumed to take before its first answer
_REMEMBERED_ANSWERS = 100


class AnswerTimes:
    """The seconds until one model's latest answers began."""

    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=_REMEMBERED_ANSWERS)

    def add(self, seconds: float) -> None:
        self._seconds.append(seconds)

    def longest_hold(self, timeout: float | None) -> float:
        """The call must still have time for an answer that is twice as slow as any seen.

        Waiting much longer than answers take means that this one is slower, and ours will be too.
        """
        timeout = timeout or _UNSTATED_TIMEOUT
        slow = 2 * max(self._seconds, default=_UNSEEN_ANSWER)
        return max(0, min(HOLD_SECONDS, timeout - slow, timeout / 4, max(slow, timeout / 60)))
