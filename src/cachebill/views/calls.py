"""Calls one to a row, and one call in full."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import tzinfo
from typing import TextIO

from cachebill.billing.currency import Converter
from cachebill.billing.gaps import why_costs_differ
from cachebill.cache.diagnose.explain import explain
from cachebill.core.call import Call
from cachebill.core.money import Money
from cachebill.core.tally import rate_day, total_of
from cachebill.core.usage import TOKEN_KINDS
from cachebill.views import figures
from cachebill.views.data import Record, call_record, flat, money_text, write_csv
from cachebill.views.findings import place
from cachebill.views.terminal import bold, table
from cachebill.views.text import printable


class CallView:
    def __init__(self, zone: tzinfo, converter: Converter) -> None:
        self._zone, self._converter, self._currency = zone, converter, converter.currency

    def record(self, call: Call) -> Record:
        record = call_record(call, self._zone)
        if self._currency != "USD":
            record.update(currency=self._currency, cost=money_text(self._convert(call.cost, call)))
        return record

    def full_record(self, call: Call) -> Record:
        return self.record(call) | {
            "file": call.file or None,
            "line": call.line or None,
            "earlier_id": (call.miss and call.miss.earlier_id) or None,
            "cost_difference": why_costs_differ(call),
            "blocks": [asdict(stretch) for stretch in explain(call)],
        }

    def write_csv(self, calls: Iterable[Call], tag_keys: list[str], file: TextIO | None = None) -> None:
        blank = Call("", None, "", "", None)
        columns = [*flat(self.record(blank)), *(f"tag:{key}" for key in tag_keys)]
        write_csv(columns, (flat(self.record(call)) for call in calls), file)

    def table(self, calls: Iterable[Call]) -> list[str]:
        counts = ("Fresh input", "Cache read", "Cache write", "All output")
        header = ["Time", "Id", "Model", "Cause", *counts, self._currency, "Lost"]
        return table(header, map(self._row, calls), labels=4)

    def _row(self, call: Call) -> list[str]:
        tokens = call.tokens
        counts = (tokens.input, tokens.cache_read, tokens.written, tokens.output + tokens.reasoning)
        return [
            self.time(call),
            call.id,
            call.model,
            call.cause or "",
            *(f"{count:,}" if call.usage else figures.UNKNOWN for count in counts),
            cost_mark(call) + figures.amount(self._convert(call.cost, call)),
            figures.amount(self._convert(call.miss.lost, call)) if call.miss else "",
        ]

    def in_full(self, call: Call) -> list[str]:
        facts = {
            "Time": self.time(call),
            "Model": f"{call.model} at {call.provider}{call.upstream and f', served by {call.upstream}'}",
            "Effort": call.effort,
            "Status": "" if call.status == 200 else str(call.status),
            "Session": call.session,
            "Tags": ", ".join(f"{key}={value}" for key, value in call.tags.items()),
            "Made at": call.call_site + (call.function and f", in {call.function}"),
            "Trace": call.trace_id,
            "Read from": call.file and f"{call.file}:{call.line}",
            "Computed": cost_mark(call) + self._precise(call.computed, call),
            "Reported": "" if call.reported is None else self._precise(call.reported, call),
            "Difference": why_costs_differ(call),
            "Expected read": "" if call.expected_read is None else f"{call.expected_read:,} tokens",
            "Miss": self._miss(call),
        }
        lines = [bold(printable(call.id))]
        lines += [printable(f"{name:15}{value}") for name, value in facts.items() if value]
        if call.usage:
            lines += ["", *self._tokens(call)]
        if stretches := explain(call):
            rows = [
                [" to ".join(dict.fromkeys((part.first, part.last))), part.fate, part.why, f"{part.tokens:,}"]
                for part in stretches
            ]
            lines += ["", *table(["Blocks", "Fate", "Why", "Tokens"], rows, labels=3)]
        return lines

    def _tokens(self, call: Call) -> list[str]:
        total = total_of([call])
        rows = [
            [
                figures.TOKEN_LABELS[kind],
                f"{count:,}",
                figures.amount(self._convert(getattr(total, f"{kind}_cost") if call.rates else None, call)),
            ]
            for kind in TOKEN_KINDS
            if (count := getattr(call.tokens, kind))
        ]
        return table(["Kind", "Tokens", self._currency], rows)

    def _miss(self, call: Call) -> str:
        if not (miss := call.miss):
            return "none"
        pause = "" if miss.pause is None else f", {miss.pause:,.0f} s earlier"
        earlier = miss.earlier_id and f"; sent before in {miss.earlier_id}{pause}"
        lost = f"{miss.tokens:,} tokens, lost {self.money(miss.lost, call)}"
        return f"{miss.cause}{place(miss.at, miss.offset, miss.value_kind)}: {lost}{earlier}"

    def time(self, call: Call) -> str:
        return f"{call.time.astimezone(self._zone):%Y-%m-%d %H:%M:%S}" if call.time else figures.UNKNOWN

    def money(self, money: Money | None, call: Call) -> str:
        return figures.money(self._convert(money, call), self._currency)

    def _precise(self, money: Money | None, call: Call) -> str:
        if money is None:
            return figures.money(money)
        return f"{figures.precise(self._convert(money, call))} {self._currency}"

    def _convert(self, money: Money | None, call: Call) -> Money | None:
        return money and self._converter.convert(money, rate_day(call))


def cost_mark(call: Call) -> str:
    if call.reported is not None or call.computed is None:
        return ""
    return "~" if call.estimated else "≥" if call.usage and call.usage.lower_bound else ""
