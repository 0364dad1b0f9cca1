"""A reconciliation as a table, JSON or CSV."""

from cachebill.app.finance.reconcile import Reconciliation
from cachebill.billing.currency import Converter
from cachebill.billing.reconcile import Line
from cachebill.core.money import Money
from cachebill.views import figures
from cachebill.views.data import Record, money_text, write_csv
from cachebill.views.terminal import bold, notes, paragraph, table

_AMOUNTS = ("ours", "billed", "difference", "unseen", "price", "rounding", "unexplained")
_Amounts = dict[str, Money | None]


class ReconciliationView:
    def __init__(self, result: Reconciliation, converter: Converter) -> None:
        self._result, self._lines, self._converter = result, result.lines, converter

    def record(self) -> Record:
        result = self._result
        return {
            "agrees": result.agrees,
            "off_usd": money_text(None if _is_unpriced(self._lines) else result.off),
            "tolerance_usd": money_text(result.allowed),
            "total": self._sums(self._lines),
            "rows": [self._row(line) for line in self._lines],
            "notes": self.notes(),
        }

    def write_csv(self) -> None:
        write_csv(list(self._row(Line())), map(self._row, self._lines))

    def notes(self) -> list[str]:
        return [*self._result.notes, *self._converter.notes]

    def text(self) -> list[str]:
        names = _AMOUNTS if any(line.unexplained for line in self._lines) else _AMOUNTS[:-1]

        def cells(lines: list[Line]) -> list[str]:
            amounts = _amounts(lines, self._converter)
            mark = {"billed": "~"} if any(line.estimated for line in lines) else {}
            shown = [mark.get(name, "") + figures.precise(amounts[name]) for name in names]
            return [f"{sum(line.calls for line in lines):,}", *shown]

        rows = [
            [str(line.day or figures.UNKNOWN), line.provider, line.model or "tools and other", *cells([line])]
            for line in self._lines
        ]
        rows.append([f"Total {self._converter.currency}", "", "", *cells(self._lines)])
        header = ["Day (UTC)", "Provider", "Model", "Calls", *map(str.capitalize, names)]
        *lines, last = table(header, rows, labels=3)
        return [*lines, bold(last), "", *paragraph(self.verdict()), *notes(self.notes())]

    def verdict(self) -> str:
        result = self._result
        if _is_unpriced(self._lines):
            return "The figures cannot be compared: our cost is unknown."
        if result.off <= result.allowed and not result.is_comparable:
            return "The figures cannot all be compared: on some lines, one side is unknown."
        return (
            f"The figures {'agree' if result.agrees else 'do not agree'}. Beyond rounding, the lines are off "
            f"by {figures.money(result.off)}; the tolerance is {figures.money(result.allowed)}."
        )

    def _row(self, line: Line) -> Record:
        keys = {"day": line.day, "provider": line.provider, "model": line.model or None}
        return keys | self._sums([line])

    def _sums(self, lines: list[Line]) -> Record:
        record: Record = {
            "calls": sum(line.calls for line in lines),
            "unpriced_calls": sum(line.unpriced_calls for line in lines),
            "estimated": any(line.estimated for line in lines),
        }
        record |= {f"{name}_usd": money_text(money) for name, money in _amounts(lines, Converter()).items()}
        if (currency := self._converter.currency) != "USD":
            record["currency"] = currency
            record |= {name: money_text(money) for name, money in _amounts(lines, self._converter).items()}
        return record


def _is_unpriced(lines: list[Line]) -> bool:
    return any(line.unpriced_calls for line in lines) and not any(line.ours for line in lines)


def _amounts(lines: list[Line], converter: Converter) -> _Amounts:
    def added(name: str) -> Money | None:
        if _is_unpriced(lines) and name != "billed":  # the other amounts all rest on ours
            return None
        if any(getattr(line, name) is None for line in lines):
            return None
        return sum(converter.convert(getattr(line, name), line.day) for line in lines)

    return {name: added(name) for name in _AMOUNTS}
