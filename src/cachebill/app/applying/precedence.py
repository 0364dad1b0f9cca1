"""Where a coding agent's own settings file is, and what outranks a setting in it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cachebill.app.applying.config_file import ConfigFile, value_at
from cachebill.catalog.clients import Config, Setting
from cachebill.core.errors import InputError

_OFF = (None, "", "0", "false", 0)


def own_file(config: Config) -> Path:
    return Path(os.environ.get(config.folder_variable) or config.folder).expanduser().absolute() / config.file


def outranking(config: Config, setting: Setting, value: Any, own: ConfigFile) -> Iterator[str]:
    """A sentence for each. Projects are looked for from the working folder upwards."""
    for name in setting.variables:
        if os.environ.get(name) not in _OFF:
            yield f"The environment variable {name} outranks it."
    for path, values in ((own.path, own.values), *_higher_files(config, own.path)):
        variables = values.get(config.variables_key)
        names = [name for name in setting.variables if value_at(variables, [name]) not in _OFF]
        for pattern in () if isinstance(value, list) else (setting.pattern, *setting.rivals):
            names += [".".join(key) for key, other in found_at(values, pattern) if other != value]
        if values.get(setting.switch) is False:
            names.append(setting.switch)
        yield from (f"{name} in {path} outranks it, wherever that applies." for name in names)


def _higher_files(config: Config, own: Path) -> Iterator[tuple[Path, Any]]:
    folder = Path.cwd()
    paths = [one / name for one in (folder, *folder.parents) for name in config.project_files]
    paths += sorted(own.parent.glob(config.profile_files)) if config.profile_files else []
    for pattern in map(Path, config.managed_files):
        paths += sorted(pattern.parent.glob(pattern.name)) if pattern.is_absolute() else []
    # In the home folder, the user's own file has the name of a project's.
    usual = Path(config.folder).expanduser() / config.file
    for path in paths:
        try:
            if path.resolve() not in (own.resolve(), usual.resolve()):
                yield path, ConfigFile(path).values
        except (InputError, OSError):
            continue  # the agent cannot read it either


def found_at(values: Any, pattern: str, table: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The keys that fit a dotted path in which `*` is any name, and their values."""
    first, _, rest = pattern.partition(".")
    for name, inner in values.items() if isinstance(values, dict) else ():
        if first in ("*", name):
            yield from found_at(inner, rest, (*table, name)) if rest else [((*table, name), inner)]
