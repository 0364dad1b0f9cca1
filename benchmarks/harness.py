"""What every benchmark needs: a sealed environment, peers, and timers."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

CACHEBILL = (sys.executable, "-m", "cachebill")
CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
SIZES = {"tiny": 0.01, "usual": 1, "large": 10}
# Installers need the caller's index settings, which the sealed environment drops.
_CALLER_ENVIRONMENT = dict(os.environ)


@dataclass(frozen=True)
class Row:
    """One measurement. Lower is better unless the unit is a rate."""

    name: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    peak_mb: float  # of the largest process


@dataclass(frozen=True)
class Bench:
    scratch: Path  # emptied after each benchmark
    peers: Path  # kept between runs
    scale: float  # of the input, against the usual size

    def seal(self) -> None:
        """Hide this machine's logs and keys from this process and its children."""
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=str(self.scratch), TZ="UTC", LANG="C.UTF-8")
        os.environ.update(AWS_EC2_METADATA_DISABLED="true")
        os.chdir(self.scratch)

    def python_peer(self, requirement: str) -> Path:
        """The `bin` folder of a virtual environment that holds the peer."""
        folder = self.peers / "".join(filter(str.isalnum, requirement))
        self._install(
            folder, [sys.executable, "-m", "venv", folder], [folder / "bin/pip", "install", "-q", requirement]
        )
        return folder / "bin"

    def node_peer(self, package: str) -> Path:
        """The `node_modules` folder that holds the peer."""
        folder = self.peers / "".join(filter(str.isalnum, package))
        self._install(folder, ["npm", "install", "--silent", "--prefix", folder, package])
        return folder / "node_modules"

    @staticmethod
    def _install(folder: Path, *steps: Sequence[str | Path]) -> None:
        if not (done := folder / ".installed").exists():
            for step in steps:
                subprocess.run(step, check=True, env=_CALLER_ENVIRONMENT, stdout=sys.stderr)
            done.touch()


def time_command(
    command: Sequence[str | Path], accept: Sequence[int] = (0,), given: Path | None = None, **variables: str
) -> Timing:
    """`given` is the file on its standard input."""
    with tempfile.TemporaryFile() as errors, Path(given or os.devnull).open("rb") as stdin:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=errors, env=os.environ | variables
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in accept:
            errors.seek(0)
            raise RuntimeError(f"{command} exited with {process.returncode}: {errors.read().decode()}")
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def alternate(*contenders: Callable[[], Timing], rounds: int = 5) -> list[Timing]:
    """Each contender's medians. Taking turns spreads the machine's noise evenly."""
    runs = [[contender() for contender in contenders] for _ in range(rounds)]
    return [
        Timing(
            *(statistics.median(getattr(run, field) for run in own) for field in ("wall", "cpu", "peak_mb"))
        )
        for own in zip(*runs, strict=True)
    ]


def cpu_microseconds(work: Callable[[], object], repeats: int) -> float:
    """CPU time of one `work()`: the median of five loops."""

    def loop() -> float:
        started = time.process_time()
        for _ in range(repeats):
            work()
        return (time.process_time() - started) / repeats * 1e6

    return statistics.median(loop() for _ in range(5))
