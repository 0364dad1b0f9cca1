"""What the dashboard's address says about the calls to show."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from itertools import islice

from msgspec import Struct, structs

from cachebill.app.selection import condition, make_selection
from cachebill.core.query import Selection, Traffic
from cachebill.dashboard.queries.overview import dearest_first, tag_keys

_MOST_CHOICES = 200  # for each key


class Filters(Struct, frozen=True):
    """The filters as they were typed, so that `7d` means the same on every visit."""

    since: str = ""
    until: str = ""
    model: str = ""
    where: tuple[str, ...] = ()  # KEY=VALUE
    currency: str = ""
    defaults: str = ""  # `off`: those of the command line are not added

    @classmethod
    def from_query(cls, query: Iterable[tuple[str, str]]) -> "Filters":
        pairs = [(name, value) for name, value in query if value and name in cls.__struct_fields__]
        single = {name: value for name, value in pairs if name != "where"}
        return cls(where=tuple(dict.fromkeys(value for name, value in pairs if name == "where")), **single)

    def query(self) -> list[tuple[str, str]]:
        pairs = [
            (name, text)
            for name, value in structs.asdict(self).items()
            for text in (value if name == "where" else [value])
        ]
        return [(name, text) for name, text in pairs if text]

    def over(self, given: "Filters") -> "Filters":
        """With the command line's filters, wherever these do not replace them."""
        if self.defaults or not given.narrow:
            return self
        replaced = {*map(_key, self.where), "model" if self.model else None}
        where = [*self.where, *(text for text in given.where if _key(text) not in replaced)]
        models, model = [text for text in where if text.startswith("model=")], self.model
        if len(models) == 1 and not model and (model := models[0].removeprefix("model=")):
            where.remove(models[0])
        since, until = self.since or given.since, self.until or given.until
        return Filters(since, until, model, tuple(where), self.currency, "off")

    def only(self, key: str, value: str | None) -> "Filters":
        others = tuple(text for text in self.where if _key(text) != key)
        if key == "model" and value:
            return structs.replace(self, model=value, where=others)
        return structs.replace(self, where=(*others, f"{key}={value or ''}"))

    def without(self, text: str) -> "Filters":
        return structs.replace(self, where=tuple(other for other in self.where if other != text))

    def cleared(self) -> "Filters":
        return Filters(currency=self.currency, defaults=self.defaults)

    def within(self, start: datetime, end: datetime, selection: Selection) -> "Filters":
        """Narrowed to a period on the clock of `selection`, which these filters made."""
        first, last = (moment.replace(tzinfo=selection.zone).timestamp() for moment in (start, end))
        since, until = start.isoformat(timespec="minutes"), end.isoformat(timespec="minutes")
        if not (start.hour or end.hour):
            since, until = str(start.date()), str((end - end.resolution).date())
        return structs.replace(
            self,
            since=self.since if (selection.since or first) > first else since,
            until=self.until if (selection.until or last) < last else until,
        )

    def ending(self, moment: datetime) -> "Filters":
        return structs.replace(self, until=moment.isoformat(timespec="seconds"))

    @property
    def narrow(self) -> bool:
        return bool(self.since or self.until or self.model or self.where)

    @property
    def conditions(self) -> tuple[str, ...]:
        return (*self.where, f"model={self.model}") if self.model else self.where

    def selection(self, zone: tzinfo) -> Selection:
        return make_selection(self.since, self.until, zone, list(map(condition, self.conditions)))


def _key(text: str) -> str:
    return text.partition("=")[0].strip()


def filter_choices(traffic: Traffic) -> dict[str, list[str]]:
    """The most expensive models and values of each tag, in alphabetical order."""
    choices = {
        key: sorted(filter(None, islice(dearest_first(traffic, Selection(), key), _MOST_CHOICES)))
        for key in ("model", *tag_keys(traffic))
    }
    return {key: values for key, values in choices.items() if values}
