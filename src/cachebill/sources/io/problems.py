"""What could not be read. None of it stops a run."""

from msgspec import Struct

_SHOWN = 10
_SKIPPED = "skipped"


class Problems(Struct):
    broken: int = 0  # lines, records and files
    examples: list[str] = []  # the first few, as `file:line: reason`
    flawed: int = 0  # calls that count, but lack their prompt or their time
    flaws: list[str] = []  # the first few
    unrecognised: list[str] = []  # files in no format that we read

    def add(self, place: str, reason: object) -> None:
        self.broken += 1
        if isinstance(reason, RecursionError):
            reason = "nested too deeply"
        if len(self.examples) < _SHOWN:
            self.examples.append(f"{place}: {reason}")

    def add_flaw(self, place: str, what: str) -> None:
        self.flawed += 1
        self.flaws = [*self.flaws, f"{place}: {what}"][:_SHOWN]

    def extend(self, other: "Problems") -> None:
        self.broken += other.broken
        self.examples = [*self.examples, *other.examples][:_SHOWN]
        self.flawed += other.flawed
        self.flaws = [*self.flaws, *other.flaws][:_SHOWN]
        self.unrecognised += other.unrecognised

    def warnings(self) -> list[str]:
        lines = []
        if self.broken:
            heading = f"{_SKIPPED} {self.broken:,} broken {'record' if self.broken == 1 else 'records'}:"
            lines.append(_listed(heading, self.examples, self.broken))
        if self.flawed:
            lines.append(_listed("some calls are counted, but without:", self.flaws, self.flawed))
        if names := self.unrecognised:
            others = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
            files = f"{len(names):,} {'file' if len(names) == 1 else 'files'}"
            lines.append(f"{_SKIPPED} {files} in no known format: {', '.join(names[:3])}{others}")
        return lines


def tells_of_skipped(warning: str) -> bool:
    """Whether calls may be missing. Such a warning names files and quotes them only after its first colon."""
    return warning.startswith(_SKIPPED)


def _listed(heading: str, examples: list[str], count: int) -> str:
    more = [f"and {count - _SHOWN:,} more"] if count > _SHOWN else []
    return "\n  ".join([heading, *examples, *more])
