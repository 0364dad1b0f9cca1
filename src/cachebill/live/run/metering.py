"""Meter a Python process with the options of the `cachebill run` that started it."""

from pathlib import Path
from typing import Any

from cachebill.app.editing.switches import Switches
from cachebill.live.adapters.libraries import hook_libraries, metered_elsewhere
from cachebill.live.run.tally import Tally
from cachebill.live.runtime.interceptor import Interceptor, process_wide
from cachebill.live.runtime.redirects import providers_at


def start(run: dict[str, Any]) -> None:
    count = Tally(Path(run["folder"])).count
    process_wide[0] = Interceptor(
        Switches(**run["switches"]), tags=run["tags"], record=run["record"], count=count
    )
    providers_at.update(run["providers"])
    metered_elsewhere.append(run["proxy"] + "/")
    hook_libraries()
