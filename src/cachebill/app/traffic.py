"""Priced calls from log files or from the ledger, behind one interface."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

from cachebill.app.file_totals import FileTotals
from cachebill.billing.price import price
from cachebill.billing.totals import select, totals_by
from cachebill.catalog.stray_names import stray_names
from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.core.prompt import PromptTree
from cachebill.core.query import Group, Selection, Total, Totals, Traffic
from cachebill.sources.format import all_formats
from cachebill.sources.io.batches import Progress
from cachebill.sources.io.files import PathLike, can_be_reread
from cachebill.sources.io.problems import Problems
from cachebill.sources.read import Reading, read_calls


class FileTraffic:
    """Calls held in memory, in time order."""

    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls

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
    with_content: bool = False,
    progress: Progress | None = None,
    warn: Callable[[str], None] = lambda message: None,
) -> Traffic:
    """The calls in these files and nothing else; without paths, the ledger, brought up to date.

    All calls are diagnosed together, so no later selection changes a cause. Without a diagnosis, calls
    from files say what their prompts hold only `with_content`.
    """
    if paths:
        traffic: Traffic = _read_files(paths, diagnosed, with_content, progress, warn)
    else:
        from cachebill.ingest.pickup import open_synced

        traffic = open_synced(progress, warn, diagnosed)
    _warn_of_stray_names(lambda: chain.from_iterable(traffic.totals(Selection(), ["provider"])), warn)
    return traffic


def open_totals(
    paths: Sequence[PathLike],
    selection: Selection,
    by: Sequence[str],
    *,
    progress: Progress | None = None,
    warn: Callable[[str], None] = lambda message: None,
) -> Totals:
    """For a caller that asks only for totals of this selection, by these keys or some of them."""
    diagnosed = selection.needs_causes(by)
    if diagnosed or not paths or not all(map(can_be_reread, paths)):
        return open_traffic(paths, diagnosed=diagnosed, progress=progress, warn=warn)
    totals = FileTotals(paths, selection, by, progress)
    if totals.needs_all_calls:
        return open_traffic(paths, progress=progress, warn=warn)
    _explain(totals.problems, paths, bool(totals.providers), warn)
    _warn_of_stray_names(lambda: totals.providers, warn)
    return totals


def _warn_of_stray_names(providers: Callable[[], Iterable[str | None]], warn: Callable[[str], None]) -> None:
    if strays := stray_names():
        for name in sorted(strays.keys() - {provider.lower() for provider in providers() if provider}):
            warn(strays[name])


def _read_files(
    paths: Sequence[PathLike],
    diagnosed: bool,
    with_content: bool,
    progress: Progress | None,
    warn: Callable[[str], None],
) -> FileTraffic:
    diagnosed = diagnosed or not all(map(can_be_reread, paths))
    tree = PromptTree() if diagnosed or with_content else None
    calls = read_or_explain(paths, tree, progress, warn).calls
    diagnosed = diagnosed or any(call.is_uncounted for call in calls)  # their estimates need the prompts
    if diagnosed and tree is None:
        return _read_files(paths, True, True, progress, lambda repeated: None)
    if diagnosed:
        from cachebill.ingest.steps import ingest

        ingest(calls)
    else:
        for call in calls:
            price(call)
    return FileTraffic(calls)


def read_or_explain(
    paths: Sequence[PathLike], tree: PromptTree | None, progress: Progress | None, warn: Callable[[str], None]
) -> Reading:
    reading = read_calls(paths, tree, progress)
    _explain(reading.problems, paths, bool(reading.calls), warn)
    return reading


def _explain(
    problems: Problems, paths: Sequence[PathLike], has_calls: bool, warn: Callable[[str], None]
) -> None:
    """Problems are warnings, unless nothing else was found."""
    warnings, strays = problems.warnings(), problems.unrecognised
    if strays and not (has_calls and set(strays).isdisjoint(map(str, paths))):
        warnings[-1] += f"\n{_advice(strays)}"
    if warnings and not has_calls:
        raise InputError("\n".join(["found no calls to read", *warnings]))
    for warning in warnings:
        warn(warning)


def _advice(strays: list[str]) -> str:
    from cachebill.sources.invoices.reports import is_summary

    if all(Path(name).is_file() and is_summary(name) for name in strays):
        return "A provider's daily report holds no calls. Use it with `cachebill reconcile --against FILE`."
    return f"cachebill reads {', '.join(format.title for format in all_formats())}."
