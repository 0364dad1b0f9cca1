"""Make users' text safe to print."""

import re

# Control characters and bidirectional overrides can redraw or reorder a terminal's output.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep_lines: bool = False) -> str:
    if keep_lines:
        return "\n".join(map(printable, text.split("\n")))
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
