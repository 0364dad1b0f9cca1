"""What could not be read. None of it stops a run."""

from msgspec import Struct

_SHOWN = 10


class Problems(Struct):
    broken: int = 0  # lines, records and files
    examples: list[str] = []  # the first few, as `file:line: reason`
    unrecognised: list[str] = []  # files in no format that we read

    def add(self, place: str, reason: object) -> None:
        self.broken += 1
        if isinstance(reason, RecursionError):
            reason = "nested too deeply"
        if len(self.examples) < _SHOWN:
            self.examples.append(f"{place}: {reason}")

    def extend(self, other: "Problems") -> None:
        self.broken += other.broken
        self.examples = [*self.examples, *other.examples][:_SHOWN]
        self.unrecognised += other.unrecognised

    def warnings(self) -> list[str]:
        lines = []
        if self.broken:
            more = [f"and {self.broken - _SHOWN:,} more"] if self.broken > _SHOWN else []
            heading = f"skipped {self.broken:,} broken {'record' if self.broken == 1 else 'records'}:"
            lines.append("\n  ".join([heading, *self.examples, *more]))
        if names := self.unrecognised:
            others = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
            lines.append(f"skipped, as in no known format: {', '.join(names[:3])}{others}")
        return lines
