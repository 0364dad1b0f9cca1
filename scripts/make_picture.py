"""Write docs/dashboard.png: the dashboard over the synthetic example. It needs Chromium on PATH."""

import os
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
from support.dashboard import CHROMIUM, running_dashboard  # noqa: E402


def main() -> None:
    if not CHROMIUM:
        sys.exit("No Chromium is on PATH; on Debian, install the package chromium.")
    with tempfile.TemporaryDirectory() as home:
        # Without the user's own prices and settings.
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        sealed = {"cwd": home, "env": {**kept, "HOME": home, "TZ": "UTC"}}
        with running_dashboard("--example", **sealed) as dashboard, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM)
            page = browser.new_page(viewport={"width": 1220, "height": 1000}, device_scale_factor=1.5)
            page.goto(dashboard.url)
            page.locator("#to-save:not([aria-busy])").wait_for()
            bottom = page.locator(".timeline + *").bounding_box()["y"]
            page.screenshot(
                path=ROOT / "docs/dashboard.png",
                full_page=True,
                clip={"x": 0, "y": 0, "width": 1220, "height": bottom},
            )


if __name__ == "__main__":
    main()
