"""The prices of genai-prices as our rows.

Importing that package takes longer than a small audit, so the rows are kept in the cache folder.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import MsgspecError, Raw, Struct, msgpack
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

from cachebill.catalog.files import replace_file
from cachebill.catalog.price_rows import MILLION, Price, per_unit

SOURCE = "genai-prices"
_PROVIDERS = {"aws": "bedrock", "google": "gemini", "x-ai": "xai", "moonshotai": "moonshot"}
_UNITS = {
    "input_mtok": ("input", MILLION),
    "cache_read_mtok": ("cache_read", MILLION),
    "cache_write_mtok": ("cache_write_short", MILLION),
    "cache_write_1h_mtok": ("cache_write_long", MILLION),
    "output_mtok": ("output", MILLION),
    "output_reasoning_mtok": ("reasoning", MILLION),
    "output_citation_mtok": ("citation", MILLION),
    "input_audio_mtok": ("input_audio", MILLION),
    "input_image_mtok": ("input_image", MILLION),
    "input_video_mtok": ("input_video", MILLION),
    "cache_audio_read_mtok": ("cache_read_audio", MILLION),
    "cache_image_read_mtok": ("cache_read_image", MILLION),
    "output_audio_mtok": ("output_audio", MILLION),
    "output_image_mtok": ("output_image", MILLION),
    "output_video_mtok": ("output_video", MILLION),
    "web_searches_kcount": ("web_search", 1000),
    "storage_searches_kcount": ("file_search", 1000),
    "requests_kcount": ("request", 1000),
    "input_document_kpages": ("page", 1000),
    "audio_hours": ("audio_second", 3600),
    "input_audio_hours": ("audio_second", 3600),
}
_TIER_KEYS = ("processing", "service_tier", "speed")
_FREE = {"input": 0, "cache_read": 0, "output": 0}


class PriceList(Struct):
    """One provider's models."""

    names: dict[str, str] = {}  # each spelling's model; `name*` stands for a family of releases
    rows: list[Price] = []


@cache
def base_version() -> str:
    """Changes with the installed data, and with the way it is compiled."""
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    files = (
        Path(spec.origin).with_name("data.py"),
        Path(__file__),
        Path(__file__).with_name("price_rows.py"),
    )
    return xxh3_64_hexdigest(b"".join(path.read_bytes() for path in files))


@cache
def base_list(provider: str) -> PriceList:
    packed = _packed_lists().get(provider)
    return msgpack.decode(packed, type=PriceList) if packed else PriceList()


def base_providers() -> list[str]:
    return list(_packed_lists())


@cache
def _packed_lists() -> dict[str, Raw]:
    path = user_cache_path("cachebill") / f"prices-{base_version()}.msgpack"
    with suppress(OSError, MsgspecError):
        checksum, content = msgpack.decode(path.read_bytes(), type=tuple[str, bytes])
        if checksum == xxh3_64_hexdigest(content):
            return msgpack.decode(content, type=dict[str, Raw])
    from genai_prices.data import providers

    content = msgpack.encode(compile_lists(providers))
    with suppress(OSError):  # without a cache folder, each start compiles again
        replace_file(path, msgpack.encode((xxh3_64_hexdigest(content), content)))
    return msgpack.decode(content, type=dict[str, Raw])


def compile_lists(providers: list[Any]) -> dict[str, PriceList]:
    lists: dict[str, PriceList] = {}
    for provider in providers:
        name, _, upstream = _PROVIDERS.get(provider.id, provider.id).partition("_")
        listed = lists.setdefault(name, PriceList())
        for model in provider.models:
            own = model.id.lower()
            for spelling in (*_spellings(model.match), own):
                listed.names.setdefault(spelling, own)
            listed.rows += _model_rows(model, provider=name, model=own, upstream=upstream, source=SOURCE)
    return lists


def _spellings(clause: Any) -> Iterator[str]:
    """Names from a match rule. Its regular expressions only add dates, which `names` handles."""
    ((kind, value),) = vars(clause).items()
    if kind in ("or_", "and_"):
        for part in value:
            yield from _spellings(part)
    elif kind in ("equals", "ends_with"):
        yield value.lower().lstrip("/")
    elif kind in ("starts_with", "contains"):
        yield value.lower().rstrip("-@:.") + "*"


def _model_rows(info: Any, /, **fields: Any) -> Iterator[Price]:
    history: list[tuple[Any, Any]] = (
        [(each.constraint, each.prices) for each in info.prices]
        if isinstance(info.prices, list)
        else [(None, info.prices)]
    )
    since = date.min
    for position, (constraint, prices) in enumerate(history):
        # A daily window has no date of its own: it belongs to the prices listed before it.
        since = getattr(constraint, "start_date", since) if position else since
        hours = (
            (_hhmm(constraint.start_time), _hhmm(constraint.end_time))
            if hasattr(constraint, "end_time")
            else None
        )
        for above, rates in _steps(prices):
            yield Price(rates=rates or _FREE, since=since, above=above, hours=hours, **fields)
    for variant in reversed(info.price_variants or ()):
        ((key, tier), *others) = variant.when.items()
        since = getattr(variant.constraint, "start_date", date.min)
        for above, rates in _steps(variant.prices) if key in _TIER_KEYS and not others else ():
            if rates:
                yield Price(rates=rates, tier=tier, since=since, above=above, **fields)


def _steps(prices: Any) -> Iterator[tuple[int, dict[str, int]]]:
    """The rates for short prompts, then those above each cliff."""
    ladders = {
        key: {0: price.base, **{step.start: step.price for step in price.tiers}}
        if hasattr(price, "tiers")
        else {0: price}
        for key, price in vars(prices).items()
        if price is not None
    }
    if ladders and not ladders.keys() & _UNITS.keys():
        return
    for above in sorted({0}.union(*ladders.values())):
        yield (
            above,
            {
                _UNITS[key][0]: per_unit(
                    ladder[max(start for start in ladder if start <= above)], _UNITS[key][1]
                )
                for key, ladder in ladders.items()
                if key in _UNITS
            },
        )


def _hhmm(moment: time) -> int:
    utc = datetime.combine(date(2000, 1, 2), moment, moment.tzinfo or UTC).astimezone(UTC)
    return utc.hour * 100 + utc.minute
