"""Start the dashboard, and find the system's Chromium."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@dataclass
class RunningDashboard:
    url: str
    process: subprocess.Popen


@contextmanager
def running_dashboard(*arguments, **options):
    command = [sys.executable, "-m", "cachebill", "ui", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            said = ""
            while not (found := re.search(r"The dashboard is at (\S+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield RunningDashboard(found[1], process)
        finally:
            process.kill()
