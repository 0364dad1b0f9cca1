"""The options with which a suggested `apply` judges the same calls as the audit that suggests it."""

import shlex
from collections.abc import Sequence

_MOST_NAMED_PATHS = 8
UNNAMED = ("PATH",)  # for the user to fill in


def apply_options(
    paths: Sequence[str], since: str | None, until: str | None, timezone: str | None, where: Sequence[str]
) -> str:
    """Each option begins with a space."""
    if "-" in paths or len(paths) > _MOST_NAMED_PATHS:
        paths = UNNAMED
    pairs = [
        *(("from", path) for path in paths),
        *(("since", since), ("until", until), ("timezone", timezone)),
        *(("where", condition) for condition in where),
    ]
    return "".join(f" --{name} {shlex.quote(value)}" for name, value in pairs if value)
