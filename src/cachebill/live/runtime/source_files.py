"""Tell the application's source files from those of its libraries, and name them as its repository does."""

import os
import re
import sysconfig
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
# Only needed where the application is itself installed from an index, and so looks like any other package.
_KNOWN_LIBRARY = re.compile(
    r"(agents|aio\w+|anthropic|anyio|autogen\w*|backoff|boto\w+|cachebill|click|crewai|ddtrace|dspy|fastapi"
    r"|google|greenlet|gunicorn|haystack|httpx\w*|instructor|lang(chain|fuse|graph|smith)\w*|litellm"
    r"|llama_index\w*|logfire|mistralai|open(ai|inference|telemetry)|pydantic\w*|requests|sentry_sdk"
    r"|smolagents|starlette|strands|tenacity|urllib3|uvicorn|uvloop|workflows|wrapt)"
)
_OWN_PACKAGE = Path(__file__).parents[2]


class Owner(Enum):
    APPLICATION = "application"
    LIBRARY = "library"
    UNKNOWN = "unknown"  # an installed package, which may be either


def classify(filename: str) -> tuple[Owner, str]:
    """Whose file this is, and its name in a call site."""
    if filename.startswith("<"):  # frozen or generated code, except what the user typed
        is_typed = filename.startswith(("<stdin", "<python-input", "<ipython-input"))
        return (Owner.APPLICATION if is_typed else Owner.LIBRARY), filename
    path = Path(os.path.abspath(filename))  # noqa: PTH100
    if path.is_relative_to(_OWN_PACKAGE):
        return Owner.LIBRARY, ""
    for folder in path.parents:
        inner = path.relative_to(folder)
        package = inner.parts[0].removesuffix(".py")
        if folder.name in _PACKAGE_FOLDERS or package in _packages(folder, from_index=True):
            if _KNOWN_LIBRARY.fullmatch(package):
                return Owner.LIBRARY, ""
            is_own = package in _packages(folder, from_index=False)
            return (Owner.APPLICATION if is_own else Owner.UNKNOWN), inner.as_posix()
        if folder in _python_folders():
            return Owner.LIBRARY, ""
    repository = next((folder for folder in path.parents if os.path.lexists(folder / ".git")), None)
    with suppress(ValueError, OSError):
        path = path.relative_to(repository or Path.cwd())
    return Owner.APPLICATION, path.as_posix().encode(errors="replace").decode()


@cache
def _python_folders() -> set[Path]:
    """The standard library, and the launchers of installed commands."""
    return {Path(os.__file__).parent, Path(sysconfig.get_path("scripts"))}


@cache
def _packages(folder: Path, from_index: bool) -> set[str]:
    """The top-level names that pip put here: from an index, or else from a folder, file or repository."""
    names: set[str] = set()
    with suppress(OSError):
        for record in folder.glob("*.dist-info/RECORD"):
            if record.with_name("direct_url.json").exists() != from_index:
                names.update(re.findall(r"(?m)^(\w+)(?:/|\.py,)", record.read_text(errors="replace")))
    return names
