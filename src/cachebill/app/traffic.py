"""Priced calls from log files or from the ledger, behind one interface."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cachebill.billing.price import price
from cachebill.billing.totals import select, totals_by
from cachebill.catalog.stray_names import stray_names
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.prompt import PromptTree
from cachebill.core.query import Group, Selection, Total, Traffic
from cachebill.sources.files import PathLike
from cachebill.sources.format import all_formats
from cachebill.sources.problems import Problems
from cachebill.sources.read import Progress, Reading, read_calls


class FileTraffic:
    """Calls held in memory, in time order."""

    def __init__(self, calls: list[Call], problems: Problems | None = None) -> None:
        self._calls = calls
        self.problems = problems or Problems()

    def calls(self, selection: Selection) -> list[Call]:
        return select(self._calls, selection)

    def totals(self, selection: Selection, by: Sequence[str]) -> dict[Group, Total]:
        return totals_by(self.calls(selection), by, selection.zone)

    def tag_keys(self) -> list[str]:
        return sorted({key for call in self._calls if call.labels for key in call.labels})

    def close(self) -> None:
        """The files were closed when they had been read."""


def open_traffic(
    paths: Sequence[PathLike],
    *,
    diagnosed: bool = True,
    progress: Progress | None = None,
    warn: Callable[[str], None] = lambda message: None,
) -> Traffic:
    """The calls in these files and nothing else; without paths, the ledger, brought up to date.

    All calls are diagnosed together, so no later selection changes a cause.
    """
    if paths:
        traffic: Traffic = _read_files(paths, diagnosed, progress, warn)
    else:
        from cachebill.app.ledger import open_synced

        traffic = open_synced(progress, warn)
    if strays := stray_names():
        seen = {provider.lower() for (provider,) in traffic.totals(Selection(), ["provider"]) if provider}
        for name in sorted(strays.keys() - seen):
            warn(strays[name])
    return traffic


def _read_files(
    paths: Sequence[PathLike], diagnosed: bool, progress: Progress | None, warn: Callable[[str], None]
) -> FileTraffic:
    reading = read_or_explain(paths, PromptTree() if diagnosed else None, progress, warn)
    for call in reading.calls:
        price(call)
    if diagnosed:
        from cachebill.cache.diagnosis import diagnose

        diagnose(reading.calls)
    return FileTraffic(reading.calls, reading.problems)


def read_or_explain(
    paths: Sequence[PathLike], tree: PromptTree | None, progress: Progress | None, warn: Callable[[str], None]
) -> Reading:
    """Problems are warnings, unless nothing else was found."""
    reading = read_calls(paths, tree, progress)
    warnings, strays = reading.problems.warnings(), reading.problems.unrecognised
    if strays and not (reading.calls and set(strays).isdisjoint(map(str, paths))):
        warnings[-1] += f"\n{_advice(strays)}"
    if warnings and not reading.calls:
        raise InputError("\n".join(["found no calls to read", *warnings]))
    for warning in warnings:
        warn(warning)
    return reading


def _advice(strays: list[str]) -> str:
    from cachebill.sources.invoices import is_summary

    if all(Path(name).is_file() and is_summary(name) for name in strays):
        return "A provider's daily report holds no calls. Use it with `cachebill reconcile --against FILE`."
    return f"cachebill reads {', '.join(format.title for format in all_formats())}."
