"""The switches that `wrap`, `proxy` and `replay` share."""

from dataclasses import dataclass

from cachebill.cache.optimize.keep_warm import DAILY_CAP
from cachebill.core.money import Money


@dataclass(frozen=True)
class Switches:
    """What may be done to requests. Each is off unless asked for."""

    optimize: bool = False
    stable_tools: bool = False
    keep_warm: bool = False
    pin: str | None = None
    effort: str | None = None
    daily_cap: Money = DAILY_CAP  # on keep-warm pings

    @property
    def saves_money(self) -> bool:
        """Whether a switch is on whose saving is measured."""
        return self.optimize or self.stable_tools or self.keep_warm
