import subprocess
import sys

_FREE_A_LONG_CHAIN = """
import threading
from cachebill.core.prompt import Level, PromptTree, extend

def build_and_free():
    block, tip = PromptTree().block(b"a", 1, Level.MESSAGES, "user", "text", True), None
    for index in range(100_000):
        tip = extend(tip, block, "messages", index, 0)

threading.stack_size(512 * 1024)
threading.Thread(target=build_and_free).start()
"""


def test_the_longest_prompt_can_be_freed_on_a_small_stack():
    assert subprocess.run([sys.executable, "-c", _FREE_A_LONG_CHAIN], check=False).returncode == 0
