"""The prices of genai-prices as our rows.

Importing that package takes longer than a small audit, so the rows are kept in the cache folder.
"""

from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from msgspec import MsgspecError, Raw, msgpack
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

from cachebill.catalog.files import replace_file
from cachebill.catalog.price_rows import PriceList


@cache
def base_version() -> str:
    """Changes with the installed data, and with the way it is compiled."""
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    ours = [Path(__file__).with_name(name) for name in ("genai_list.py", "price_rows.py")]
    files = (Path(spec.origin).with_name("data.py"), *ours)
    return xxh3_64_hexdigest(b"".join(path.read_bytes() for path in files))


@cache
def base_list(provider: str) -> PriceList:
    packed = _packed_lists().get(provider)
    return msgpack.decode(packed, type=PriceList) if packed else PriceList()


def base_providers() -> list[str]:
    return list(_packed_lists())


@cache
def _packed_lists() -> dict[str, Raw]:
    path = user_cache_path("cachebill", appauthor=False) / f"prices-{base_version()}.msgpack"
    with suppress(OSError, MsgspecError):
        checksum, content = msgpack.decode(path.read_bytes(), type=tuple[str, bytes])
        if checksum == xxh3_64_hexdigest(content):
            return msgpack.decode(content, type=dict[str, Raw])
    from cachebill.catalog.genai_list import compile_installed

    content = msgpack.encode(compile_installed())
    with suppress(OSError):  # without a cache folder, each start compiles again
        replace_file(path, msgpack.encode((xxh3_64_hexdigest(content), content)))
    return msgpack.decode(content, type=dict[str, Raw])
