"""Real worker processes learn from each other through either kind of ledger."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

# The workers are forked, which wants a parent without threads.
PROGRAM = """
import json, pathlib, sys
from benchmarks.workloads import first_calls, document_chats
from tests.support.reference_bill import bill_of
from tests.support.worker_fleet import run_workers

traffic = first_calls(document_chats, 40, 7)
folder, ledger = pathlib.Path(sys.argv[1]), sys.argv[2]
alone, _ = run_workers(traffic, folder / "alone")
print(json.dumps([bill_of(traffic), alone, *run_workers(traffic, folder / "fleet", 3, ledger=ledger)]))
"""


@pytest.mark.parametrize("location", ["sqlite", "clickhouse"], indirect=True)
def test_hosts_that_share_a_ledger_save_what_one_process_would_and_say_so(location, home):
    command = [sys.executable, "-c", PROGRAM, str(home), location]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True)
    as_written, alone, bill, saving = json.loads(done.stdout)
    assert bill < 1.1 * alone < 0.7 * as_written
    assert saving == pytest.approx(as_written - bill, abs=0.02 * bill)
